//! What the operator is told, and whether it is true.

mod check;
mod drain;
mod export;
mod finding;
mod inputs;
mod reload;
mod topics;

use sdp_harness::{Certificates, Finished, Forwarder};
use serde_json::Value;

/// The command ended with `code`, and said each of `parts`, on either stream.
#[track_caller]
fn expect(finished: Finished, code: i32, parts: &[&str]) -> Finished {
    let said = format!("{}{}", finished.stdout, finished.stderr);
    let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(finished.code, Some(code), "{finished:?}");
    for part in parts {
        assert!(said.contains(part), "no {part:?} in: {said}");
    }
    finished
}

#[track_caller]
fn report(forwarder: &Forwarder) -> Value {
    serde_json::from_str(&expect(forwarder.admin(&["status", "--json"]), 0, &[]).stdout).unwrap()
}

#[track_caller]
fn expect_health(forwarder: &Forwarder, code: i32, parts: &[&str]) {
    let finished = expect(forwarder.admin(&["health"]), code, parts);
    assert_eq!(finished.stdout.lines().count(), 1, "{finished:?}");
}

/// A listener's settings.
pub fn tls_of(files: &Certificates) -> String {
    let (cert, key) = (files.server_cert.display(), files.server_key.display());
    format!("tls:\n  cert-file: {cert}\n  key-file: {key}")
}
