//! Finding where a newly assigned partition goes on.
//!
//! If the group's offset is a reading's own commit, that reading goes on, after what the queues have
//! of it. Any other offset begins a new reading, of which the queues have nothing, so a reset is
//! obeyed. That is committed before the first point is stored. It also gives a new group an offset,
//! without which nothing would show that retention has deleted records while none read them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::error::RDKafkaErrorCode as Code;
use sdp_engine::Feeding;
use sdp_formats::provenance::{ReadingId, TopicId};
use sdp_kafka_client::consumer::Consumer;
use sdp_kafka_client::errors::advice;
use sdp_kafka_client::offsets::{self, Commits};
use sdp_kafka_client::partition::{Offsets, Partition};

use super::assignment::{Owned, Waiting};
use super::catalog::Identities;
use super::note::{Author, Subject};
use super::subscription::Subscription;
use crate::config::{Commit, SourceConfig};

const LOOKUP: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A rebalance or an election makes a try fail with nothing wrong.
const PASSING_FAULT: Duration = Duration::from_secs(3);

/// When to try again for the partitions that still wait, and why they do.
pub(super) struct Tries {
    began_at: Instant,
    next_at: Instant,
    obstacle: Option<String>,
}

impl Tries {
    pub fn new() -> Self {
        Self {
            began_at: Instant::now(),
            next_at: Instant::now(),
            obstacle: None,
        }
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.next_at
    }

    pub fn note(&mut self, obstacle: Option<String>) {
        let pause = self.began_at.elapsed().clamp(FIRST_PAUSE, LONGEST_PAUSE);
        (self.next_at, self.obstacle) = (Instant::now() + pause, obstacle);
    }

    pub fn lasting_obstacle(&self) -> Option<&str> {
        (self.obstacle.as_deref()).filter(|_| self.began_at.elapsed() > PASSING_FAULT)
    }
}

pub(super) fn halts_without_an_offset(config: &SourceConfig) -> bool {
    let reset = config.consumer.get("auto.offset.reset");
    reset.is_some_and(|it| it.eq_ignore_ascii_case("error"))
}

pub(super) fn halt_of(what: &str) -> String {
    format!(
        "the consumer group has no valid offset for {what}, and auto.offset.reset is `error`; set \
         the group's offsets, or set auto.offset.reset to `earliest`"
    )
}

/// One try for all the partitions that wait. One that fails holds up no other.
pub(super) struct Beginning<'a> {
    pub config: &'a SourceConfig,
    pub consumer: &'a Consumer,
    pub subscription: &'a Subscription<'a>,
    pub feeding: &'a Feeding,
}

#[derive(Default)]
pub(super) struct Begun {
    /// The client has been moved to where each of these goes on.
    pub owned: Vec<Owned>,
    /// A queue has dropped points, and takes them again.
    pub reads_dropped_points: bool,
    /// Why one of the others must wait.
    pub obstacle: Option<String>,
}

/// A partition whose offset or reading may be yet to find.
struct Start<'a> {
    partition: &'a Partition,
    topic_id: TopicId,
    subject: Subject,
    offset: Option<i64>,
    reading: Option<ReadingId>,
}

impl Beginning<'_> {
    /// `identities` are those of their topics, as they are now.
    pub fn begin(&self, waiting: &Waiting, identities: &Identities) -> Result<Begun, String> {
        let mut begun = Begun::default();
        let mut starts = self.look_up(waiting, identities, &mut begun.obstacle)?;
        let lacking = starts.iter().filter(|it| it.offset.is_none());
        let (asking, lacking) = (self.subscription.client(), lacking.map(|it| it.partition));
        let firsts = offsets::edges(asking, lacking, Offset::Beginning, LOOKUP);
        for start in starts.iter_mut().filter(|it| it.offset.is_none()) {
            start.offset = (firsts.as_ref().ok()).and_then(|it| it.get(start.partition).copied());
            if start.offset.is_none() {
                let untold = || {
                    format!(
                        "the broker did not give the first offset of {}",
                        start.partition
                    )
                };
                begun.obstacle = Some(firsts.clone().err().unwrap_or_else(untold));
            }
        }
        begun.owned = self.commit_new_readings(starts, &mut begun.obstacle)?;
        self.skip_what_is_stored(&mut begun);
        Ok(begun)
    }

    fn look_up<'w>(
        &self,
        waiting: &'w Waiting,
        identities: &Identities,
        obstacle: &mut Option<String>,
    ) -> Result<Vec<Start<'w>>, String> {
        // The next rebalance takes away the partitions of a topic that is deleted.
        let existing = (waiting.keys()).filter(|it| identities.contains_key(&it.topic));
        let existing = BTreeSet::from_iter(existing);
        // On this client the answer comes after those to its own last commits.
        let committed = offsets::committed(self.consumer, existing.iter().copied(), LOOKUP)?;
        let group = self.config.consumer.get("group.id").unwrap_or_default();
        let mut starts = Vec::new();
        for partition in existing {
            let identity = &identities[&partition.topic];
            let subject = Subject::new(self.subscription.cluster(), group, partition, identity.id);
            let found = (committed.get(partition)).map(|it| (subject.author_of(it), it.offset));
            let (offset, reading) = choose_start(waiting[partition], found, self.config.commit);
            if offset.is_none() && halts_without_an_offset(self.config) {
                *obstacle = Some(halt_of(&partition.to_string()));
            } else if identity.leaderless.contains(&partition.number) {
                let cause = "has no leader; start the brokers that hold its replicas";
                *obstacle = Some(format!("{partition}, {cause}"));
            } else {
                starts.push(Start {
                    partition,
                    topic_id: identity.id,
                    subject,
                    offset,
                    reading,
                });
            }
        }
        Ok(starts)
    }

    /// Returns those whose readings are committed now, each at the group's offset.
    fn commit_new_readings(
        &self,
        starts: Vec<Start<'_>>,
        obstacle: &mut Option<String>,
    ) -> Result<Vec<Owned>, String> {
        let (mut all, mut commits) = (Vec::new(), Commits::new());
        for start in starts {
            let Some(offset) = start.offset else { continue };
            let reading = start.reading.map_or_else(new_reading, Ok)?;
            if start.reading.is_none() {
                commits.insert(
                    start.partition.clone(),
                    start.subject.commit(reading, offset),
                );
            }
            all.push(Owned {
                partition: start.partition.clone(),
                reading,
                topic_id: start.topic_id,
                subject: start.subject,
                start: offset,
                next: offset,
                handed: offset,
                end: None,
            });
        }
        // Or the client could follow this commit with one of the reading that it replaces.
        offsets::store(self.consumer, &commits);
        let failures = offsets::commit(self.consumer, &commits, LOOKUP);
        if let Some((partition, &code)) = failures.first_key_value() {
            let advice = advice(code);
            *obstacle = Some(format!(
                "cannot commit the starting offset of {partition}: {code}{advice}"
            ));
        }
        all.retain(|it| !failures.contains_key(&it.partition));
        Ok(all)
    }

    fn skip_what_is_stored(&self, begun: &mut Begun) {
        if self.config.commit == Commit::Delivered {
            let committed = (begun.owned.iter()).map(|it| (it.reading, it.handed.cast_unsigned()));
            begun.reads_dropped_points = self.feeding.forget_dropped(&Vec::from_iter(committed));
        }
        let mut places = Offsets::new();
        for owned in &mut begun.owned {
            let lacking = (self.feeding).first_lacking(owned.reading, owned.handed.cast_unsigned());
            (owned.start, owned.next) = (lacking.cast_signed(), lacking.cast_signed());
            places.insert(owned.partition.clone(), owned.start);
        }
        let failures = offsets::seek(self.consumer, &places, LOOKUP);
        if let Some((partition, &code)) = failures.first_key_value() {
            begun.obstacle = Some(match code {
                Code::State if halts_without_an_offset(self.config) => {
                    halt_of(&partition.to_string())
                }
                _ => format!("cannot start to read {partition}: {code}{}", advice(code)),
            });
        }
        (begun.owned).retain(|it| !failures.contains_key(&it.partition));
    }
}

/// The offset to begin at and the reading that goes on there, given the group's commit.
fn choose_start(
    restart_at: Option<i64>,
    committed: Option<(Author, i64)>,
    commit: Commit,
) -> (Option<i64>, Option<ReadingId>) {
    let (offset, reading) = match committed {
        Some((Author::Reading(reading), offset)) => (Some(offset), Some(reading)),
        Some((Author::Other, offset)) => (Some(offset), None),
        Some((Author::EarlierTopic, _)) | None => (None, None),
    };
    match (restart_at, offset, commit) {
        (None, ..) => (offset, reading),
        // A new reading is committed at once, and what lies between the two is not delivered yet.
        (Some(restart_at), Some(offset), Commit::Delivered) => (Some(restart_at.min(offset)), None),
        (Some(_), ..) => (restart_at, None),
    }
}

fn new_reading() -> Result<ReadingId, String> {
    let drawn =
        getrandom::u64().map_err(|error| format!("cannot generate a random number: {error}"));
    drawn.map(ReadingId)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_truncation_the_new_reading_commits_nothing_that_is_undelivered() {
        for (commit, committed, expected) in [
            (Commit::Delivered, 0, 0),
            (Commit::Delivered, 950, 900),
            (Commit::Stored, 0, 900),
        ] {
            let committed = Some((Author::Reading(ReadingId(7)), committed));
            let start = choose_start(Some(900), committed, commit);
            assert_eq!(start, (Some(expected), None));
        }
    }
}
