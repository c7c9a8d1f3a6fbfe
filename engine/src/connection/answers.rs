//! What a destination tells delivery about the messages that it was sent.

use std::time::Duration;

use futures::future::BoxFuture;

/// Why a message was not acked. The text is for the operator and holds no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Anything that is not certainly about the message itself. It may have been stored. Only its
    /// partition backs off, unless the connection also reports a failure.
    TryAgain(String),
    /// The broker is throttling. This counts as "try again" in every rule, but the connection is
    /// kept, and the partition waits at least as long as the broker asked.
    Busy {
        cause: String,
        wait: Option<Duration>,
    },
    /// It, or the request that carried it, is over a limit. It was not stored.
    TooLarge(String),
    /// The broker will never take its content, or that of a message in the same request.
    Rejected(String),
    /// The broker will never take these points, and has stored all the message's others. Each has
    /// its place in the message, in rising order, and its cause. This spares delivery the search.
    RejectedPoints(Vec<(usize, String)>),
    /// It was not stored, through no fault of its own or of the partition, and may go again at once.
    Resend,
}

/// The answers to one send, in the order of its messages. `Ok` means acked.
pub type Answers = Vec<Result<(), Refusal>>;
pub type Receipt = BoxFuture<'static, Answers>;
/// Gives true once the server has the whole of a send, or false if the receipt alone will tell.
pub type Handover = BoxFuture<'static, bool>;

/// Why messages have no answer yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trouble {
    pub cause: String,
    /// The broker does answer, and blames this partition or asks us to slow down. A new
    /// connection would not help, so this one is kept however long that lasts.
    pub is_broker_answering: bool,
}

/// What a destination has learned while storing points, for status and the metrics.
#[derive(Clone, Debug, Default)]
pub struct Written {
    pub files: u64,
    pub bytes: u64,
    /// Values that did not fit their column's type, and a sentence on the last of them.
    pub misfit_values: u64,
    pub last_misfit: Option<String>,
    /// Points without a time of their own.
    pub undated_points: u64,
    /// Points that were left out because the destination has them.
    pub repeated_points: u64,
    /// Files of the destination's that were found damaged.
    pub damaged_files: u64,
    /// Why `exactly-once` has given up what it knew of earlier commits.
    pub new_identity: Option<String>,
}

impl Written {
    /// Adds what was learned later.
    pub fn add(&mut self, later: Self) {
        self.files += later.files;
        self.bytes += later.bytes;
        self.misfit_values += later.misfit_values;
        self.last_misfit = later.last_misfit.or(self.last_misfit.take());
        self.undated_points += later.undated_points;
        self.repeated_points += later.repeated_points;
        self.damaged_files += later.damaged_files;
        self.new_identity = later.new_identity.or(self.new_identity.take());
    }
}
