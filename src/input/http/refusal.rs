//! Every answer to `POST /v1/points` that means "not accepted".

use std::io;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::input::envelope;
use crate::input::memory::Shortage;
use sdp_engine::Refused;
use sdp_formats::json::{self, Cause};
use sdp_formats::point::MAX_REQUEST_BYTES;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("send the header Authorization: Bearer <token>, with the configured token")]
    Unauthorized,
    #[error("{0}; the parameters are topic=NAME and ack=broker")]
    BadQuery(String),
    #[error("{0}")]
    UnknownTopic(String),
    #[error("the Content-Encoding is not supported; send the body plain or as gzip")]
    UnknownEncoding,
    #[error(
        "the request is larger than the limit of 16 MiB ({MAX_REQUEST_BYTES} bytes) \
         after decompression; send fewer points at a time"
    )]
    BodyTooLarge,
    #[error("the body was cut short, or its chunks are malformed")]
    BodyCutShort,
    #[error("the body is not valid gzip: {0}")]
    BadGzip(io::Error),
    #[error("{0}")]
    BadPoint(json::Error),
    #[error("{0}")]
    BadEnvelope(envelope::Fault),
    #[error("the body came too slowly; send it again, or send fewer points at a time")]
    TooSlow,
    #[error("{0}")]
    Memory(Shortage),
    #[error("{0}")]
    Queue(Refused),
}

impl Refusal {
    /// The status, and the label under which it is counted.
    pub fn kind(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, "unauthorized"),
            Self::UnknownTopic(_) => (StatusCode::NOT_FOUND, "unknown_topic"),
            Self::UnknownEncoding => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "invalid"),
            Self::BodyTooLarge
            | Self::Memory(Shortage::TooLarge(_))
            | Self::BadEnvelope(
                envelope::Fault::LargePoint
                | envelope::Fault::Event {
                    cause: Cause::TooLarge,
                    ..
                },
            )
            | Self::BadPoint(json::Error {
                cause: Cause::TooLarge,
                ..
            }) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::BadQuery(_)
            | Self::BodyCutShort
            | Self::BadGzip(_)
            | Self::BadPoint(_)
            | Self::BadEnvelope(_) => (StatusCode::BAD_REQUEST, "invalid"),
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, "too_slow"),
            Self::Memory(Shortage::Busy) => (StatusCode::SERVICE_UNAVAILABLE, "busy"),
            Self::Queue(Refused::Full(_)) => (StatusCode::SERVICE_UNAVAILABLE, "full"),
            Self::Queue(Refused::Disk(_)) => (StatusCode::SERVICE_UNAVAILABLE, "disk"),
            Self::Queue(Refused::Stopping) => (StatusCode::SERVICE_UNAVAILABLE, "stopping"),
        }
    }

    fn follows_whole_body(&self) -> bool {
        matches!(
            self,
            Self::BadPoint(_)
                | Self::BadEnvelope(_)
                | Self::Queue(Refused::Full(_) | Refused::Disk(_))
        )
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (status, _) = self.kind();
        let mut body = json!({ "error": self.to_string() });
        if let Self::BadPoint(error) = &self {
            body["line"] = error.line.into();
            body["column"] = error.column.into();
        }
        let mut response = (status, Json(body)).into_response();
        let mut set = |name, value| {
            response
                .headers_mut()
                .insert(name, HeaderValue::from_static(value))
        };
        if status == StatusCode::SERVICE_UNAVAILABLE {
            set(header::RETRY_AFTER, "1");
        }
        if status == StatusCode::UNAUTHORIZED {
            set(header::WWW_AUTHENTICATE, "Bearer");
        }
        if !self.follows_whole_body() {
            set(header::CONNECTION, "close");
        }
        response
    }
}
