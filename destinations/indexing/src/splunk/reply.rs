//! What the collector's answers mean, by its table of codes.

use std::time::Duration;

use sdp_net::http::StatusCode;
use serde_json::Value;

use crate::verdict::Setback;
use crate::{Answer, Client};

/// Success, and success with a warning that a queue is filling.
const TAKEN: [u64; 3] = [0, 24, 25];
/// Invalid data, no event, a blank event, and bad indexed fields.
const EVENTS_FAULT: [u64; 4] = [6, 12, 13, 15];
/// The token is disabled, missing, malformed or unknown.
const TOKENS_FAULT: [u64; 6] = [1, 2, 3, 4, 21, 22];
pub const INVALID_DATA: u64 = 6;
const WRONG_INDEX: u64 = 7;
const BUSY: u64 = 9;
pub const UNKNOWN_CHANNEL: u64 = 11;
pub const ACK_IS_OFF: u64 = 14;

pub struct Reply {
    pub status: StatusCode,
    pub json: Value,
    pub wait: Option<Duration>,
}

impl From<&Answer> for Reply {
    fn from(answer: &Answer) -> Self {
        Self {
            status: answer.status,
            json: answer.json(),
            wait: answer.wait(),
        }
    }
}

impl Reply {
    fn number(&self, name: &str) -> Option<u64> {
        let value = &self.json[name];
        value.as_u64().or_else(|| value.as_str()?.parse().ok())
    }

    pub fn code(&self) -> Option<u64> {
        self.number("code")
    }

    fn has_code_among(&self, codes: &[u64]) -> bool {
        self.code().is_some_and(|code| codes.contains(&code))
    }

    /// A proxy's own page is no such answer, whatever its status.
    pub fn is_taken(&self) -> bool {
        self.status == StatusCode::OK && self.has_code_among(&TAKEN)
    }

    /// Splunk's manual spells it in both ways.
    pub fn ack_id(&self) -> Option<u64> {
        self.number("ackId").or_else(|| self.number("ackID"))
    }

    /// What the answer to a poll on a new channel says of the token. `None` if it is no answer
    /// that Splunk documents.
    pub fn shows_acknowledgement(&self) -> Option<bool> {
        match self.code() {
            Some(ACK_IS_OFF) => Some(false),
            Some(UNKNOWN_CHANNEL) => Some(true),
            _ => (self.status == StatusCode::OK && self.json["acks"].is_object()).then_some(true),
        }
    }

    /// What the answer to a poll says of this id. `None` if it says nothing.
    pub fn is_indexed(&self, ack_id: u64) -> Option<bool> {
        let told = self.json["acks"][ack_id.to_string()].as_bool();
        told.filter(|_| self.status == StatusCode::OK)
    }

    /// The place, from 0, of the first of a request's `events` that Splunk did not take.
    pub fn stopped_at(&self, events: usize) -> Option<usize> {
        let at = usize::try_from(self.number("invalid-event-number")?).ok();
        at.filter(|at| *at < events)
    }

    pub fn is_busy(&self) -> bool {
        matches!(
            self.status,
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS
        )
    }

    pub fn blames_an_event(&self) -> bool {
        self.status == StatusCode::BAD_REQUEST && self.has_code_among(&EVENTS_FAULT)
    }

    pub fn blames_the_token(&self) -> bool {
        matches!(
            self.status,
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN
        ) || self.has_code_among(&TOKENS_FAULT)
    }

    pub fn setback(&self, client: &Client) -> Setback {
        let text = self.json["text"].as_str().unwrap_or_default();
        let reason = match self.code() {
            Some(WRONG_INDEX) => {
                format!(
                    "{text} (code {WRONG_INDEX}); set topic to an index that the token allows, or remove it to use the token's own"
                )
            }
            Some(code) if self.blames_the_token() => {
                format!("{text} (code {code}), so the token does not authenticate")
            }
            Some(code) => format!("{text} (code {code})"),
            None => text.into(),
        };
        match client.setback(self.status, &reason, self.wait) {
            Setback::NodeFailed(cause) if self.code() == Some(BUSY) => Setback::Busy {
                cause,
                wait: self.wait,
            },
            setback => setback,
        }
    }
}
