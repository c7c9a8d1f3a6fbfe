//! What the state machine asks its driver to do, or to tell.

use std::sync::Arc;

use sdp_formats::message::Message;
use sdp_storage::{Cursor, Position, Records};

use crate::progress::Progress;
use crate::report::PartitionFault;
use crate::settings::Publisher;
use crate::waiters::Run;

pub(super) enum Action {
    Connect(Arc<Publisher>),
    /// Drops the connection, or the try for one, and all its receipts.
    Disconnect,
    /// Takes the next step of a scan, which starts anew if there is a cursor.
    Read {
        scan: usize,
        from: Option<Cursor>,
    },
    CloseScan(usize),
    Send {
        partition: u32,
        flight: u64,
        messages: Vec<Message>,
    },
    /// Asks the connection what troubles these partitions.
    Watch(Vec<u32>),
    GiveUp(u32),
    Resume(u32),
    Flush,
    /// Commits a transaction, whose mark is to cover this.
    Commit(Cursor),
    WriteDeadLetter(Refused),
    Release(Progress, Count),
    /// With more publishers than memory, each waits its turn to hold points.
    AskTurn,
    EndTurn,
    Tell(News),
}

/// A point that must become a dead letter.
pub(super) struct Refused {
    pub partition: u32,
    pub record: Records,
    pub position: Position,
    pub origin: String,
    pub cause: String,
}

/// How many points are still queued.
#[derive(Clone, Copy)]
pub(super) enum Count {
    /// This many before that place, and all after it.
    Exactly(Position, u64),
    FewerBy(u64),
}

pub(super) enum News {
    Acked(Acked),
    /// A try is over. Those who wait for these points, or for any, should hear why.
    TryFailed {
        cause: String,
        points: Option<Vec<Run>>,
    },
    /// Delivery is failing, as a whole or for the partitions listed.
    Failing(String, Vec<PartitionFault>),
    Recovered,
    Split(Option<String>),
}

#[derive(Default)]
pub(super) struct Acked {
    /// Each message's points and bytes.
    pub messages: Vec<(usize, usize)>,
    pub points: Vec<Run>,
    /// When their batch began to arrive, if they were the last of it.
    pub arrived_ms: Option<u64>,
}
