//! What keeps a source from its next record: retention, damage, or a broker that cannot serve it.
//!
//! Offsets that are gone or damaged are passed, and reported as lost. Where the broker cannot say
//! how far the fault reaches, the partition waits, and the source shows that as its error.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use sdp_engine::SourceHealth;
use sdp_kafka_client::consumer::{self, Consumer, Offsets};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::probe::Probe;
use crate::config::SourceConfig;

const LOOKUP: Duration = Duration::from_secs(3);
const REVIEW_PERIOD: Duration = Duration::from_secs(10);
/// Reading waits for a review, and a partition without a leader makes its lookups take this long.
const REVIEW_LOOKUP: Duration = Duration::from_secs(1);
const MAX_LOOKS_A_REVIEW: usize = 4;

/// For each assigned partition, the next offset to read, if it has had a message yet.
pub(super) type Positions = BTreeMap<i32, Option<i64>>;

pub(super) fn positions(reading: &Consumer) -> Result<Positions, String> {
    let list = reading.position().map_err(|error| error.to_string())?;
    let positions = list.elements().into_iter().map(|it| match it.offset() {
        Offset::Offset(offset) => (it.partition(), Some(offset)),
        _ => (it.partition(), None),
    });
    Ok(positions.collect())
}

/// What a partition has yet to give.
#[derive(Clone, Copy)]
struct Backlog {
    next: i64,
    end: i64,
}

/// What was found at a partition's next offset.
struct Finding {
    offset: i64,
    /// Why nothing can be read there.
    stall: Option<String>,
}

/// Its methods take the client that is `reading`, and one for `asking`, whose questions wait behind
/// no fetch. Call them only while every message that was read is stored.
pub(super) struct Obstacles<'a> {
    config: &'a SourceConfig,
    health: &'a SourceHealth,
    leave: &'a CancellationToken,
    /// Offsets that the client found gone, until the broker says where their partitions begin.
    resets: Offsets,
    reviewed_at: Instant,
    /// The next offsets of the partitions that had a backlog then.
    reviewed: Offsets,
    findings: BTreeMap<i32, Finding>,
}

impl<'a> Obstacles<'a> {
    pub fn new(
        config: &'a SourceConfig,
        health: &'a SourceHealth,
        leave: &'a CancellationToken,
    ) -> Self {
        Self {
            config,
            health,
            leave,
            resets: Offsets::new(),
            reviewed_at: Instant::now(),
            reviewed: Offsets::new(),
            findings: BTreeMap::new(),
        }
    }

    /// Why some partition is not being read.
    pub fn stall(&self) -> Option<&str> {
        self.findings.values().find_map(|it| it.stall.as_deref())
    }

    /// Commits the starts of those `partitions` for which the group has no offset, and returns them.
    /// Without an offset, nothing would show that retention has deleted records while none read them.
    /// This passes no record, so it may be called while messages wait to be stored.
    pub fn anchor(
        &self,
        partitions: &[i32],
        reading: &Consumer,
        asking: &Consumer,
    ) -> Result<Offsets, String> {
        let reset = self.config.consumer.get("auto.offset.reset");
        if reset.is_some_and(|it| it.eq_ignore_ascii_case("error")) {
            return Ok(Offsets::new());
        }
        let topic = &*self.config.topic;
        let committed = consumer::committed(asking, (topic, partitions), LOOKUP)?;
        let mut lacking = partitions.to_vec();
        lacking.retain(|partition| !committed.contains_key(partition));
        let firsts = consumer::edges(asking, (topic, &lacking), Offset::Beginning, REVIEW_LOOKUP)?;
        for (&partition, first) in &firsts {
            // This fails if the partition has gone to another member, who does the same.
            let _ = reading.store_offset(topic, partition, first - 1);
        }
        Ok(firsts)
    }

    /// Reports the offsets that the client found gone. It has gone on at their partitions' starts.
    pub fn report_resets(&mut self, reading: &Consumer, asking: &Consumer) {
        for (partition, offset) in reading.context().take_resets() {
            self.resets.entry(partition).or_insert(offset);
        }
        let (topic, partitions) = (
            &*self.config.topic,
            Vec::from_iter(self.resets.keys().copied()),
        );
        let Ok(firsts) = consumer::edges(asking, (topic, &partitions), Offset::Beginning, LOOKUP)
        else {
            return;
        };
        for (partition, offset) in std::mem::take(&mut self.resets) {
            match firsts.get(&partition) {
                Some(&first) if offset < first => {
                    let cause = format!(
                        "offsets {offset} to {} of {topic}, partition {partition}, are skipped: \
                         retention deleted records before they were read; raise the topic's retention",
                        first - 1
                    );
                    // If no record follows, nothing else keeps each start from reporting it again.
                    if !self.leave.is_cancelled()
                        && positions(reading).is_ok_and(|it| it.get(&partition) == Some(&None))
                    {
                        let _ = reading.store_offset(topic, partition, first - 1);
                    }
                    self.health.count_skipped(first.abs_diff(offset), &cause);
                }
                _ => warn!(
                    source = self.config.name,
                    "{topic}, partition {partition}, no longer reaches offset {offset}, so it is read again from its start"
                ),
            }
        }
    }

    /// Finds the damage that the client met at one of `positions`. Returns whether it passed any.
    pub fn pass_damage(
        &mut self,
        positions: Positions,
        reading: &Consumer,
        asking: &Consumer,
    ) -> Result<bool, String> {
        let mut has_passed = false;
        for (partition, backlog) in self.backlogs(positions, asking, LOOKUP)? {
            has_passed |= self.look(partition, backlog, reading);
        }
        Ok(has_passed)
    }

    pub fn is_review_due(&self) -> bool {
        self.reviewed_at.elapsed() > REVIEW_PERIOD
    }

    /// Looks into the partitions that have a backlog, yet have not moved since the last review: some
    /// damage brings no error. Returns whether it passed any, after which the source must join anew.
    pub fn review(&mut self, reading: &Consumer, asking: &Consumer) -> bool {
        let backlogs = positions(reading).and_then(|it| self.backlogs(it, asking, REVIEW_LOOKUP));
        let mut has_passed = false;
        // The client reports brokers that do not answer.
        if let Ok(mut backlogs) = backlogs {
            let next =
                Offsets::from_iter(backlogs.iter().map(|(&partition, it)| (partition, it.next)));
            (self.findings).retain(|partition, it| next.get(partition) == Some(&it.offset));
            backlogs.retain(|partition, it| {
                self.reviewed.get(partition) == Some(&it.next)
                    && !self.findings.contains_key(partition)
            });
            self.reviewed = next;
            for (partition, backlog) in backlogs.into_iter().take(MAX_LOOKS_A_REVIEW) {
                has_passed |= self.look(partition, backlog, reading);
            }
        }
        self.reviewed_at = Instant::now();
        has_passed
    }

    /// Leaves out the partitions that are read to their ends.
    fn backlogs(
        &self,
        positions: Positions,
        asking: &Consumer,
        patience: Duration,
    ) -> Result<BTreeMap<i32, Backlog>, String> {
        let (topic, all) = (
            &*self.config.topic,
            Vec::from_iter(positions.keys().copied()),
        );
        let unread = Vec::from_iter(all.iter().copied().filter(|it| positions[it].is_none()));
        let committed = consumer::committed(asking, (topic, &unread), patience)?;
        let firsts = consumer::edges(asking, (topic, &all), Offset::Beginning, patience)?;
        let ends = consumer::edges(asking, (topic, &all), Offset::End, patience)?;
        let backlog = |(partition, position): (i32, Option<i64>)| {
            let (first, end) = (*firsts.get(&partition)?, *ends.get(&partition)?);
            let wanted = position.or(committed.get(&partition).copied());
            // From an offset that the partition lacks, the client goes to its start.
            let next = wanted
                .filter(|it| (first..=end).contains(it))
                .unwrap_or(first);
            (next < end).then_some((partition, Backlog { next, end }))
        };
        Ok(positions.into_iter().filter_map(backlog).collect())
    }

    /// Returns whether it passed damage.
    fn look(&mut self, partition: i32, Backlog { next, end }: Backlog, reading: &Consumer) -> bool {
        let (config, leave, topic) = (self.config, self.leave, &self.config.topic);
        let stall = match (Probe {
            config,
            partition,
            leave,
        })
        .damage_at(next, end)
        {
            Ok(Some(batch)) => {
                let last = batch.last_offset;
                // This fails if the partition has gone to another member, who finds the damage too.
                if reading.store_offset(topic, partition, last).is_ok() {
                    let cause = format!(
                        "offsets {next} to {last} of {topic}, partition {partition}, are skipped: \
                         they are damaged on the broker; check its disk, and send them again from \
                         another replica or their origin ({})",
                        batch.complaint
                    );
                    self.health.count_damaged(last.abs_diff(next) + 1, &cause);
                }
                self.findings.remove(&partition);
                return true;
            }
            Ok(None) => None,
            Err(_) if leave.is_cancelled() => None,
            Err(cause) => Some(format!(
                "{topic}, partition {partition}, is stuck at offset {next} and may be damaged; make \
                 another replica its leader, or set the group's offset past that ({cause})"
            )),
        };
        let offset = next;
        self.findings.insert(partition, Finding { offset, stall });
        false
    }
}
