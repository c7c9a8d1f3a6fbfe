//! Certificates, keys and secrets whose files change while the service runs.

mod kafka;
mod listeners;

use std::fs;
use std::path::Path;

use sdp_harness::{Certificates, Forwarder, wait_for, wait_until};

/// A new authority's files, in a new folder.
fn issue(folder: &Path, days: i64) -> Certificates {
    fs::create_dir(folder).unwrap();
    Certificates::lasting(folder, days)
}

/// Waits until health fails because of `file`, and returns all that it says.
#[track_caller]
pub fn wait_refused(forwarder: &Forwarder, file: &Path) -> String {
    wait_for("health to name the file", || {
        let health = forwarder.admin(&["health"]);
        let said = health.stdout + &health.stderr;
        let is_on_file = |problem: &str| {
            let files = problem.split_once(" is refused, and the old contents stay in use");
            files.is_some_and(|(files, _)| files.contains(file.to_str().unwrap()))
        };
        (health.code == Some(1) && said.split(" | ").any(is_on_file)).then_some(said)
    })
}

#[track_caller]
pub fn wait_none_refused(forwarder: &Forwarder) {
    wait_until("the files to be taken", || {
        !forwarder
            .admin(&["status", "--json"])
            .stdout
            .contains("credential_file")
    });
}
