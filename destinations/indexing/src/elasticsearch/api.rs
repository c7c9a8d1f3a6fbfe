//! Requests about indices and templates, and the commands with which an operator makes them.

use std::fmt::Write;

use sdp_formats::advice::shell_word;
use sdp_net::http::StatusCode;
use serde_json::Value;

use super::item::reasons;
use crate::verdict::Setback;
use crate::{Answer, Client};

pub fn setback(client: &Client, answer: &Answer) -> Setback {
    client.setback(
        answer.status,
        &reasons(&answer.json()["error"]),
        answer.wait(),
    )
}

/// Whether the same request may well get another answer soon.
pub fn is_busy(status: StatusCode) -> bool {
    matches!(status.as_u16(), 429 | 502..=504)
}

/// The error is for a server that is busy or silent. Any other refusal is an answer.
pub async fn get(client: &Client, path: &str) -> Result<(StatusCode, Value), Setback> {
    let answer = client
        .inquire("a request about indices and templates", client.get(path))
        .await?;
    match is_busy(answer.status) {
        true => Err(setback(client, &answer)),
        false => Ok((answer.status, answer.json())),
    }
}

/// A name as one part of a path.
pub fn escaped(name: &str) -> String {
    let mut escaped = String::new();
    for byte in name.bytes() {
        match byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) {
            true => escaped.push(byte.into()),
            false => _ = write!(escaped, "%{byte:02X}"),
        }
    }
    escaped
}

/// For a shell. It has no login, since ours is a secret, and lacks the rights anyway.
pub fn command(client: &Client, method: &str, path: &str, body: &Value) -> String {
    format!(
        "curl -X {method} {} -H 'Content-Type: application/json' -d {}",
        shell_word(&format!("{}{path}", client.url)),
        shell_word(&body.to_string())
    )
}
