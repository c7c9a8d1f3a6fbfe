//! What keeps a source from its next record: retention, damage, or a broker that cannot serve it.
//!
//! Offsets that are gone or damaged are passed, and reported as lost. Where the broker cannot say
//! how far the fault reaches, the partition waits, and the source shows that as its error.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use sdp_engine::SourceHealth;
use sdp_kafka_client::consumer::Consumer;
use sdp_kafka_client::offsets;
use sdp_kafka_client::partition::{Offsets, Partition};
use sdp_kafka_client::wording::damaged_offset_in;
use tokio_util::sync::CancellationToken;

use super::assignment::Assignment;
use super::probe::Probe;
use super::subscription::Subscription;
use crate::config::SourceConfig;

const LOOKUP: Duration = Duration::from_secs(3);
const REVIEW_PERIOD: Duration = Duration::from_secs(10);
const MAX_LOOKS_A_REVIEW: usize = 4;

/// What a partition has yet to give.
#[derive(Clone, Copy)]
pub(super) struct Backlog {
    next: i64,
    pub end: i64,
}

pub(super) type Backlogs = BTreeMap<Partition, Backlog>;

/// For partitions that go on at `positions`. It leaves out those that are read to their ends.
pub(super) fn backlogs(
    positions: Offsets,
    asking: &Consumer,
    patience: Duration,
) -> Result<Backlogs, String> {
    let firsts = offsets::edges(asking, positions.keys(), Offset::Beginning, patience)?;
    let ends = offsets::edges(asking, positions.keys(), Offset::End, patience)?;
    let backlog = |(partition, position): (Partition, i64)| {
        let (first, end) = (*firsts.get(&partition)?, *ends.get(&partition)?);
        // From an offset that the partition lacks, the client goes to its start.
        let next = Some(position).filter(|it| (first..=end).contains(it));
        let next = next.unwrap_or(first);
        (next < end).then_some((partition, Backlog { next, end }))
    };
    Ok(positions.into_iter().filter_map(backlog).collect())
}

/// What was found at a partition's next offset.
struct Finding {
    offset: i64,
    /// Why nothing can be read there.
    stall: Option<String>,
}

/// Call its methods only while every message that was read is stored. Each returns the partitions
/// that have lost records, with the offsets at which they are to go on.
pub(super) struct Obstacles<'a> {
    config: &'a SourceConfig,
    health: &'a SourceHealth,
    leave: &'a CancellationToken,
    /// Offsets that the client found gone, until the broker says where their partitions begin.
    resets: Offsets,
    reviewed_at: Instant,
    /// The next offsets of the partitions that had a backlog then.
    reviewed: Offsets,
    findings: BTreeMap<Partition, Finding>,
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

    /// Reports the offsets that the client that is `reading` found gone. It has gone on at their
    /// partitions' starts.
    pub fn report_resets(
        &mut self,
        assignment: &mut Assignment,
        reading: &Consumer,
        subscription: &Subscription<'_>,
    ) -> Offsets {
        for (partition, offset) in reading.context().take_resets() {
            // The client begins at the group's offset, before it is moved past what the queues have.
            if let Some(owned) = assignment.find(&partition) {
                self.resets
                    .entry(partition)
                    .or_insert(offset.max(owned.start));
            }
        }
        (self.resets).retain(|partition, _| subscription.has(&partition.topic));
        let asked = (self.resets.keys()).filter(|it| subscription.has_a_leader(it));
        let firsts = offsets::edges(subscription.client(), asked, Offset::Beginning, LOOKUP);
        let mut firsts = firsts.unwrap_or_default();
        firsts.retain(|partition, &mut first| {
            let Some(offset) = self.resets.remove(partition).filter(|&it| it < first) else {
                return false;
            };
            let cause = format!(
                "offsets {offset} to {} of {partition}, are skipped: retention deleted records \
                 before they were read; raise the topic's retention",
                first - 1
            );
            self.health.count_skipped(first.abs_diff(offset), &cause);
            true
        });
        firsts
    }

    /// Finds the damage that the client has complained of, at the front of one of `backlogs`.
    pub fn pass_damage(&mut self, complaint: &str, backlogs: Backlogs) -> Offsets {
        // Each look takes a client, and the complaint names only the offset. The likeliest come first.
        let (mut backlogs, damaged) = (Vec::from_iter(backlogs), damaged_offset_in(complaint));
        backlogs.sort_by_key(|(_, it)| damaged.map(|offset| offset.abs_diff(it.next)));
        let passed = (backlogs.into_iter()).find_map(|(it, backlog)| self.look(it, backlog));
        Offsets::from_iter(passed)
    }

    /// Looks into the partitions that have a backlog, yet have not moved since the last review: some
    /// damage brings no error. If it has passed any, the source must join anew.
    pub fn review_if_due(&mut self, mut backlogs: Backlogs) -> Offsets {
        if self.reviewed_at.elapsed() < REVIEW_PERIOD {
            return Offsets::new();
        }
        let next = Offsets::from_iter(backlogs.iter().map(|(at, it)| (at.clone(), it.next)));
        (self.findings).retain(|partition, it| next.get(partition) == Some(&it.offset));
        backlogs.retain(|partition, it| {
            self.reviewed.get(partition) == Some(&it.next) && !self.findings.contains_key(partition)
        });
        self.reviewed = next;
        let looks = backlogs.into_iter().take(MAX_LOOKS_A_REVIEW);
        let passed = Offsets::from_iter(looks.filter_map(|(it, backlog)| self.look(it, backlog)));
        self.reviewed_at = Instant::now();
        passed
    }

    fn look(
        &mut self,
        partition: Partition,
        Backlog { next, end }: Backlog,
    ) -> Option<(Partition, i64)> {
        let probe = Probe {
            config: self.config,
            partition: &partition,
            leave: self.leave,
        };
        let stall = match probe.damage_at(next, end) {
            Ok(Some(batch)) => {
                let last = batch.last_offset;
                let cause = format!(
                    "offsets {next} to {last} of {partition}, are skipped: they are damaged on the \
                     broker; check its disk, and send them again from another replica or their \
                     origin ({})",
                    batch.complaint
                );
                self.health.count_damaged(last.abs_diff(next) + 1, &cause);
                self.findings.remove(&partition);
                return Some((partition, last + 1));
            }
            Ok(None) => None,
            Err(_) if self.leave.is_cancelled() => None,
            Err(cause) => Some(format!(
                "{partition}, is stuck at offset {next} and may be damaged; make another replica \
                 its leader, or set the group's offset past that ({cause})"
            )),
        };
        let offset = next;
        self.findings.insert(partition, Finding { offset, stall });
        None
    }
}
