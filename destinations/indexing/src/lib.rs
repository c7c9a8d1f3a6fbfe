//! Elasticsearch and Splunk, which index points over HTTP and answer for each point by itself.

mod client;
mod connection;
pub mod elasticsearch;
mod server;
mod settled;
pub mod splunk;

use std::fmt;
use std::num::NonZeroU32;

use async_trait::async_trait;
use sdp_destination::{ReadSettings, Type};
use sdp_formats::batching::{BatchCompression, BatchFormat, Batching};
use sdp_formats::message::Line;
use sdp_formats::resends::checksum;
use sdp_settings::keys::{self, Place};
use sdp_storage::Stream;

use self::client::{Answer, Client};
use self::connection::Indexing;
use self::server::{Server, authorization};

const SECTIONS: &[Place] = &[Place::new("tls", &[server::TLS_KEYS])];

/// What the types of these destinations have in common.
const fn base_type(name: &'static str, read: ReadSettings) -> Type {
    Type {
        sections: SECTIONS,
        ignored_keys: &[
            &["enable-batching", "batch-format", "batch-lanes"],
            keys::POINT_KEY,
        ],
        is_broker: false,
        takes_only_points: true,
        batch_size: 1000,
        has_plain_keys: true,
        ..Type::broker(name, read)
    }
}

/// A connection takes lines, and compresses its requests itself.
fn adjust_batching(batching: &mut Batching) {
    (batching.format, batching.compression) = (BatchFormat::Lines, BatchCompression::None);
}

#[derive(Clone, Copy)]
pub struct Point<'a> {
    pub id: PointId,
    pub json: &'a [u8],
    /// Its own time, or else its arrival, since 1970.
    pub micros: i64,
}

/// What a server knows a point by when it comes again.
#[derive(Clone, Copy)]
pub struct PointId {
    pub stream: Stream,
    pub number: u64,
    /// With another forwarder's id, which a processor on the way may have copied to several points.
    pub checksum: Option<NonZeroU32>,
}

impl PointId {
    /// `own` is its stream in our queue. A point that a source has read from another forwarder keeps
    /// the id that it had there, since each resend or replay of it is a new point to our queue.
    fn of(line: &Line<'_>, own: Stream) -> Self {
        let upstream = line.provenance.read.and_then(|read| read.upstream);
        let (stream, number) = upstream.unwrap_or((own, line.number));
        Self {
            stream,
            number,
            checksum: upstream.map(|_| checksum(None, line.point)),
        }
    }
}

impl fmt::Display for PointId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.stream, self.number)?;
        (self.checksum).map_or(Ok(()), |checksum| write!(f, ":{checksum:08x}"))
    }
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
