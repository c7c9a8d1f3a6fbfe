//! What the engine asks of a destination.
//!
//! A destination knows nothing of the queue. It takes messages for a partition and answers for
//! each. It never splits, backs off or times out: delivery does, and may drop the whole
//! connection at any moment. No method may block or wait, as one thread serves all partitions.

use std::sync::Arc;

use futures::future::BoxFuture;
use sdp_formats::hash::KeyHash;
use sdp_formats::message::Message;
use sdp_storage::Stream;

pub const MAX_MESSAGES_PER_SEND: usize = 1000;
/// Points without a key go to one partition this many at a time, to share a request.
const KEYLESS_RUN: u64 = 256;

/// Why a message was not acked. The text is for the operator and holds no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Anything that is not certainly about the message itself. Only its partition backs off,
    /// unless [`Connection::failure`] says more. So that nothing overtakes it, that partition's
    /// later messages must get this answer too, until [`Connection::resume`].
    TryAgain(String),
    /// It, or the request that carried it, is over a limit. It was not stored.
    TooLarge(String),
    /// The broker will never take its content, or that of a message in the same request.
    Rejected(String),
    /// It was not stored, through no fault of its own or of the partition, and may go again at once.
    Resend,
}

/// The answers to one send, in the order of its messages. `Ok` means acked.
pub type Answers = Vec<Result<(), Refusal>>;
pub type Receipt = BoxFuture<'static, Answers>;

/// How a topic is divided. Delivery picks each message's partition by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partitions {
    pub count: u32,
    pub hash: KeyHash,
}

impl Partitions {
    pub const ONE: Self = Self {
        count: 1,
        hash: KeyHash::Spread,
    };

    /// As delivery would pick it.
    pub fn of(self, message: &Message) -> u32 {
        let by_slot = message.slot.map(|slot| self.hash.of_slot(slot));
        let by_key = || self.hash.of_key(message.routing_key()?);
        let any = || keyless_slot(message.id.stream, message.id.first);
        by_slot.or_else(by_key).unwrap_or_else(any) % self.count.max(1)
    }
}

pub(crate) fn keyless_slot(stream: Stream, number: u64) -> u32 {
    stream.run.wrapping_add(number / KEYLESS_RUN) as u32
}

pub trait Connection: Send {
    /// As they are now. Delivery asks before it sends, and follows a change.
    fn partitions(&self) -> Partitions {
        Partitions::ONE
    }

    /// Hands over one batch, or up to [`MAX_MESSAGES_PER_SEND`] single points, to be stored after
    /// those of earlier calls for the partition. They must make progress whether or not the
    /// receipt is polled, and whatever other partitions do.
    fn send(&mut self, partition: u32, messages: Vec<Message>) -> Receipt;

    /// The largest [`Message::size`] that the broker is known to take.
    fn max_message_bytes(&self) -> Option<usize> {
        None
    }

    /// Whether it reads a single point's [`Message::slot`], and not just the partition it is given.
    fn wants_slots(&self) -> bool {
        true
    }

    /// Whether the topic may keep only the last message of each key. An old single point would then
    /// erase a newer one that had gone ahead of it, so single points keep to order.
    fn may_be_compacted(&self) -> bool {
        false
    }

    /// Why the connection is of no more use to any partition. Asked after each "try again".
    fn failure(&mut self) -> Option<String> {
        None
    }

    /// Why a partition's messages have no answer yet. Asked each second while that lasts.
    fn trouble(&mut self, _partition: u32) -> Option<Trouble> {
        None
    }

    /// The partition has been silent for `send-timeout-ms`, but the connection is kept. Answer its
    /// messages with "try again", unless the client goes on retrying them in order by itself.
    fn give_up(&mut self, _partition: u32) {}

    /// All of the partition's messages are answered, and it starts again from the oldest unacked.
    fn resume(&mut self, _partition: u32) {}

    /// A limit that holds delivery back with nothing wrong, and how to lift it. Status shows it.
    fn bottleneck(&mut self) -> Option<String> {
        None
    }

    /// Why its acks do not mean that the points are stored, and what to do about it. Only a
    /// connection of [`Connector::unconfirmed`] may have a cause.
    fn unconfirmed(&self) -> Option<String> {
        None
    }

    /// For a destination that gathers messages into files: whether it can hold no more.
    fn is_full(&self) -> bool {
        false
    }

    /// For a destination that gathers: write out, and answer, all that was sent so far.
    fn flush(&mut self) {}

    /// For `exactly-once`, in place of [`Self::flush`]. Nothing is answered before it. All that was
    /// sent since the last is then stored together with `mark`, or none of it is, and so every
    /// message is acked or none is. Where the outcome is not known, the connection has failed.
    fn commit(&mut self, _mark: Vec<u8>) {}

    /// For `exactly-once`: the mark of the last commit that took effect, by any earlier connection.
    /// None of theirs can take effect any more.
    fn committed(&self) -> Option<Vec<u8>> {
        None
    }

    /// For a destination that gathers: what it has written since the last call.
    fn take_written(&mut self) -> Written {
        Written::default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trouble {
    pub cause: String,
    /// The broker does answer, and blames this partition or asks us to slow down. A new
    /// connection would not help, so this one is kept however long that lasts.
    pub is_broker_answering: bool,
}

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
    /// Why `exactly-once` has given up what it knew of earlier commits.
    pub new_identity: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Own,
    DeadLetters,
    /// Its own, beside the connection that delivers, and never in a transaction. Likewise the next.
    Replay,
    /// To see whether it works again, while the fallback is in use.
    Probe,
}

pub type Connecting = BoxFuture<'static, Result<Box<dyn Connection>, String>>;

/// Whether a point waits for the connection that is being made.
pub type HasPoints = Arc<dyn Fn() -> bool + Send + Sync>;

pub trait Connector: Send + Sync {
    /// Success means that the broker answered and took the credentials; some partitions may be
    /// sick. `memory_bytes` is what a destination that gathers may hold.
    fn connect(&self, topic: Topic, memory_bytes: usize) -> Connecting;

    /// Connects to [`Topic::Own`] for live delivery, which does so before any point has come. Only a
    /// point may make a broker create a topic, so one that is missing stays so until `has_points`.
    fn connect_live(&self, memory_bytes: usize, _has_points: HasPoints) -> Connecting {
        self.connect(Topic::Own, memory_bytes)
    }

    /// If it refuses a server that cannot confirm what it stores: one that does not refuse it.
    fn unconfirmed(&self) -> Option<Arc<dyn Connector>> {
        None
    }
}
