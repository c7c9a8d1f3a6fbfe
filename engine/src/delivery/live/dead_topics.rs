//! A driver for each dead-letter topic of a queue. A topic that fails holds up nothing else.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use sdp_storage::Position;

use super::letter_turns::LetterTurns;
use crate::delivery::driver::Driver;
use crate::delivery::feed::{DeadFeed, DeadTopic};
use crate::delivery::machine::Hold;
use crate::settings::Publisher;
use crate::store::Store;

pub(super) struct DeadTopics {
    store: Arc<Store>,
    drivers: Vec<Driver<DeadFeed>>,
    turns: Option<LetterTurns>,
    is_held: bool,
}

impl DeadTopics {
    pub fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            drivers: Vec::new(),
            turns: None,
            is_held: false,
        }
    }

    /// A topic that stays keeps its machine, which so sends nothing twice.
    pub fn configure(&mut self, publisher: Option<&Arc<Publisher>>) {
        (self.drivers.iter_mut()).for_each(|driver| driver.machine.configure(None));
        self.turns = publisher.and_then(|it| LetterTurns::new(&self.store, it));
        let Some(publisher) = publisher else {
            return;
        };
        for topic in DeadTopic::all_of(publisher) {
            let settings = Arc::new(publisher.for_dead_letters(topic.connector.clone()));
            let known =
                (self.drivers.iter()).position(|it| it.feed.topic.saved_as == topic.saved_as);
            let at = known.unwrap_or_else(|| {
                let (feed, progress) =
                    DeadFeed::new(&self.store, topic.clone(), Position::default());
                self.drivers
                    .push(Driver::new(feed, progress, &self.store.host));
                self.drivers.len() - 1
            });
            self.drivers[at].feed.topic = topic;
            self.drivers[at].machine.configure(Some(settings));
        }
    }

    /// Letters are copied only while the queue itself is not held.
    pub fn act(&mut self, is_held: bool) {
        self.drivers.retain_mut(|driver| {
            driver.machine.hold(Hold::Paused, is_held);
            (driver.machine).hold(Hold::Unneeded, !driver.feed.has_had_a_letter());
            driver.act();
            driver.machine.publisher().is_some() || !driver.machine.is_at_rest()
        });
        self.is_held = is_held;
        if let Some(turns) = self.turns.as_mut().filter(|_| !is_held) {
            turns.act(&mut self.drivers);
        }
    }

    pub fn are_at_rest(&self) -> bool {
        self.drivers.iter().all(|it| it.machine.is_at_rest())
    }

    pub fn waits(&mut self) -> impl Iterator<Item = BoxFuture<'_, ()>> {
        let turns = self.turns.as_ref().filter(|_| !self.is_held);
        let drivers = self.drivers.iter_mut().map(|driver| driver.wait().boxed());
        drivers.chain(turns.map(|it| it.wait().boxed()))
    }
}
