//! What a source's cluster says of its topics: which there are, and which of them is which. A topic
//! that is deleted and made again is another, whose offsets start anew.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use sdp_formats::provenance::TopicId;
use sdp_kafka_client::consumer::{self, Consumer};
use sdp_kafka_client::describe::describe_all;
use sdp_kafka_client::errors::{is_missing_topic, topic_failure};
use sdp_kafka_client::settings::have_a_broker_in_common;

use crate::config::{Namesake, SourceConfig};

/// Reading waits for it, and a client that was asked before has had time to connect.
const SECOND_ASKING: Duration = Duration::from_millis(200);

/// The topics that a source would read now. It is an error if it may not read one, or there is none.
pub fn readable_topics(config: &SourceConfig, patience: Duration) -> Result<Vec<String>, String> {
    let listing = Catalog::new(config, patience)?.list()?;
    let topics = Vec::from_iter(listing.readable);
    listing.trouble.map_or(Ok(topics), Err)
}

#[derive(Default)]
pub(super) struct Listing {
    /// With their partitions, and whether or not they may be read.
    pub matching: BTreeMap<String, Vec<i32>>,
    pub readable: BTreeSet<String>,
    /// Why a topic may not be read, or that there is none. It is set if none is readable.
    pub trouble: Option<String>,
}

pub(super) struct Identity {
    pub id: TopicId,
    pub leaderless: Vec<i32>,
}

/// By their topics' names.
pub(super) type Identities = BTreeMap<String, Identity>;

/// The cluster that a namesake is on.
enum Peer {
    Unanswered(Consumer),
    IsOurs(bool),
}

pub(super) struct Catalog<'a> {
    config: &'a SourceConfig,
    patience: Duration,
    /// Of its own, as on the reading one a question waits behind each fetch.
    pub client: Consumer,
    /// It is known after the first listing, and stays empty if the brokers do not say.
    pub cluster: String,
    /// By the namesakes' indexes.
    peers: BTreeMap<usize, Peer>,
}

impl<'a> Catalog<'a> {
    pub fn new(config: &'a SourceConfig, patience: Duration) -> Result<Self, String> {
        Ok(Self {
            config,
            patience,
            client: consumer::create(&config.consumer, &[])?,
            cluster: String::new(),
            peers: BTreeMap::new(),
        })
    }

    pub fn list(&mut self) -> Result<Listing, String> {
        let config = self.config;
        let name = config.pattern.is_none().then_some(&*config.topic);
        let mut topics = consumer::topics(&self.client, name, self.patience)?;
        topics.retain(|topic, _| config.reads(topic));
        if self.cluster.is_empty() {
            let id = self.client.client().fetch_cluster_id(self.patience);
            self.cluster = id.unwrap_or_default();
        }
        let (mut listing, mut asked) = (Listing::default(), BTreeMap::new());
        for (topic, partitions) in topics {
            match partitions {
                Ok(partitions) => self.add(topic, partitions, &mut listing, &mut asked)?,
                // A topic that is being made or deleted is there at the next listing, or is not.
                Err(_) if name.is_none() => {}
                Err(code) if is_missing_topic(code) => {
                    listing.trouble = Some(topic_failure(&topic, code));
                }
                Err(code) => return Err(topic_failure(&topic, code)),
            }
        }
        if listing.readable.is_empty() && listing.trouble.is_none() {
            listing.trouble = Some(format!(
                "no topic matches {}; create one, give this user access to it, or correct the \
                 pattern, which must match the whole name",
                config.topic
            ));
        }
        Ok(listing)
    }

    /// `asked` has the answers of [`Self::is_on_this_cluster`] in this listing.
    fn add(
        &mut self,
        topic: String,
        partitions: Vec<i32>,
        listing: &mut Listing,
        asked: &mut BTreeMap<usize, Option<bool>>,
    ) -> Result<(), String> {
        let (config, mut refusal) = (self.config, None);
        let namesakes = config.namesakes.iter().enumerate();
        for (at, namesake) in namesakes.filter(|(_, it)| it.is_named(&topic)) {
            let is_ours = match asked.entry(at) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => *new.insert(self.is_on_this_cluster(at, namesake)?),
            };
            let writer = &namesake.writer;
            refusal = match is_ours {
                Some(true) if namesake.is_for_dead_letters && config.pattern.is_some() => {
                    return Ok(());
                }
                Some(true) => Some(format!(
                    "not reading, because the source would read its own output: {writer} writes to \
                     {topic} on the same cluster; give that publisher another topic"
                )),
                Some(false) => refusal,
                None => refusal.or(Some(format!(
                    "waiting for the brokers of {writer}, to be sure that its topic {topic} is on \
                     another cluster"
                ))),
            };
        }
        match refusal {
            Some(cause) => listing.trouble = Some(cause),
            None => _ = listing.readable.insert(topic.clone()),
        }
        listing.matching.insert(topic, partitions);
        Ok(())
    }

    /// The configuration cannot tell that two addresses lead to one cluster. `None` until both answer.
    fn is_on_this_cluster(
        &mut self,
        at: usize,
        namesake: &Namesake,
    ) -> Result<Option<bool>, String> {
        if have_a_broker_in_common(&namesake.client, &self.config.consumer) {
            return Ok(Some(true));
        }
        let (peer, patience) = match self.peers.entry(at) {
            Entry::Occupied(known) => (known.into_mut(), SECOND_ASKING),
            Entry::Vacant(new) => {
                let client = consumer::create(&namesake.client, &[])?;
                (new.insert(Peer::Unanswered(client)), self.patience)
            }
        };
        if let Peer::Unanswered(client) = peer {
            // Its errors would pile up otherwise.
            while client.poll(Duration::ZERO).is_some() {}
            let theirs = client.client().fetch_cluster_id(patience);
            if let Some(theirs) = theirs.filter(|_| !self.cluster.is_empty()) {
                *peer = Peer::IsOurs(theirs == self.cluster);
            }
        }
        Ok(match peer {
            Peer::Unanswered(_) => None,
            Peer::IsOurs(is_ours) => Some(*is_ours),
        })
    }

    /// With one request for them all. A topic that is not there is left out.
    pub fn identify<'t>(
        &self,
        topics: impl IntoIterator<Item = &'t String>,
    ) -> Result<Identities, String> {
        let topics = BTreeSet::from_iter(topics.into_iter().map(String::as_str));
        let topics = Vec::from_iter(topics);
        let Some(descriptions) = describe_all(&self.client, &topics, self.patience) else {
            // This question's error says why.
            consumer::topics(&self.client, topics.first().copied(), self.patience)?;
            return Err(format!(
                "the brokers return no metadata for the topic {}",
                self.config.topic
            ));
        };
        let identities = descriptions.into_iter().map(|(topic, description)| {
            let id = description.id.map_or(TopicId::UNKNOWN, |[high, low]| {
                let hash =
                    openssl::sha::sha256(format!("{} {high} {low}", self.cluster).as_bytes());
                TopicId(std::array::from_fn(|at| hash[at]))
            });
            let leaderless = description.leaderless;
            (topic, Identity { id, leaderless })
        });
        Ok(identities.collect())
    }
}
