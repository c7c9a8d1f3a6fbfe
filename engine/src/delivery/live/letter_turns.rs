//! Sources that have a dead-letter topic for each topic that they read.
//!
//! There may be hundreds of those, and each needs a client. So only a few have a driver at once, and
//! those that have letters take turns. One that fails keeps the others waiting for its turn at most.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sdp_storage::Position;

use crate::dead::Letter;
use crate::delivery::driver::Driver;
use crate::delivery::feed::{DeadFeed, DeadTopic};
use crate::settings::{Publisher, SourceSettings};
use crate::store::Store;
use crate::walk::Walk;

const MAX_DRIVERS: usize = 4;
const TURN: Duration = Duration::from_secs(5);
const READ_RETRY: Duration = Duration::from_secs(1);

/// A topic that has letters to get.
struct Uncopied {
    topic: DeadTopic,
    /// From the first that it may lack to the last.
    letters: RangeInclusive<Position>,
    turn_ends_at: Option<Instant>,
}

pub(super) struct LetterTurns {
    store: Arc<Store>,
    publisher: Arc<Publisher>,
    looked_to: Position,
    /// The end of the letters when it last found no more.
    known_end: Option<Position>,
    retry_at: Option<Instant>,
    /// In the order of their turns.
    uncopied: VecDeque<Uncopied>,
    /// When the first turn ends that another topic waits for.
    next_turn_at: Option<Instant>,
}

impl LetterTurns {
    /// `None` if no source needs turns.
    pub fn new(store: &Arc<Store>, publisher: &Arc<Publisher>) -> Option<Self> {
        let mut sources = publisher.screen.sources.iter();
        (sources.any(SourceSettings::has_many_letter_topics)).then(|| Self {
            store: store.clone(),
            publisher: publisher.clone(),
            looked_to: Position::default(),
            known_end: None,
            retry_at: None,
            uncopied: VecDeque::new(),
            next_turn_at: None,
        })
    }

    /// Ends the turns that are over, and adds drivers for those that begin.
    pub fn act(&mut self, drivers: &mut Vec<Driver<DeadFeed>>) {
        let now = self.store.host.now();
        self.retry_at.take_if(|at| *at <= now);
        if self.retry_at.is_none() && self.look().is_err() {
            self.retry_at = Some(now + READ_RETRY);
        }
        let takes_turns = |driver: &Driver<DeadFeed>| driver.feed.topic.takes_turns();
        for driver in drivers.iter().filter(|it| takes_turns(it)) {
            let copied_to = driver.feed.copied_to();
            (self.uncopied).retain(|it| !it.is_of(driver) || *it.letters.end() >= copied_to);
        }
        while drivers.iter().filter(|it| takes_turns(it)).count() < MAX_DRIVERS
            && let Some(next) = self.uncopied.iter_mut().find(|it| it.waits(drivers))
        {
            let (feed, progress) =
                DeadFeed::new(&self.store, next.topic.clone(), *next.letters.start());
            let mut driver = Driver::new(feed, progress, &self.store.host);
            let settings = (self.publisher).for_dead_letters(next.topic.connector.clone());
            driver.machine.configure(Some(Arc::new(settings)));
            drivers.push(driver);
            next.turn_ends_at = None;
        }
        self.next_turn_at = None;
        if self.uncopied.iter().any(|it| it.waits(drivers)) {
            let running = drivers.iter_mut().filter(|it| takes_turns(it));
            for driver in running.filter(|it| it.machine.publisher().is_some()) {
                self.end_turn_if_over(driver, now);
            }
        }
    }

    fn end_turn_if_over(&mut self, driver: &mut Driver<DeadFeed>, now: Instant) {
        if let Some(at) = self.uncopied.iter().position(|it| it.is_of(driver)) {
            let ends_at = *self.uncopied[at].turn_ends_at.get_or_insert(now + TURN);
            if now < ends_at {
                self.next_turn_at = Some(self.next_turn_at.map_or(ends_at, |it| it.min(ends_at)));
                return;
            }
            let unfinished = self.uncopied.remove(at);
            self.uncopied.extend(unfinished);
        }
        if !std::mem::replace(&mut driver.feed.is_retiring, true) {
            driver.machine.configure(None);
            driver.wake();
        }
    }

    /// Looks at one more block of letters.
    fn look(&mut self) -> sdp_storage::Result<()> {
        let (dead, sources) = (&self.store.dead, &self.publisher.screen.sources);
        let end = dead.log.end();
        if self.known_end == Some(end) {
            return Ok(());
        }
        let mut walk = Walk::unreleased_from(&dead.log, self.looked_to);
        let Some(letters) = walk.step_points()? else {
            self.known_end = Some(end);
            return Ok(());
        };
        let mut found = BTreeMap::new();
        // A driver that meets the damage reports it.
        for letter in letters.unwrap_or_default() {
            let copying = SourceSettings::copying(sources, Letter::parse(letter.record).record);
            if let Some((at, read)) = copying.filter(|it| sources[it.0].has_many_letter_topics()) {
                let first_and_last = found.entry((at, read.topic));
                first_and_last.or_insert([letter.position; 2])[1] = letter.position;
            }
        }
        for ((at, read_topic), [first, last]) in found {
            let saved_as = sources[at].copies_saved_as(read_topic);
            if let Some(known) = (self.uncopied.iter_mut()).find(|it| it.topic.saved_as == saved_as)
            {
                known.letters = *known.letters.start()..=last;
            } else if dead.copied(&saved_as).cursor.floor() <= last {
                let topic = DeadTopic::of_one_topic(&self.publisher, at, read_topic);
                self.uncopied.extend(topic.map(|topic| Uncopied {
                    topic,
                    letters: first..=last,
                    turn_ends_at: None,
                }));
            }
        }
        self.looked_to = walk.position();
        Ok(())
    }

    /// Completes when [`Self::act`] may have more to do. Nothing is lost if it is cancelled.
    pub fn wait(&self) -> impl Future<Output = ()> + Send + use<> {
        let (store, known_end) = (self.store.clone(), self.known_end);
        let wake_at = self.retry_at.into_iter().chain(self.next_turn_at).min();
        let may_look = self.retry_at.is_none();
        async move {
            let added = store.dead.added.notified();
            if may_look && known_end != Some(store.dead.log.end()) {
                return;
            }
            match wake_at {
                Some(at) => _ = store.host.timeout(at - store.host.now(), added).await,
                None => added.await,
            }
        }
    }
}

impl Uncopied {
    fn is_of(&self, driver: &Driver<DeadFeed>) -> bool {
        self.topic.saved_as == driver.feed.topic.saved_as
    }

    /// A driver that is retiring must be gone first, so that nothing is sent twice.
    fn waits(&self, drivers: &[Driver<DeadFeed>]) -> bool {
        !drivers.iter().any(|driver| self.is_of(driver))
    }
}
