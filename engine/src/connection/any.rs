//! A connection of any kind, as delivery holds it.

use sdp_formats::message::Message;

use super::answers::{Handover, Receipt, Trouble, Written};
use super::contract::{Committing, Flushing, Streaming};
use super::partitions::Partitions;

/// Each method is that of the same name in the traits. Where a kind lacks it, it does nothing, or
/// returns what is true of all that kind.
pub enum Connection {
    Streaming(Box<dyn Streaming>),
    Flushing(Box<dyn Flushing>),
    Committing(Box<dyn Committing>),
}

impl Connection {
    pub fn streaming(destination: impl Streaming + 'static) -> Self {
        Self::Streaming(Box::new(destination))
    }

    pub fn flushing(destination: impl Flushing + 'static) -> Self {
        Self::Flushing(Box::new(destination))
    }

    pub fn committing(destination: impl Committing + 'static) -> Self {
        Self::Committing(Box::new(destination))
    }

    pub fn partitions(&self) -> Partitions {
        match self {
            Self::Streaming(it) => it.partitions(),
            Self::Flushing(_) | Self::Committing(_) => Partitions::ONE,
        }
    }

    pub fn send(&mut self, partition: u32, messages: Vec<Message>) -> Receipt {
        match self {
            Self::Streaming(it) => it.send(partition, messages),
            Self::Flushing(it) => it.send(messages),
            Self::Committing(it) => it.send(messages),
        }
    }

    pub fn take_handover(&mut self) -> Option<Handover> {
        match self {
            Self::Streaming(it) => it.take_handover(),
            Self::Flushing(_) | Self::Committing(_) => None,
        }
    }

    pub fn max_message_bytes(&self) -> Option<usize> {
        match self {
            Self::Streaming(it) => it.max_message_bytes(),
            Self::Committing(it) => it.max_message_bytes(),
            Self::Flushing(_) => None,
        }
    }

    pub fn wants_slots(&self) -> bool {
        match self {
            Self::Streaming(it) => it.wants_slots(),
            Self::Flushing(_) | Self::Committing(_) => true,
        }
    }

    /// A transaction keeps to order in any case, so it is not asked.
    pub fn may_be_compacted(&self) -> bool {
        match self {
            Self::Streaming(it) => it.may_be_compacted(),
            Self::Flushing(_) | Self::Committing(_) => false,
        }
    }

    /// One that flushes is replaced after any failure, and holds no socket between its flushes.
    pub fn is_renewable(&self) -> bool {
        match self {
            Self::Streaming(it) => it.is_renewable(),
            Self::Committing(_) => true,
            Self::Flushing(_) => false,
        }
    }

    pub fn failure(&mut self) -> Option<String> {
        match self {
            Self::Streaming(it) => it.failure(),
            Self::Flushing(it) => it.failure(),
            Self::Committing(it) => it.failure(),
        }
    }

    pub fn trouble(&mut self, partition: u32) -> Option<Trouble> {
        match self {
            Self::Streaming(it) => it.trouble(partition),
            Self::Committing(it) => it.trouble(),
            Self::Flushing(_) => None,
        }
    }

    pub fn give_up(&mut self, partition: u32) {
        if let Self::Streaming(it) = self {
            it.give_up(partition);
        }
    }

    pub fn resume(&mut self, partition: u32) {
        if let Self::Streaming(it) = self {
            it.resume(partition);
        }
    }

    pub fn bottleneck(&mut self) -> Option<String> {
        match self {
            Self::Streaming(it) => it.bottleneck(),
            Self::Committing(it) => it.bottleneck(),
            Self::Flushing(_) => None,
        }
    }

    pub fn unconfirmed(&self) -> Option<String> {
        match self {
            Self::Streaming(it) => it.unconfirmed(),
            Self::Flushing(_) | Self::Committing(_) => None,
        }
    }

    pub fn is_full(&self) -> bool {
        match self {
            Self::Flushing(it) => it.is_full(),
            Self::Committing(it) => it.is_full(),
            Self::Streaming(_) => false,
        }
    }

    pub fn flush(&mut self) {
        if let Self::Flushing(it) = self {
            it.flush();
        }
    }

    pub fn commit(&mut self, mark: Vec<u8>) {
        if let Self::Committing(it) = self {
            it.commit(mark);
        }
    }

    pub fn committed(&self) -> Option<Vec<u8>> {
        match self {
            Self::Committing(it) => it.committed(),
            Self::Streaming(_) | Self::Flushing(_) => None,
        }
    }

    pub fn take_written(&mut self) -> Written {
        match self {
            Self::Streaming(it) => it.take_written(),
            Self::Flushing(it) => it.take_written(),
            Self::Committing(it) => it.take_written(),
        }
    }
}
