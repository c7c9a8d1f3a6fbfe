//! Putting a layout into force: opening its queues, naming them, and routing senders to them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use sdp_formats::text::printable;
use sdp_storage::Manifest;
use tracing::{info, warn};

use super::Engine;
use super::rosters::Rosters;
use super::routing::Routing;
use crate::append::Appending;
use crate::delivery::{Command, Delivery, Hold};
use crate::layout::{Contents, Layout, Place, Roster, Standing};
use crate::queue::Queue;
use crate::replay_order::Order;
use crate::replay_state::Replay;
use crate::settings::{Publisher, PublisherSettings, WhenFull};
use crate::store::{SavedState, Store};
use crate::topics;
use crate::transfer::{Observer, WrongUsage};

impl Engine {
    /// Plans a layout for these publishers and opens its queues, but changes nothing else.
    /// With `is_reload`, a layout that has refusals is an error.
    pub(super) fn prepare(
        &self,
        rosters: &Rosters,
        publishers: &[&PublisherSettings],
        is_reload: bool,
    ) -> anyhow::Result<Layout> {
        let (mut folders, mut unopened) =
            (self.host.folders(&self.dir.join("queues")), BTreeMap::new());
        folders.extend(self.queues.read().iter().map(|it| it.folder().to_owned()));
        if rosters.roster.is_none() {
            // A publisher that has had no point has no folder, and must not pass for a new one.
            let names = publishers.iter().map(|it| it.name.clone());
            folders.extend(names.filter(|name| SavedState::has_run(&*self.host, name)));
        }
        let mut known = Vec::new();
        for entry in Roster::complete(rosters.roster.as_ref(), &folders) {
            let exists = folders.contains(&entry.folder);
            let contents = match exists.then(|| self.open_queue(&entry.name, &entry.folder)) {
                Some(Ok(queue)) => queue.contents(),
                Some(Err(error)) => {
                    unopened.insert(entry.folder.clone(), error);
                    Contents::default()
                }
                None => Contents::default(),
            };
            let last_selecting = entry.topics.as_deref().unwrap_or_default();
            self.topics
                .set_last_selecting(&entry.folder, last_selecting);
            let (used, trouble) = self.topics.used(&entry.folder);
            let mut place = Place::new(entry, contents, used);
            place.topics.warnings.extend(trouble);
            known.push(place);
        }
        let layout = Layout::plan(known, publishers);
        ensure!(
            !is_reload || layout.refusals.is_empty(),
            WrongUsage(layout.refusals.join(". Also, "))
        );
        for (at, place) in layout.queues.iter().enumerate() {
            let is_needed = at < publishers.len();
            let opened = match unopened.remove(place.folder()) {
                Some(error) => Err(error),
                None if is_needed || place.stores_like.is_some() => {
                    self.open_queue(place.name(), place.folder()).map(drop)
                }
                None => Ok(()),
            };
            match opened {
                Err(error) if is_needed => return Err(error),
                Err(error) => _ = unopened.insert(place.folder().to_owned(), error),
                Ok(()) => {}
            }
        }
        let describe = |error| {
            printable(&format!(
                "cannot open an orphaned queue (one that has no publisher), so it is left \
                 untouched: {error:#}"
            ))
        };
        *self.unopened.lock() = unopened.into_values().map(describe).collect();
        Ok(layout)
    }

    /// Writes the layout's roster, unless the disk has it.
    pub(super) fn save_roster(&self, rosters: &mut Rosters, layout: &Layout) -> anyhow::Result<()> {
        let roster = layout.roster();
        if rosters.saved.as_ref() != Some(&roster) {
            roster.write(&*self.host.disk(), &self.dir)?;
            rosters.saved = Some(roster);
        }
        Ok(())
    }

    /// Whether the layout gives an open queue another name.
    pub(super) fn renames(&self, layout: &Layout) -> bool {
        let is_renamed = |place: &Place| {
            self.queue_in(place.folder())
                .is_some_and(|it| it.name() != place.name())
        };
        layout.queues.iter().any(is_renamed)
    }

    /// Names the queues and orders them as the layout does, and has each remember its topics.
    pub(super) fn adopt(
        &self,
        rosters: &mut Rosters,
        layout: &Layout,
        publishers: &[&PublisherSettings],
        may_write: bool,
    ) {
        rosters.roster = Some(layout.roster());
        let position = |queue: &Arc<Queue>| {
            layout
                .queues
                .iter()
                .position(|it| it.folder() == queue.folder())
        };
        self.queues
            .write()
            .sort_by_key(|it| position(it).unwrap_or(usize::MAX));
        for place in &layout.queues {
            if let Some(queue) = self
                .queue_in(place.folder())
                .filter(|it| it.name() != place.name())
            {
                if self.delivers() && place.entry.standing == Standing::Configured {
                    info!(
                        "the queue of {} now belongs to {}",
                        printable(queue.name()),
                        place.name()
                    );
                }
                queue.store.name.set(place.name());
            }
        }
        for (place, publisher) in layout.queues.iter().zip(publishers) {
            self.topics
                .set_current(place.folder(), publisher.topic.as_ref());
            if may_write {
                self.topics.amend(place.folder(), |used| {
                    topics::remember(used, &place.used);
                    used.retain(|topic| place.candidate(publisher).may_remember(topic));
                });
            }
        }
    }

    /// Routes senders by the layout, whose publishers' queues are configured.
    pub(super) fn route_by(&self, layout: Layout, fed_by_sources: Vec<String>) {
        let publishers = self.publishers();
        let inlet = |place: &Place| {
            let queue = self.queue_in(place.folder())?;
            let like = || {
                let (_, like) = publishers.get(place.stores_like?)?;
                Some(holding(like, place.name()))
            };
            queue
                .publisher()
                .or_else(like)
                .map(|publisher| (queue, publisher))
        };
        let inlets = layout.queues.iter().map(inlet).collect();
        *self.routing.write() = Arc::new(Routing {
            layout,
            inlets,
            fed_by_sources,
            stored_before: publishers
                .iter()
                .map(|(queue, _)| (queue.folder().to_owned(), queue.metrics().offered_points()))
                .collect(),
        });
    }

    /// Plans again for the publishers in force, after a command has changed what an orphan holds.
    /// The orphan `settled` is no longer stranded, whatever it has.
    pub fn review_orphans(&self, settled: Option<&Queue>) -> anyhow::Result<()> {
        let rosters = &mut *self.rosters.lock();
        let entries = rosters.roster.iter_mut().flat_map(|it| &mut it.queues);
        for entry in entries.filter(|it| settled.is_some_and(|queue| queue.folder() == it.folder)) {
            if entry.standing == Standing::Stranded {
                entry.standing = Standing::Removed;
            }
        }
        let publishers = self.publishers();
        let publishers: Vec<_> = publishers.iter().map(|(_, it)| &it.settings).collect();
        let layout = self.prepare(rosters, &publishers, false)?;
        let saved = self.save_roster(rosters, &layout);
        self.adopt(rosters, &layout, &publishers, true);
        self.route_by(layout, self.routing().fed_by_sources.clone());
        if let Err(error) = saved {
            warn!("{error:#}; the next start or reload tries again");
        }
        Ok(())
    }

    /// Has `to` serve the senders that only the stranded orphan `from` was serving.
    pub(super) fn hand_over_topics(
        &self,
        from: &Queue,
        to: &Queue,
        observer: &mut dyn Observer,
    ) -> anyhow::Result<()> {
        self.review_orphans(None)?;
        let routing = self.routing();
        let topics = routing
            .place_of(from)
            .map_or(&[][..], |it| &it.topics.remembered);
        let publisher = to
            .publisher()
            .ok_or_else(|| anyhow!("{} has just been removed from the configuration", to.name()))?;
        if !topics.is_empty() && publisher.settings.input_topics.is_some() {
            return Ok(observer.warning(&format!(
                "{} still accepts points sent to {}; add that to the input-topics of {}, reload, \
                 and run the move again",
                printable(from.name()),
                printable(&topics.join(", ")),
                to.name()
            ))?);
        }
        self.topics
            .amend(to.folder(), |used| topics::remember(used, topics));
        self.review_orphans(Some(from))
    }

    pub(super) fn queue_in(&self, folder: &str) -> Option<Arc<Queue>> {
        self.queues
            .read()
            .iter()
            .find(|it| it.folder() == folder)
            .cloned()
    }

    /// Opens the queue in `folder`, unless it is open.
    fn open_queue(&self, name: &str, folder: &str) -> anyhow::Result<Arc<Queue>> {
        if let Some(queue) = self.queue_in(folder) {
            return Ok(queue);
        }
        let (store, progress) = Store::open(
            name,
            folder,
            &self.dir.join("queues").join(folder),
            &self.host,
            &self.shared,
        )?;
        let (is_paused, store) = (store.log.is_paused(), Arc::new(store));
        if self.delivers() {
            store.log.mark_ends();
        }
        let replay = Order::read(&store, &progress, self.delivers())
            .map(|order| Replay::of(&store.saved, order));
        store.retention.set_replaying(replay.is_some());
        let (delivery, delivering) = Delivery::new(store.clone(), progress);
        delivery.tell(Command::Hold(Hold::Stopped, !self.delivers()));
        // A look at a backup must not delete a file that its manifest lists.
        let tidies = self.delivers() || !Manifest::is_in(&*self.host.disk(), &self.dir);
        let (appending, appender) = Appending::new(
            store.clone(),
            delivery.clone(),
            self.writers.clone(),
            tidies,
        );
        self.spawn("append", appender)?;
        self.spawn("deliver", delivering)?;
        let queue = Arc::new(Queue::new(store, appending, delivery, is_paused));
        *queue.replay.lock() = replay;
        self.queues.write().push(queue.clone());
        Ok(queue)
    }
}

/// The settings by which an orphan stores points: those of `like`, but nothing is ever dropped,
/// filtered or decoded.
fn holding(like: &Publisher, name: &str) -> Arc<Publisher> {
    let mut publisher = like.undecided();
    name.clone_into(&mut publisher.settings.name);
    publisher.settings.queue.when_full = WhenFull::Block;
    publisher.settings.queue.retain = Duration::ZERO;
    Arc::new(publisher)
}
