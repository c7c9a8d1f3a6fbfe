//! What the state machine asks its driver to do, or to pass on.

use std::sync::Arc;

use sdp_formats::message::{BatchId, Message};
use sdp_storage::{Cursor, Position, Records};

use crate::progress::{Part, Progress};
use crate::report::PartitionFault;
use crate::settings::Publisher;
use crate::waiters::Run;

/// Where an action has an outcome, its comment names the event that must report it.
pub(crate) enum Action {
    /// `connected` or `connection_failed` follows, whenever the attempt ends. While there is a
    /// connection, this makes its successor, and `successor_connected` or `successor_failed` follows.
    Connect(Arc<Publisher>),
    /// Asks what the attempt to connect waits for. `connecting_is_slow` may follow at once.
    WatchConnecting,
    /// Drops the connection with all its receipts, its successor, and any attempt to make either.
    Disconnect,
    /// Drops the connection with all its receipts, and puts its successor in its place.
    UseSuccessor,
    /// Drops the successor, or the attempt to make one.
    DropSuccessor,
    /// Starts a scan with the first point that `from` does not cover. It reads nothing from `end` on.
    OpenScan {
        scan: ScanId,
        from: Cursor,
        end: Option<Position>,
    },
    /// `read` or `read_failed` follows at once.
    Read(ScanId),
    CloseScan(ScanId),
    /// `answered` follows, whenever the connection answers.
    Send(SendId, Vec<Message>),
    /// Asks the connection why these partitions are silent. `watched` follows at once.
    Watch(Vec<u32>),
    GiveUp(u32),
    Resume(u32),
    Flush,
    /// Commits a transaction, whose mark is to cover this cursor.
    Commit(Cursor),
    /// `disposed` follows at once.
    Dispose(Refused),
    /// The feed may save this progress, and let go of the points that it covers.
    Release(Progress, Count),
    /// Asks where the feed ends, so that later points can go first. `split_at` may follow at once.
    AskForSplit,
    /// Asks for the memory to read points with. `turn_given` follows, whenever that is free.
    AskForTurn,
    /// Trades the turn for just the memory that is still in use. `parked` follows at once.
    Park {
        held_bytes: usize,
    },
    /// The memory that was parked is no longer in use.
    Unpark,
    /// Gives back all memory, and stops asking for it.
    EndTurn,
    Notify(Notice),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ScanId {
    pub(super) part: Part,
    pub(super) index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SendId {
    pub partition: u32,
    pub(super) number: u64,
}

/// A point that the destination will never take.
pub(crate) struct Refused {
    pub partition: u32,
    /// Holds the one record.
    pub record: Records,
    pub position: Position,
    pub id: BatchId,
    pub cause: String,
}

/// How many points are still queued.
#[derive(Clone, Copy)]
pub(crate) enum Count {
    /// All from `read_to` on, and `held` of those before it.
    Exactly {
        read_to: Position,
        held: u64,
    },
    FewerBy(u64),
}

/// What the operator, or a sender that waits for its ack, should learn.
pub(crate) enum Notice {
    Acked(Acked),
    /// An attempt has failed for these points, or else for all.
    AttemptFailed {
        cause: String,
        points: Option<Vec<Run>>,
    },
    /// Delivery is failing for the partitions listed, or as a whole if none is.
    Failing {
        cause: String,
        partitions: Vec<PartitionFault>,
    },
    Recovered,
    /// The connection is gone, and with it all that was known of single partitions.
    Disconnected,
    /// A batch is cut in pieces. The cause comes with the refusal that began it.
    Split(Option<String>),
    /// The limit that holds delivery back though nothing is wrong, if there is one.
    Bottleneck(Option<String>),
}

#[derive(Default)]
pub(crate) struct Acked {
    /// Each message's points and bytes.
    pub messages: Vec<(usize, usize)>,
    pub points: Vec<Run>,
    /// When their batch began to arrive, if they were the last of it.
    pub arrived_ms: Option<u64>,
}

impl Acked {
    pub fn point_count(&self) -> u64 {
        self.messages.iter().map(|&(points, _)| points as u64).sum()
    }
}
