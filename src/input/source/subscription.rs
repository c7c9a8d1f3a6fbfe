//! The topics that a member reads, as they come and go.
//!
//! The client is given their names. With the pattern itself it would read our own topics too.

use std::collections::BTreeSet;

use rdkafka::consumer::Consumer as _;
use sdp_kafka_client::consumer::Consumer;
use sdp_kafka_client::partition::Partition;

use super::catalog::{Catalog, Identities, Listing};
use super::ending::End;
use super::groups::Groups;
use super::history::History;
use crate::config::SourceConfig;

pub(super) struct Subscription<'a> {
    config: &'a SourceConfig,
    groups: &'a Groups,
    history: &'a mut History,
    catalog: Catalog<'a>,
    /// For all of a pattern's topics together.
    max_partitions: usize,
    /// As of the last update.
    topics: Identities,
    /// Why a topic is left out.
    pub trouble: Option<String>,
}

impl<'a> Subscription<'a> {
    /// It has no topics until its first update.
    pub fn new(
        config: &'a SourceConfig,
        groups: &'a Groups,
        history: &'a mut History,
        catalog: Catalog<'a>,
        max_partitions: usize,
    ) -> Self {
        Self {
            config,
            groups,
            history,
            catalog,
            max_partitions,
            topics: Identities::new(),
            trouble: None,
        }
    }

    /// For questions, which on it wait behind no fetch.
    pub fn client(&self) -> &Consumer {
        &self.catalog.client
    }

    pub fn cluster(&self) -> &str {
        &self.catalog.cluster
    }

    pub fn topic_count(&self) -> usize {
        self.topics.len()
    }

    pub fn has(&self, topic: &str) -> bool {
        self.topics.contains_key(topic)
    }

    /// A question about any other partition would fail for those that it is asked with.
    pub fn has_a_leader(&self, partition: &Partition) -> bool {
        (self.topics.get(&partition.topic))
            .is_some_and(|it| !it.leaderless.contains(&partition.number))
    }

    /// An error means that the brokers do not answer.
    pub fn survey(&mut self) -> Result<(Listing, Identities), String> {
        let listing = self.catalog.list()?;
        let identities = self.catalog.identify(&listing.readable)?;
        Ok((listing, identities))
    }

    /// Subscribes to the topics that there are now, and that may be read.
    pub fn update(
        &mut self,
        (listing, mut topics): (Listing, Identities),
        consumer: &Consumer,
    ) -> Result<(), End> {
        self.history.note(&topics, self.config)?;
        self.history.forget_if_many_are_deleted(&topics)?;
        (self.groups).enter(self.config, &self.catalog.cluster, &listing.readable);
        self.trouble.clone_from(&listing.trouble);
        topics.retain(|topic, _| {
            let refusal = self.groups.refuse_rival(self.config, topic);
            refusal.map_err(|cause| self.trouble = Some(cause)).is_ok()
        });
        if self.config.pattern.is_some() {
            self.leave_out_excess(&listing, &mut topics);
        }
        if topics.is_empty() {
            let vanished = || {
                format!(
                    "the brokers return no metadata for the topic {}",
                    self.config.topic
                )
            };
            return Err(End::Failed(self.trouble.take().unwrap_or_else(vanished)));
        }
        if !topics.keys().eq(self.topics.keys()) {
            let names = Vec::from_iter(topics.keys().map(String::as_str));
            consumer
                .subscribe(&names)
                .map_err(|error| error.to_string())?;
        }
        self.topics = topics;
        Ok(())
    }

    /// The topics that are being read come first, so that a new one displaces none.
    fn leave_out_excess(&mut self, listing: &Listing, topics: &mut Identities) {
        let mut names = Vec::from_iter(topics.keys().cloned());
        names.sort_by_key(|topic| !self.topics.contains_key(topic));
        let mut room = self.max_partitions;
        for topic in names {
            match room.checked_sub(listing.matching.get(&topic).map_or(0, Vec::len)) {
                Some(left) => room = left,
                None => {
                    topics.remove(&topic);
                    self.trouble = Some(format!(
                        "the topic {topic} is left out, because the source has memory for only {} \
                         partitions; raise max-memory, or narrow the pattern",
                        self.max_partitions
                    ));
                }
            }
        }
    }

    /// Ends the membership if one of them is no longer the topic that it was.
    pub fn identify<'t>(
        &mut self,
        topics: impl IntoIterator<Item = &'t String>,
    ) -> Result<Identities, End> {
        let found = self.catalog.identify(topics)?;
        self.history.note(&found, self.config)?;
        Ok(found)
    }

    /// Succeeds if all that was fetched of these topics by now may be stored.
    pub fn confirm(&mut self, topics: &BTreeSet<String>) -> Result<(), End> {
        if (topics.iter()).any(|it| self.groups.refuse_rival(self.config, it).is_err()) {
            return Err(End::Rejoin);
        }
        let with_ids = Vec::from_iter(topics.iter().filter(|it| self.history.has_an_id(it)));
        match self.identify(with_ids.iter().copied())?.len() == with_ids.len() {
            true => Ok(()),
            false => Err(End::Rejoin),
        }
    }
}
