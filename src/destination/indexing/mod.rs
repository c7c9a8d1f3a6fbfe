//! What the destinations share that index points over HTTP, and answer for each point by itself.

mod client;
mod connection;
mod server;
mod settled;

use async_trait::async_trait;
use sdp_formats::batching::{BatchCompression, BatchFormat, Batching};
use sdp_storage::Stream;

pub use self::client::{Answer, Client};
pub use self::connection::Indexing;
pub use self::server::{Server, authorization};
use super::Type;
use crate::yaml::keys::{self, Place};

pub const TYPE: Type = Type {
    sections: &[Place::new("tls", &[server::TLS_KEYS])],
    ignored_keys: &[
        &["enable-batching", "batch-format", "batch-lanes"],
        keys::POINT_KEY,
    ],
    is_broker: false,
    takes_only_points: true,
    batch_size: 1000,
    has_plain_keys: true,
    ..Type::BROKER
};

/// A connection takes lines, and compresses its requests itself.
pub fn adjust(batching: &mut Batching) {
    (batching.format, batching.compression) = (BatchFormat::Lines, BatchCompression::None);
}

#[derive(Clone, Copy)]
pub struct Point<'a> {
    pub stream: Stream,
    pub number: u64,
    pub json: &'a [u8],
    /// Its own time, or else its arrival, since 1970.
    pub micros: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Stored,
    WasThere,
    /// Anything that is not certainly the point's own fault.
    Again(String),
    Rejected(String),
}

/// Why a whole request came to nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum Setback {
    Unreachable(String),
    /// Another node might take it.
    NodeFailed(String),
    Refused(String),
    /// The node must get no more points until a greeting succeeds.
    Unfit(String),
    TooLarge(String),
    /// One of its points is to blame, and the server does not say which.
    Rejected(String),
}

impl From<Setback> for String {
    fn from(setback: Setback) -> Self {
        match setback {
            Setback::Unreachable(cause)
            | Setback::NodeFailed(cause)
            | Setback::Refused(cause)
            | Setback::Unfit(cause)
            | Setback::TooLarge(cause)
            | Setback::Rejected(cause) => cause,
        }
    }
}

/// One server's protocol.
#[async_trait]
pub trait Indexer: Send + Sync + 'static {
    /// How many calls of [`Self::index`] may be under way.
    const MAX_REQUESTS: usize;

    /// Whether the node answers and takes the credentials. It stores nothing.
    async fn greet(&self, client: &Client) -> Result<(), Setback>;

    /// A verdict for each point, in their order.
    async fn index(&self, client: &Client, points: &[Point<'_>]) -> Result<Vec<Verdict>, Setback>;

    /// `None` if it has no use for a point's time.
    fn time_fields(&self) -> Option<&[String]>;

    /// Why this node's verdicts do not mean that the points are stored.
    fn unconfirmed(&self, _client: &Client) -> Option<String> {
        None
    }

    /// Why calls of [`Self::index`] do not end, if it knows.
    fn trouble(&self) -> Option<String> {
        None
    }
}
