//! The configuration, tested from the text of a file to what it resolves to.

mod avro;
mod brokers;
mod filters;
mod kafka;
mod placement;
mod reading;
mod reference;
mod settings;

use std::fs;

use sdp_engine::settings::*;
use sdp_eventhub::*;
use sdp_formats::batching::{BatchCompression, BatchFormat, Batching};
use sdp_harness::Certificates;
use sdp_pulsar::*;
use sdp_settings::Secret;
use tempfile::TempDir;

use super::*;

/// A folder for the configuration, with certificates and a secret in it.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(TempDir::new().unwrap());
        Certificates::create(site.0.path());
        site.write("secret", "from a file\r\n");
        site.write("keytab", [5, 2, 0]);
        site
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// As `check` and a reload read it.
    fn read(&self, text: &str, purpose: Purpose) -> Result<Config> {
        let config = self.read_to_start(text, purpose)?;
        match purpose {
            Purpose::Run => config.accepted(),
            Purpose::Admin => Ok(config),
        }
    }

    fn read_to_start(&self, text: &str, purpose: Purpose) -> Result<Config> {
        let environment = |name: &str| match name {
            "SIZE" => Some("7".to_owned()),
            "EMPTY" => Some(String::new()),
            "TRICKY" => Some("a: b # ${SIZE}".to_owned()),
            _ => None,
        };
        let path = self.path("config.yml");
        resolve(text, &Reader::new(&path, purpose, &environment))
    }

    #[track_caller]
    fn load(&self, text: &str) -> Config {
        self.read(text, Purpose::Run).unwrap()
    }

    /// Returns the message, which must be about the line marked `# here`.
    #[track_caller]
    fn refuses(&self, text: &str, expected: &str) -> String {
        let error = self.read(text, Purpose::Run).unwrap_err();
        assert!(error.message.contains(expected), "{error}\n{text}");
        if let Some(index) = text.lines().position(|line| line.ends_with("# here")) {
            assert_eq!(error.line, Some(index + 1), "{error}\n{text}");
        }
        error.message
    }
}

#[track_caller]
fn load(text: &str) -> Config {
    Site::new().load(text)
}

#[track_caller]
fn refuses(text: &str, expected: &str) -> String {
    Site::new().refuses(text, expected)
}

fn indented(lines: &str, spaces: usize) -> String {
    let indent = |line| format!("{:spaces$}{line}\n", "");
    lines.lines().map(indent).collect()
}

/// A file with one publisher, `out`, that has these lines.
fn publisher(lines: &str) -> String {
    format!(
        "output:\n  publishers:\n  - name: out\n{}",
        indented(lines, 4)
    )
}

/// A valid file with these top-level lines too.
fn with(lines: &str) -> String {
    format!("{lines}\n{}", publisher("type: file\npath: out"))
}

#[track_caller]
fn assert_notice(config: &Config, expected: &str) {
    let found = config.notices.iter().filter(|text| text.contains(expected));
    assert_eq!(found.count(), 1, "{expected:?} in {:#?}", config.notices);
}
