//! The ids that the engine has sent, and the ways by which they leave it.

use std::collections::BTreeMap;
use std::time::Duration;

use sdp_formats::message::Message;
use sdp_storage::Stream;

use crate::plan::QUEUES;

/// A way by which points leave the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Channel {
    /// From this queue, to its first destination or its fallback.
    Live(usize),
    Probe(usize),
    Replay,
    /// This queue's dead-letter topic.
    Letters(usize),
    /// The source's dead-letter topic, which all queues share.
    SourceLetters,
}

/// A message, and its points' serial numbers.
pub struct Parcel {
    pub message: Message,
    pub serials: Vec<usize>,
    /// It tells of a dead letter, and leaves out the record.
    pub is_notice: bool,
}

impl Parcel {
    /// One for each of its points, for a broker that answers for each. Only their ids are their own.
    pub fn points(&self) -> impl Iterator<Item = Self> {
        self.ids().map(|(Id(_, number), serial)| {
            let mut message = self.message.clone();
            (message.id.first, message.id.count) = (number, 1);
            Self {
                message,
                serials: vec![serial],
                is_notice: self.is_notice,
            }
        })
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = (Id, usize)> {
        let id = self.message.id;
        let ids = (id.first..).map(move |number| Id(id.stream, number));
        ids.zip(self.serials.iter().copied())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id(pub Stream, pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    MayBeSent,
    InFlight,
    AckedAt(Duration),
}

pub(super) struct Entry {
    pub serial: usize,
    /// `None` on the source's dead-letter topic.
    pub queue: Option<usize>,
    pub state: State,
    pub is_stored: bool,
    pub is_committed: bool,
}

#[derive(Default)]
pub(super) struct Sends(pub BTreeMap<(Channel, Id), Entry>);

impl Sends {
    pub(super) fn entry(&mut self, channel: Channel, id: Id) -> &mut Entry {
        // A probe is a copy of live points, under their ids.
        let channel = match channel {
            Channel::Probe(queue) => Channel::Live(queue),
            other => other,
        };
        self.0.get_mut(&(channel, id)).unwrap()
    }

    /// Its entry for the queue that has sent it live.
    pub(super) fn origin_of(&self, id: Id) -> Option<&Entry> {
        (0..QUEUES).find_map(|queue| self.0.get(&(Channel::Live(queue), id)))
    }
}
