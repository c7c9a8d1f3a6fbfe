//! One setting's text, and the ways to interpret it.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use url::Url;

use super::contents::Contents;
use super::error::{ConfigError, quoted};
use super::hiding::{hide, is_secret_setting};
use super::named_files::Uptake;
use super::reader::Reader;
use super::{Result, Secret, spelling};

const MAX_NAME_BYTES: usize = 200;

#[derive(Clone)]
pub struct Value<'a> {
    reader: &'a Reader<'a>,
    name: String,
    pub line: usize,
    text: String,
}

impl<'a> Value<'a> {
    pub fn new(reader: &'a Reader<'a>, name: String, line: usize, text: String) -> Self {
        Self {
            reader,
            name,
            line,
            text,
        }
    }

    /// The same setting with another value.
    pub fn with_text(&self, text: impl Into<String>) -> Self {
        Self::new(self.reader, self.name.clone(), self.line, text.into())
    }

    pub fn text(&self) -> &str {
        self.text.trim()
    }

    pub fn string(&self) -> Result<String> {
        Ok(self.text().to_owned())
    }

    /// With its outer spaces, which matter in a delimiter or a password.
    pub fn verbatim(&self) -> &str {
        &self.text
    }

    pub fn secret(&self) -> Secret {
        Secret::new(self.text.trim_end_matches(['\r', '\n']))
    }

    pub fn split(&self, separator: char) -> Vec<Self> {
        let parts = self.text.split(separator).map(str::trim);
        (parts.filter(|part| !part.is_empty()))
            .map(|part| self.with_text(part))
            .collect()
    }

    pub fn error(&self, message: impl AsRef<str>) -> ConfigError {
        let message = format!("{}: {}", self.name, message.as_ref());
        self.reader.error(self.line, message)
    }

    pub fn expected(&self, what: impl AsRef<str>) -> ConfigError {
        if is_secret_setting(&self.name) {
            return self.error(format!("expected {}", what.as_ref()));
        }
        let found = quoted(&self.text);
        self.error(format!("expected {}, found {found}", what.as_ref()))
    }

    pub fn notice(&self, message: impl AsRef<str>) {
        let message = format!("{}: {}", self.name, message.as_ref());
        self.reader.notice(self.line, message);
    }

    pub fn unused(&self) {
        self.reader.unused(self.line, self.name.clone());
    }

    pub fn boolean(&self) -> Result<bool> {
        match self.text().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(self.expected("true or false")),
        }
    }

    pub fn number<T: TryFrom<u64>>(&self, range: RangeInclusive<u64>) -> Result<T> {
        let digits = self.text().strip_suffix(".0").unwrap_or(self.text());
        (digits.replace('_', "").parse().ok())
            .filter(|number| range.contains(number))
            .and_then(|number| T::try_from(number).ok())
            .ok_or_else(|| {
                let (least, most) = range.into_inner();
                self.expected(format!("a whole number from {least} to {most}"))
            })
    }

    pub fn milliseconds(&self, range: RangeInclusive<u64>) -> Result<Duration> {
        self.number(range).map(Duration::from_millis)
    }

    pub fn bytes<T: TryFrom<u64>>(&self, range: RangeInclusive<u64>) -> Result<T> {
        let text = self.text().replace('_', "");
        // `1.5` with no unit is a unit left off, and `1.000` may be a thousand.
        let lacks_unit = text.contains('.') && text.ends_with(|c: char| c.is_ascii_digit());
        let size = match text.parse::<ByteSize>() {
            Ok(size) if !lacks_unit => size.as_u64(),
            _ => return Err(self.expected("a size such as 500000, 64KB or 10GiB")),
        };
        let show = |bytes: u64| match bytes % (1 << 20) {
            0 => ByteSize(bytes).to_string(),
            _ => format!("{bytes} bytes"),
        };
        if size < *range.start() {
            return Err(self.expected(format!("at least {}", show(*range.start()))));
        }
        (T::try_from(size).ok().filter(|_| size <= *range.end()))
            .ok_or_else(|| self.expected(format!("at most {}", show(*range.end()))))
    }

    /// Letter case and separators do not matter.
    pub fn choice<T: Copy>(&self, options: &[(&str, T)]) -> Result<T> {
        let written = spelling::letters(&self.text);
        let chosen = (options.iter()).find(|(word, _)| spelling::letters(word) == written);
        chosen.map(|(_, meaning)| *meaning).ok_or_else(|| {
            let words: Vec<&str> = options.iter().map(|(word, _)| *word).collect();
            let mut error = self.expected(format!("one of {}", words.join(", ")));
            if let Some(meant) = spelling::likely(&self.text, words) {
                error.message += &format!("; did you mean `{meant}`?");
            }
            error
        })
    }

    /// The text as written, once it is known to be a URL with a host and one of `schemes`.
    pub fn url(&self, schemes: &[&str]) -> Result<String> {
        if self.text.contains('@') {
            return Err(self
                .error("a URL here cannot carry a user or a password; remove them from the URL"));
        }
        match Url::parse(self.text()) {
            Ok(url) if schemes.contains(&url.scheme()) && url.has_host() => self.string(),
            _ => Err(self.expected(format!("one URL, {}://HOST", schemes.join("://HOST or ")))),
        }
    }

    /// A URL that credentials are sent to.
    pub fn private_url(&self) -> Result<String> {
        let url = self.url(&["https", "http"])?;
        let is_local = super::address::of_url(&url).is_some_and(|at| at.is_loopback());
        if !is_local && !url.to_ascii_lowercase().starts_with("https:") {
            self.notice("credentials would be sent to this address in clear text; use https");
        }
        Ok(url)
    }

    pub fn folder_name(&self) -> Result<String> {
        let name = self.text();
        let is_unsafe = |c: char| c.is_control() || matches!(c, '/' | '\\' | '"');
        if name.starts_with('.') || name.len() > MAX_NAME_BYTES || name.contains(is_unsafe) {
            return Err(self.expected(format!(
                "a name that is valid for a folder: at most {MAX_NAME_BYTES} bytes, no leading \
                 dot, and no slash, backslash, double quote or control character"
            )));
        }
        self.string()
    }

    pub fn path(&self) -> Result<PathBuf> {
        if self.text().starts_with("~/") {
            return Err(self.error("`~` is not expanded; write the full path, or ${HOME}"));
        }
        Ok(self.reader.locate(self.text()))
    }

    /// Of a certificate, a key or a secret. The service reads the settings again when such a file
    /// changes, so they must hold its contents, and nothing may open it later.
    pub fn file_contents(&self) -> Result<Contents> {
        self.read_file(Uptake::AtOnce, Ok)
    }

    /// As [`Self::file_contents`].
    pub fn file_text(&self) -> Result<String> {
        self.read_file(Uptake::AtOnce, |it| it.text().map(String::from))
    }

    /// Of a file such as a schema, in which a change takes effect only at a reload.
    pub fn file_text_until_reload(&self) -> Result<String> {
        self.read_file(Uptake::AtReload, |it| it.text().map(String::from))
    }

    /// The file's contents, without the line ending that editors add.
    pub fn secret_in_file(&self) -> Result<Self> {
        match self.file_text()?.trim_end_matches(['\r', '\n']) {
            "" => Err(self.error(format!("{} is empty", self.path()?.display()))),
            secret => Ok(self.with_text(secret)),
        }
    }

    fn read_file<T>(
        &self,
        uptake: Uptake,
        decode: fn(Contents) -> std::io::Result<T>,
    ) -> Result<T> {
        let path = self.path()?;
        let read = self.reader.read_file(&path, uptake).and_then(decode);
        read.map_err(|cause| {
            let is_closed = cause.kind() == std::io::ErrorKind::PermissionDenied;
            // The secret itself may stand where its file's name should.
            let is_a_path =
                self.text().contains('/') && path.parent().is_some_and(|it| it.exists());
            let is_missing = !is_closed && !path.exists();
            let shown = match is_secret_setting(&self.name) && is_missing && !is_a_path {
                true => "the file that it names".into(),
                false => hide(&path.to_string_lossy()),
            };
            let advice = if is_closed {
                "; let the service's user or group read it"
            } else {
                ""
            };
            self.error(format!("cannot read {shown}: {cause}{advice}"))
        })
    }
}
