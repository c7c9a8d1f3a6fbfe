//! The partitions that the group has given this member, and how far each has come.
//!
//! A partition is paused, and waits, from its assignment until it is known where its reading goes on.

use std::collections::BTreeMap;

use rdkafka::consumer::Consumer as _;
use sdp_engine::ReadingOffsets;
use sdp_formats::provenance::{ReadingId, TopicId};
use sdp_kafka_client::consumer::{Change, Consumer};
use sdp_kafka_client::offsets::{self, Commits};
use sdp_kafka_client::partition::{Offsets, Partition, list_of};

use super::note::Subject;

/// A partition that is being read.
pub(super) struct Owned {
    pub partition: Partition,
    pub reading: ReadingId,
    pub topic_id: TopicId,
    pub subject: Subject,
    /// The offsets before this were read earlier, or are reported as lost.
    pub start: i64,
    /// After the last message that was taken.
    pub next: i64,
    /// The group's offset, or the one that the client is about to commit.
    pub handed: i64,
    /// Its end at the last look, if there was something to read before that.
    pub end: Option<i64>,
}

/// For each, the offset from which a new reading must read, if its log has been cut back to that.
pub(super) type Waiting = BTreeMap<Partition, Option<i64>>;

#[derive(Default)]
pub(super) struct Assignment {
    waiting: Waiting,
    /// Whether a partition has begun to wait since this was last cleared.
    pub has_news: bool,
    readings: BTreeMap<Partition, ReadingId>,
    owned: BTreeMap<ReadingId, Owned>,
    /// As they stood when they were last read: the partitions that wait to begin again, and the
    /// revoked ones until the rebalance has shown whether they come back.
    interrupted: BTreeMap<Partition, Owned>,
}

impl Assignment {
    /// Call it after each poll that brought no message.
    pub fn follow_rebalances(&mut self, consumer: &Consumer) -> Result<(), String> {
        for change in consumer.context().take_changes() {
            let (Change::Assigned(partitions) | Change::Revoked(partitions)) = &change;
            partitions.iter().for_each(|it| self.remove(it));
            if let Change::Assigned(partitions) = change {
                pause(&partitions, consumer)?;
                self.waiting
                    .extend(partitions.into_iter().map(|it| (it, None)));
                self.has_news = true;
                (self.interrupted).retain(|partition, _| self.waiting.contains_key(partition));
            }
        }
        Ok(())
    }

    fn remove(&mut self, partition: &Partition) {
        self.waiting.remove(partition);
        if let Some(reading) = self.readings.remove(partition)
            && let Some(owned) = self.owned.remove(&reading)
        {
            self.interrupted.insert(partition.clone(), owned);
        }
    }

    pub fn waiting(&self) -> &Waiting {
        &self.waiting
    }

    /// The client has been moved to where each of them goes on.
    pub fn begin(&mut self, begun: Vec<Owned>, consumer: &Consumer) -> Result<(), String> {
        resume(begun.iter().map(|it| &it.partition), consumer)?;
        for owned in begun {
            self.remove(&owned.partition);
            self.interrupted.remove(&owned.partition);
            self.readings.insert(owned.partition.clone(), owned.reading);
            self.owned.insert(owned.reading, owned);
        }
        Ok(())
    }

    /// Has a partition that is being read wait again. `restart_at` is as in [`Waiting`].
    pub fn begin_again(
        &mut self,
        partition: Partition,
        restart_at: Option<i64>,
        consumer: &Consumer,
    ) -> Result<(), String> {
        pause([&partition], consumer)?;
        self.remove(&partition);
        self.waiting.insert(partition, restart_at);
        self.has_news = true;
        Ok(())
    }

    pub fn get(&self, reading: ReadingId) -> Option<&Owned> {
        self.owned.get(&reading)
    }

    pub fn find(&mut self, partition: &Partition) -> Option<&mut Owned> {
        self.owned.get_mut(self.readings.get(partition)?)
    }

    pub fn pause_all(&self, consumer: &Consumer) -> Result<(), String> {
        pause(self.readings.keys(), consumer)
    }

    pub fn resume_all(&self, consumer: &Consumer) -> Result<(), String> {
        resume(self.readings.keys(), consumer)
    }

    /// Has the client commit these offsets, for the partitions that are still being read.
    pub fn hand_over(&mut self, offsets: &ReadingOffsets, consumer: &Consumer) {
        let mut commits = Commits::new();
        for (reading, offset) in offsets {
            if let Some(owned) = self.owned.get_mut(reading)
                && offset.cast_signed() > owned.handed
            {
                owned.handed = offset.cast_signed();
                let commit = owned.subject.commit(*reading, owned.handed);
                commits.insert(owned.partition.clone(), commit);
            }
        }
        offsets::store(consumer, &commits);
    }

    /// Where each partition goes on. Only the client knows of the transaction markers that it has
    /// passed.
    pub fn positions(&self, consumer: &Consumer) -> Result<Offsets, String> {
        let known = offsets::positions(consumer)?;
        let position = |owned: &Owned| {
            let position = known.get(&owned.partition).copied().unwrap_or_default();
            (owned.partition.clone(), position.max(owned.next))
        };
        Ok(self.owned.values().map(position).collect())
    }

    /// Where each partition stopped that waits to begin again, as for its topic's schema.
    pub fn waiting_positions(&self) -> Offsets {
        let position = |it: &Owned| (it.partition.clone(), it.next);
        self.waiting_again().map(position).collect()
    }

    fn waiting_again(&self) -> impl Iterator<Item = &Owned> {
        (self.interrupted.values()).filter(|it| self.waiting.contains_key(&it.partition))
    }

    pub fn set_ends(&mut self, end_of: impl Fn(&Partition) -> Option<i64>) {
        let all = self.owned.values_mut().chain(self.interrupted.values_mut());
        all.for_each(|owned| owned.end = end_of(&owned.partition));
    }

    /// Whether a partition has offsets that can be committed only once it has begun again.
    pub fn has_interrupted_commits(&self) -> bool {
        self.interrupted.values().any(|it| it.next > it.handed)
    }

    pub fn unread_offsets(&self) -> u64 {
        let unread = |it: &Owned| Some(it.end?.max(it.next).abs_diff(it.next));
        let all = self.owned.values().chain(self.waiting_again());
        all.filter_map(unread).sum()
    }

    pub fn uncommitted_offsets(&self) -> u64 {
        let uncommitted = |it: &Owned| it.next.abs_diff(it.handed);
        let all = self.owned.values().chain(self.waiting_again());
        all.map(uncommitted).sum()
    }
}

fn pause<'a>(
    partitions: impl IntoIterator<Item = &'a Partition>,
    consumer: &Consumer,
) -> Result<(), String> {
    (consumer.pause(&list_of(partitions))).map_err(|error| error.to_string())
}

fn resume<'a>(
    partitions: impl IntoIterator<Item = &'a Partition>,
    consumer: &Consumer,
) -> Result<(), String> {
    (consumer.resume(&list_of(partitions))).map_err(|error| error.to_string())
}
