//! What reading one file needs from outside it, and the notices gathered on the way.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::contents::Contents;
use super::error::{ConfigError, escape_controls};
use super::named_files::{NamedFiles, Uptake};

const MAX_UNUSED_LISTED: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Run,
    Admin,
}

/// What is known, before the reading, of one of our keys that has no effect where it stands.
#[derive(Clone)]
pub(super) enum Stray {
    Misplaced(ConfigError),
    /// SDP's own file may have it there.
    Sdps,
}

pub struct Reader<'a> {
    path: &'a Path,
    pub purpose: Purpose,
    environment: &'a dyn Fn(&str) -> Option<String>,
    /// Sets, because publishers that inherit a setting each come across it.
    notices: RefCell<BTreeSet<(usize, String)>>,
    unused: RefCell<BTreeSet<(usize, String)>>,
    refusals: RefCell<BTreeSet<ConfigError>>,
    /// By their full names.
    strays: RefCell<BTreeMap<String, Stray>>,
    named_files: RefCell<NamedFiles>,
    earlier_files: NamedFiles,
}

impl<'a> Reader<'a> {
    pub fn new(
        path: &'a Path,
        purpose: Purpose,
        environment: &'a dyn Fn(&str) -> Option<String>,
    ) -> Self {
        Self {
            path,
            purpose,
            environment,
            notices: RefCell::default(),
            unused: RefCell::default(),
            refusals: RefCell::default(),
            strays: RefCell::default(),
            named_files: RefCell::default(),
            earlier_files: NamedFiles::default(),
        }
    }

    /// Has these stand in for the files on disk.
    pub fn with_files(self, earlier_files: NamedFiles) -> Self {
        Self {
            earlier_files,
            ..self
        }
    }

    pub fn error(&self, line: usize, message: impl AsRef<str>) -> ConfigError {
        ConfigError::new(self.path, Some(line), message)
    }

    pub fn notice(&self, line: usize, message: String) {
        self.notices.borrow_mut().insert((line, message));
    }

    /// Notes a fault that `check` and a reload refuse, and that a start outlives. SDP drops what a
    /// closed port refuses, so a rule that an installed file may break must not stop the service.
    pub fn refuse(&self, fault: ConfigError) {
        self.refusals.borrow_mut().insert(fault);
    }

    /// In the order of their lines.
    pub fn refusals(&self) -> Vec<ConfigError> {
        self.refusals.borrow().iter().cloned().collect()
    }

    /// The result, or else the fallback and a refusal in place of an error.
    pub fn or_refuse<T>(&self, result: Result<T, ConfigError>, fallback: impl FnOnce() -> T) -> T {
        result.unwrap_or_else(|fault| {
            self.refuse(fault);
            fallback()
        })
    }

    pub(super) fn note_stray(&self, setting: String, stray: Stray) {
        self.strays.borrow_mut().insert(setting, stray);
    }

    pub(super) fn stray(&self, setting: &str) -> Option<Stray> {
        self.strays.borrow().get(setting).cloned()
    }

    pub fn unused(&self, line: usize, setting: String) {
        self.unused.borrow_mut().insert((line, setting));
    }

    pub(super) fn read_file(&self, path: &Path, uptake: Uptake) -> io::Result<Contents> {
        (self.named_files.borrow_mut()).read(path, uptake, &self.earlier_files)
    }

    pub fn named_files(&self) -> NamedFiles {
        self.named_files.borrow().clone()
    }

    pub fn notices(&self) -> Vec<String> {
        let mut notices: Vec<String> = (self.notices.borrow().iter())
            .map(|(line, message)| format!("line {line}: {message}"))
            .collect();
        let unused = self.unused.borrow();
        if !unused.is_empty() {
            let mut names: Vec<String> = (unused.iter().take(MAX_UNUSED_LISTED))
                .map(|(_, name)| name.chars().take(120).collect())
                .collect();
            if unused.len() > names.len() {
                names.push(format!("and {} more", unused.len() - names.len()));
            }
            notices.push(format!("not used by the forwarder: {}", names.join(", ")));
        }
        notices.iter().map(|text| escape_controls(text)).collect()
    }

    /// The result, or for `admin` the fallback in place of an error.
    pub fn needed_to_run<T>(
        &self,
        result: Result<T, ConfigError>,
        fallback: impl FnOnce() -> T,
    ) -> Result<T, ConfigError> {
        match result {
            Err(_) if self.purpose == Purpose::Admin => Ok(fallback()),
            result => result,
        }
    }

    /// Paths start from the file's folder, so the service and `admin` agree wherever they run.
    pub fn locate(&self, path: &str) -> PathBuf {
        let joined = self.path.parent().unwrap_or(Path::new("")).join(path);
        std::path::absolute(&joined).unwrap_or(joined)
    }

    /// Fills in `${NAME}` and `${NAME:-default}`. An error never quotes the text: it may be secret.
    pub fn expand(&self, text: &str) -> Result<String, String> {
        const MALFORMED: &str =
            "`${` must start a variable, as in `${NAME}`; for a literal `${`, write `$${`";
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                expanded.extend([before, "${"]);
                rest = after;
                continue;
            }
            let (inside, after) = after.split_once('}').ok_or(MALFORMED)?;
            let (name, default) = match inside.split_once(":-") {
                Some((name, default)) => (name, Some(default)),
                None => (inside, None),
            };
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(MALFORMED.into());
            }
            let value = match ((self.environment)(name), default) {
                (Some(value), _) if !value.is_empty() => value,
                (_, Some(default)) => default.to_owned(),
                (value, None) => {
                    let state = if value.is_some() { "empty" } else { "not set" };
                    return Err(format!(
                        "the environment variable {name} is {state}; set it (the systemd unit \
                         reads /etc/sdp-forwarder/environment)"
                    ));
                }
            };
            expanded.extend([before, &value]);
            rest = after;
        }
        Ok(expanded + rest)
    }
}
