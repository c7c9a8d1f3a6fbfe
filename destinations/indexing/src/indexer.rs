//! What each kind of server implements.

use std::ops::Range;

use async_trait::async_trait;
use sdp_storage::Stream;

use super::client::Client;
use super::point::Point;
use super::verdict::{Setback, Verdicts};

/// What status calls [`Indexer::greet`].
pub const GREETING: &str = "the first request";

/// One server's protocol.
#[async_trait]
pub trait Indexer: Send + Sync + 'static {
    /// How many calls of [`Self::index`] may be under way.
    const MAX_REQUESTS: usize;

    /// About what a request's body has for each point, beside the point itself.
    fn envelope_bytes(&self) -> usize;

    /// Whether the node answers and takes the credentials. It stores nothing.
    async fn greet(&self, client: &Client) -> Result<(), Setback>;

    /// A verdict for each point, in their order.
    async fn index(&self, client: &Client, points: &[Point<'_>]) -> Result<Verdicts, Setback>;

    /// Waits until these points are stored, all of which were [`Taken`](super::verdict::Verdict::Taken).
    /// It does not count towards [`Self::MAX_REQUESTS`].
    async fn confirm(&self, _: Stream, _numbers: &[Range<u64>]) -> Result<(), Setback> {
        Err(Setback::NodeFailed(
            "the server left some points unanswered".into(),
        ))
    }

    /// `None` if it has no use for a point's time.
    fn time_fields(&self) -> Option<&[String]>;

    /// Why this node's verdicts do not mean that the points are stored rightly.
    fn unconfirmed(&self, _client: &Client) -> Option<String> {
        None
    }

    /// A limit that holds delivery back with nothing wrong, and how to lift it.
    fn bottleneck(&self) -> Option<String> {
        None
    }

    /// Why calls of [`Self::index`] do not end, if it knows.
    fn trouble(&self) -> Option<String> {
        None
    }
}
