//! The three kinds of destination. The obligations that they share are at the top of this module.

use sdp_formats::message::Message;

use super::answers::{Handover, Receipt, Trouble, Written};
use super::partitions::Partitions;

pub const MAX_MESSAGES_PER_SEND: usize = 1000;

/// A destination that acks each message as soon as it is stored.
///
/// Its partitions are independent. Each goes through this cycle:
///
/// 1. Delivery calls [`Self::send`], often again before the earlier sends are answered.
/// 2. While a send has no answer, delivery asks for [`Self::trouble`] each second. After
///    `send-timeout-ms` it calls [`Self::give_up`], or drops the connection if no partition answers.
/// 3. After "try again", delivery asks for [`Self::failure`], and drops a connection that has one.
/// 4. Otherwise it waits for the partition's other answers, backs off, calls [`Self::resume`], and
///    starts again from the oldest message that was not acked.
pub trait Streaming: Send {
    /// Returns the topic's partitions as they are now. Delivery asks before it sends, and follows
    /// a change.
    fn partitions(&self) -> Partitions {
        Partitions::ONE
    }

    /// Takes one batch, or up to [`MAX_MESSAGES_PER_SEND`] single points. They must make progress
    /// whether or not the receipt is polled, and whatever other partitions do.
    ///
    /// A destination that has an order stores them after those of the partition's earlier sends.
    /// Once it has answered "try again", it must give that answer to all of the partition's later
    /// messages too, until [`Self::resume`], so that none overtakes. An index has no order, and may
    /// store and answer its sends in any.
    fn send(&mut self, partition: u32, messages: Vec<Message>) -> Receipt;

    /// Returns the handover of the latest send, where a server takes messages long before it acks
    /// them. A handover is no ack. It only frees the send's part of the window and the memory of its
    /// points, which are read from the disk again if the ack never comes. So the connection must have
    /// let go of the messages by then, and may refuse them afterwards only with "try again".
    fn take_handover(&mut self) -> Option<Handover> {
        None
    }

    /// Returns the largest [`Message::size`] that the broker is known to take. Delivery keeps its
    /// batches below that, though the broker may still refuse a smaller one.
    fn max_message_bytes(&self) -> Option<usize> {
        None
    }

    /// Returns whether it reads a single point's [`Message::slot`]. One that needs only the
    /// partition returns false, which saves delivery the work of finding the slot.
    fn wants_slots(&self) -> bool {
        true
    }

    /// Returns whether the topic may keep only the last message of each key. An old single point
    /// would then erase a newer one that had gone ahead of it, so single points keep to order.
    /// It must return true when in doubt, and its answer may change.
    fn may_be_compacted(&self) -> bool {
        false
    }

    /// Returns whether a second connection might fare better, as it might over any network.
    fn is_renewable(&self) -> bool {
        true
    }

    /// Returns why the connection is of no more use to any partition. The cause must be known by
    /// the time that a receipt says "try again" because of it.
    fn failure(&mut self) -> Option<String> {
        None
    }

    /// Returns why a partition's messages have no answer yet, if that is known.
    fn trouble(&mut self, _partition: u32) -> Option<Trouble> {
        None
    }

    /// Tells it that the partition has been silent for `send-timeout-ms`. It must answer that
    /// partition's messages with "try again", unless it goes on retrying them in order by itself.
    fn give_up(&mut self, _partition: u32) {}

    /// Tells it that all of the partition's messages are answered, and that it may take new ones.
    fn resume(&mut self, _partition: u32) {}

    /// Returns a limit that holds delivery back with nothing wrong, and how to lift it.
    fn bottleneck(&mut self) -> Option<String> {
        None
    }

    /// Returns why its acks do not mean that the points are stored rightly, and what to do about it.
    /// Only a queue with a [`Precedent`](super::Precedent) may be given such acks.
    fn unconfirmed(&self) -> Option<String> {
        None
    }

    /// Returns what it has learned since the last call.
    fn take_written(&mut self) -> Written {
        Written::default()
    }
}

/// A destination that gathers messages, and acks them together once it has written them out.
///
/// It has one partition and no order. Delivery calls [`Self::send`] until it has sent enough, has
/// waited long enough or finds it full, and then calls [`Self::flush`]. It may write only while its
/// receipts are polled, which delivery does all the time.
pub trait Flushing: Send {
    /// Gathers the messages in memory. The receipt is answered after the next flush, or at once
    /// if gathering fails.
    fn send(&mut self, messages: Vec<Message>) -> Receipt;

    /// Returns whether it holds as much as its memory allows. It must still take the send that
    /// fills it.
    fn is_full(&self) -> bool;

    /// Starts to write out all that was sent so far. Later sends belong to the next flush.
    fn flush(&mut self);

    /// Returns why a flush failed. It must have a cause after every "try again", as delivery
    /// starts again on a new connection. A part of the failed flush may have been stored.
    fn failure(&mut self) -> Option<String>;

    /// Returns what it has written since the last call.
    fn take_written(&mut self) -> Written {
        Written::default()
    }
}

/// A destination that stores messages in transactions, each together with the queue's mark.
///
/// To delivery it has one partition, since a transaction must hold every point up to its mark. It
/// spreads the messages over the topic's partitions itself. Delivery first reads
/// [`Self::committed`] and skips what that covers. It then calls [`Self::send`] some times and
/// [`Self::commit`] once, and waits for the answers before it begins the next transaction.
pub trait Committing: Send {
    /// Adds the messages to the open transaction. No receipt is answered before the commit.
    fn send(&mut self, messages: Vec<Message>) -> Receipt;

    /// Returns whether the open transaction is as large as one should be.
    fn is_full(&self) -> bool;

    /// Starts to store all that was sent since the last commit together with `mark`, or none of
    /// it. It may make progress only while the receipts are polled. One of three things follows:
    ///
    /// - Every message is acked.
    /// - It aborts because of some messages, refuses those, and answers the others with
    ///   [`Refusal::Resend`](super::Refusal::Resend).
    /// - It answers all with "try again", and reports a failure. The outcome may be unknown, and
    ///   the next connection finds it out.
    fn commit(&mut self, mark: Vec<u8>);

    /// Returns the mark of the last commit that took effect on any earlier connection. Connecting
    /// must have made sure that none of theirs can take effect any more.
    fn committed(&self) -> Option<Vec<u8>>;

    /// Returns why a transaction failed. It must have a cause after every "try again".
    fn failure(&mut self) -> Option<String>;

    /// Returns the largest [`Message::size`] that the broker is known to take.
    fn max_message_bytes(&self) -> Option<usize> {
        None
    }

    /// Returns why the transaction has no answer yet, if that is known.
    fn trouble(&mut self) -> Option<Trouble> {
        None
    }

    /// Returns a limit that holds delivery back with nothing wrong, and how to lift it.
    fn bottleneck(&mut self) -> Option<String> {
        None
    }

    /// Returns what it has learned since the last call.
    fn take_written(&mut self) -> Written {
        Written::default()
    }
}
