//! A driver for each dead-letter topic of a queue. A topic that fails holds up nothing else.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::delivery::driver::Driver;
use crate::delivery::feed::{DeadFeed, DeadTopic};
use crate::delivery::machine::Hold;
use crate::settings::Publisher;
use crate::store::Store;

pub(super) struct DeadTopics {
    store: Arc<Store>,
    drivers: Vec<Driver<DeadFeed>>,
}

impl DeadTopics {
    pub fn new(store: Arc<Store>) -> Self {
        let drivers = Vec::new();
        Self { store, drivers }
    }

    /// A topic that stays keeps its machine, which so sends nothing twice.
    pub fn configure(&mut self, publisher: Option<&Arc<Publisher>>) {
        (self.drivers.iter_mut()).for_each(|driver| driver.machine.configure(None));
        let Some(publisher) = publisher else {
            return;
        };
        for topic in DeadTopic::all_of(publisher) {
            let settings = Arc::new(publisher.for_dead_letters(topic.connector.clone()));
            let known =
                (self.drivers.iter()).position(|it| it.feed.topic.saved_as == topic.saved_as);
            let at = known.unwrap_or_else(|| {
                let (feed, progress) = DeadFeed::new(&self.store, topic.clone());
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
    }

    pub fn are_at_rest(&self) -> bool {
        self.drivers.iter().all(|it| it.machine.is_at_rest())
    }

    pub fn waits(&mut self) -> impl Iterator<Item = BoxFuture<'_, ()>> {
        self.drivers.iter_mut().map(|driver| driver.wait().boxed())
    }
}
