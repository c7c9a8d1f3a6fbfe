//! Which queue serves which publisher, and which topics select it.
//!
//! A start, a reload and `check` all decide by [`Layout::plan`], which does no I/O. What it
//! refuses stops a reload and `check`. A start goes on, and the layout then has an orphan accept
//! the points that would otherwise be turned away.

mod contents;
mod roster;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::Path;

use sdp_formats::advice;
use sdp_formats::text::printable;
use sdp_storage::Disk;

pub use self::contents::Contents;
use self::roster::unique;
pub(crate) use self::roster::{Entry, Roster, Standing};
use crate::settings::PublisherSettings;
use crate::topics::{self, Candidate, InputTopics};

/// The orphan for points without a topic. That of a topic has the topic added.
const UNROUTED: &str = "unrouted";
const MAX_TOPIC_IN_NAME: usize = 100;

#[derive(Default)]
pub struct Layout {
    /// Those of the publishers, in their order, and then the orphans.
    pub queues: Vec<Place>,
    /// Why `check` and a reload refuse these publishers, each with what to do.
    pub refusals: Vec<String>,
}

/// One queue in a layout.
pub struct Place {
    pub(crate) entry: Entry,
    pub contents: Contents,
    /// The topics that senders used to reach it.
    pub(crate) used: Vec<String>,
    pub topics: InputTopics,
    pub(crate) takes_points_without_topic: bool,
    /// For an orphan that accepts points: the index of the publisher whose settings store them.
    pub(crate) stores_like: Option<usize>,
}

impl Place {
    pub(crate) fn new(entry: Entry, contents: Contents, used: Vec<String>) -> Self {
        Self {
            entry,
            contents,
            used,
            topics: InputTopics::default(),
            takes_points_without_topic: false,
            stores_like: None,
        }
    }

    pub fn name(&self) -> &str {
        &self.entry.name
    }

    /// Its name under `queues/`.
    pub fn folder(&self) -> &str {
        &self.entry.folder
    }

    /// Its publisher's name and topics, as the last layout that had that publisher left them.
    fn last_topics(&self) -> impl Iterator<Item = &String> {
        self.entry.topics.iter().flatten().chain([&self.entry.name])
    }

    /// For an orphan: whether its publisher went as another came, now or before.
    fn may_be_renamed(&self, has_newcomer: bool) -> bool {
        match self.entry.standing {
            Standing::Configured => has_newcomer,
            Standing::Stranded => true,
            Standing::Removed => false,
        }
    }

    pub(crate) fn candidate<'a>(&'a self, settings: &'a PublisherSettings) -> Candidate<'a> {
        Candidate {
            settings,
            used: &self.used,
            former_names: &self.entry.former_names,
        }
    }
}

impl Layout {
    /// As a service that started in `queue_dir` now would have it. `folders` are those under
    /// `queues/`, and `contents` is asked with a queue's name and its folder's.
    pub fn read(
        disk: &dyn Disk,
        queue_dir: &Path,
        folders: &[String],
        publishers: &[&PublisherSettings],
        contents: impl Fn(&str, &str) -> Contents,
    ) -> Self {
        let place = |entry: Entry| {
            let used = topics::load(disk, queue_dir, &entry.folder)
                .map(|used| used.or(entry.topics.clone()).unwrap_or_default());
            let contents = contents(&entry.name, &entry.folder);
            let mut place = Place::new(entry, contents, used.clone().unwrap_or_default());
            place.topics.warnings.extend(used.err());
            place
        };
        let entries = Roster::complete(Roster::read(disk, queue_dir, folders).as_ref(), folders);
        Self::plan(entries.into_iter().map(place).collect(), publishers)
    }

    /// `known` are the queues as they stood under the settings before these.
    pub(crate) fn plan(known: Vec<Place>, publishers: &[&PublisherSettings]) -> Self {
        let is_configured = |it: &Place| it.entry.standing == Standing::Configured;
        let configured = known.iter().filter(|it| is_configured(it));
        let served_before = configured.flat_map(Place::last_topics).cloned().collect();
        let mut layout = Self {
            queues: known,
            refusals: Vec::new(),
        };
        publishers.iter().for_each(|it| layout.take_over(it));
        let are_new = Vec::from_iter(publishers.iter().map(|publisher| {
            let at = layout.position(&publisher.name);
            at.is_none_or(|at| !is_configured(&layout.queues[at]))
        }));
        let newcomer = are_new.iter().position(|&is_new| is_new);
        for (at, publisher) in publishers.iter().enumerate() {
            let from = layout.position_or_add(&publisher.name);
            layout.queues[at..=from].rotate_right(1);
            layout.queues[at].entry.standing = Standing::Configured;
        }
        layout.select_publishers(publishers, &are_new);
        for orphan in publishers.len()..layout.queues.len() {
            layout.settle_orphan(orphan, newcomer, publishers, &served_before);
        }
        layout.hold_unrouted(publishers);
        layout
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.queues.iter().position(|it| it.name() == name)
    }

    fn position_or_add(&mut self, name: &str) -> usize {
        self.position(name).unwrap_or_else(|| {
            let entry = Entry::new(name, self.queues.iter().map(|it| &it.entry));
            (self.queues).push(Place::new(entry, Contents::default(), Vec::new()));
            self.queues.len() - 1
        })
    }

    /// Gives the publisher the queue that its `renamed-from` names, if that is still to be done.
    fn take_over(&mut self, publisher: &PublisherSettings) {
        let Some(old) = (publisher.renamed_from.as_ref()).and_then(|it| self.position(it)) else {
            return;
        };
        let (name, old_name) = (&publisher.name, self.queues[old].entry.name.clone());
        // The publisher has a queue already if it was started before `renamed-from` was set.
        let mut inherited = Vec::new();
        if let Some(own) = self.position(name) {
            let (own_queue, old_queue) = (&self.queues[own], &self.queues[old]);
            let is_done = own_queue.entry.former_names.contains(&old_name)
                || old_queue.contents.is_empty() && old_queue.entry.standing == Standing::Removed;
            if is_done {
                return;
            }
            if !own_queue.contents.is_empty() {
                return self.refusals.push(format!(
                    "`{name}` cannot take over the queue of `{old_name}`, because its own queue \
                     has {}; remove `renamed-from`, and run {}",
                    own_queue.contents.phrases().join(", "),
                    advice::admin("move", &[&old_name, name])
                ));
            }
            let spare_name = unique(name, |it| self.position(it).is_some());
            let own_queue = &mut self.queues[own];
            (own_queue.entry.name, own_queue.entry.standing) = (spare_name, Standing::Removed);
            inherited.clone_from(&own_queue.used);
        }
        let queue = &mut self.queues[old];
        // Of a queue that is known only by its folder, nobody noted whether senders used its name.
        inherited.extend(queue.entry.topics.is_none().then(|| old_name.clone()));
        topics::remember(&mut queue.used, &inherited);
        queue.entry.former_names.push(old_name);
        (queue.entry.name, queue.entry.standing) = (name.clone(), Standing::Configured);
    }

    fn select_publishers(&mut self, publishers: &[&PublisherSettings], are_new: &[bool]) {
        let places = self.queues.iter().zip(publishers);
        let all: Vec<_> = places.map(|(place, it)| place.candidate(it)).collect();
        let mut resolved: Vec<_> = all.iter().map(|it| it.resolve(&all)).collect();
        for (at, publisher) in publishers.iter().enumerate() {
            if publisher.shares_no_topic && publisher.input_topics.is_none() && !are_new[at] {
                self.guard_orphans_feeds(&self.queues[at], &mut resolved[at], are_new);
            }
        }
        for ((place, publisher), mut topics) in self.queues.iter_mut().zip(publishers).zip(resolved)
        {
            topics.warnings.append(&mut place.topics.warnings);
            place.entry.topics = Some(topics.topics.clone());
            place.takes_points_without_topic = !publisher.shares_no_topic;
            place.topics = topics;
        }
    }

    /// A filtered publisher gains its topic once no other has it, yet SDP may still send another's
    /// feed there. So a rename does not free the topic, and a removal does so with a warning.
    fn guard_orphans_feeds(&self, filtered: &Place, topics: &mut InputTopics, are_new: &[bool]) {
        let orphans = self.queues.iter().skip(are_new.len());
        for orphan in orphans.filter(|it| it.entry.standing != Standing::Removed) {
            for topic in &orphan.used {
                if !topics.topics.contains(topic) || filtered.last_topics().any(|it| it == topic) {
                    continue;
                }
                if orphan.may_be_renamed(are_new.contains(&true)) {
                    topics.topics.retain(|it| it != topic);
                    topics.remembered.retain(|it| it != topic);
                    topics.withheld.push(topic.clone());
                } else {
                    topics.warnings.push(format!(
                        "senders used the topic `{}` to reach `{}`, but its points now go to `{}`, \
                         which has `filters` or `isLive: false`; check that SDP sends no other \
                         feed to that topic",
                        printable(topic),
                        printable(orphan.name()),
                        filtered.name()
                    ));
                }
            }
        }
    }

    /// Whether a topic selects one of the first `publishers` queues.
    fn selects(&self, topic: &String, publishers: usize) -> bool {
        let mut queues = self.queues.iter().take(publishers);
        queues.any(|it| it.entry.name == *topic || it.topics.topics.contains(topic))
    }

    /// `newcomer` is the index of a publisher that has just come, and not by a rename.
    /// `served_before` are the topics that selected a publisher until now.
    fn settle_orphan(
        &mut self,
        orphan: usize,
        newcomer: Option<usize>,
        publishers: &[&PublisherSettings],
        served_before: &BTreeSet<String>,
    ) {
        let place = &self.queues[orphan];
        let (entry, used) = (&place.entry, &place.used);
        let is_unserved = |topic: &&String| !self.selects(topic, publishers.len());
        let cut_off: Vec<String> = used.iter().filter(is_unserved).cloned().collect();
        let mut at_stake = place.contents.phrases();
        at_stake
            .extend((cut_off.iter()).map(|it| format!("senders on the topic `{}`", printable(it))));
        let (name, standing) = (printable(&entry.name), entry.standing);
        // It fills for as long as it has senders, so it cannot be emptied before they go over.
        let is_relieved = standing == Standing::Stranded
            && cut_off.is_empty()
            && used.iter().any(|it| !served_before.contains(it));
        let is_stranded =
            !at_stake.is_empty() && !is_relieved && place.may_be_renamed(newcomer.is_some());
        let mut accepted = cut_off.clone();
        topics::remember(
            &mut accepted,
            &Vec::from_iter(place.last_topics().filter(is_unserved).cloned()),
        );

        let place = &mut self.queues[orphan];
        if !is_stranded {
            place.entry.standing = Standing::Removed;
            let withdrawn = cut_off.iter().filter(|_| standing == Standing::Configured);
            return place.topics.warnings.extend(withdrawn.map(|topic| {
                format!(
                    "senders used the topic `{}` to reach `{name}`, and are refused from now on; \
                     to keep accepting their points, list the topic in another publisher's \
                     `input-topics`",
                    printable(topic)
                )
            }));
        }
        (place.entry.standing, place.stores_like) =
            (Standing::Stranded, Some(newcomer.unwrap_or(0)));
        (place.topics.topics, place.topics.remembered) = (accepted, cut_off);
        // A takeover that failed has been refused already, with the advice that fits.
        if (publishers.iter()).any(|it| it.renamed_from.as_ref() == Some(&place.entry.name)) {
            return;
        }
        self.refusals.push(format!(
            "the publisher `{name}` was removed and another was added, but the old queue has {}. \
             For a rename, set {} on the new publisher. Otherwise keep both: add the new one \
             first, and remove the old one later. If the service already runs without the old \
             publisher, you can also move its points with {}, or delete them with {}",
            at_stake.join(", "),
            advice::setting("renamed-from", &place.entry.name),
            advice::admin("move", &[&place.entry.name, "TO"]),
            advice::admin("purge", &[&place.entry.name])
        ));
    }

    /// Adds an orphan for each topic that is withheld from all who have it, and one for points
    /// without a topic if no publisher takes those. SDP would drop what we refused.
    fn hold_unrouted(&mut self, publishers: &[&PublisherSettings]) {
        let withheld = self.queues.iter().flat_map(|it| &it.topics.withheld);
        let unrouted = withheld.filter(|topic| !self.selects(topic, self.queues.len()));
        for topic in BTreeSet::from_iter(unrouted.cloned()) {
            let has_it = |at: &usize| self.queues[*at].topics.withheld.contains(&topic);
            let claimants: Vec<usize> = (0..publishers.len()).filter(has_it).collect();
            let names = claimants
                .iter()
                .map(|&at| format!("`{}`", publishers[at].name));
            self.refusals.push(format!(
                "the topic `{}` selects no publisher. A publisher with `filters` or `isLive: \
                 false` cannot share a topic, which rules out {}. In SDP, give each feed a topic \
                 of its own, and list that topic in the publisher's `input-topics` here",
                printable(&topic),
                names.collect::<Vec<_>>().join(" and ")
            ));
            let holder = self.add_holder(&holder_name(&topic), publishers);
            holder.stores_like = claimants.first().copied();
            holder.topics.topics.push(topic);
        }
        if publishers.iter().all(|it| it.shares_no_topic) && !publishers.is_empty() {
            let holder = self.add_holder(UNROUTED, publishers);
            (holder.stores_like, holder.takes_points_without_topic) = (Some(0), true);
        }
    }

    fn add_holder(&mut self, name: &str, publishers: &[&PublisherSettings]) -> &mut Place {
        let name = unique(name, |name| publishers.iter().any(|it| it.name == name));
        let at = self.position_or_add(&name);
        &mut self.queues[at]
    }

    pub(crate) fn roster(&self) -> Roster {
        Roster {
            queues: self.queues.iter().map(|it| it.entry.clone()).collect(),
        }
    }

    /// What the operator should know of the topics. `has_a_source` is asked with a publisher's name.
    pub fn warnings(&self, has_a_source: impl Fn(&str) -> bool) -> Vec<String> {
        let served = self
            .queues
            .iter()
            .filter(|it| it.entry.standing != Standing::Removed);
        let in_use = served.flat_map(|it| it.used.iter().cloned()).collect();
        let of = |place: &Place| {
            let listens =
                place.entry.standing == Standing::Configured && !has_a_source(place.name());
            let unfed = listens.then(|| place.topics.why_unfed(place.name(), &in_use));
            place
                .topics
                .warnings
                .clone()
                .into_iter()
                .chain(unfed.flatten())
        };
        self.queues.iter().flat_map(of).collect()
    }
}

/// A name that is safe for a folder, and that no other topic has.
fn holder_name(topic: &str) -> String {
    let is_plain = |it: &char| it.is_ascii_alphanumeric() || matches!(it, '.' | '_' | '-');
    let plain: String = topic
        .chars()
        .filter(is_plain)
        .take(MAX_TOPIC_IN_NAME)
        .collect();
    match plain == topic {
        true => format!("{UNROUTED}-{plain}"),
        false => format!(
            "{UNROUTED}-{plain}-{:08x}",
            crc32fast::hash(topic.as_bytes())
        ),
    }
}
