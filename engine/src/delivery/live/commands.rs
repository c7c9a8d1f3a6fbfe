//! What others ask of a queue's delivering task.

use std::sync::Arc;

use sdp_storage::Position;
use tokio::sync::oneshot;

use crate::delivery::machine::Hold;
use crate::settings::{Publisher, QueueLimits};

pub(crate) enum Command {
    /// `None` makes the queue an orphan.
    Configure(Option<Arc<Publisher>>),
    /// Retains delivered points within these limits. With `None`, what is retained stays as it is.
    Retain(Option<QueueLimits>),
    Hold(Hold, bool),
    /// Answers once it is held, or an orphan, with nothing in flight.
    AwaitRest(oneshot::Sender<()>),
    /// A destination that gathers is to write what is sealed.
    Hurry,
    RetryNow,
    /// Answers how many undelivered points went.
    Discard(Discard, oneshot::Sender<u64>),
    Stop,
}

pub(crate) enum Discard {
    /// Whole files, oldest first, until the rest fit in this many bytes.
    Oldest(u64),
    All,
    /// Another queue durably holds the points before this place.
    Moved(Position),
}
