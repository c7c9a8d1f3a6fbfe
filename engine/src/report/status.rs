//! A queue's state in figures: the body of `admin status --json`.

use std::time::Duration;

use sdp_storage::Usage;
use serde::{Deserialize, Serialize};

use super::faults::Fault;
use super::{Loss, Report};

const RATE_WINDOW: Duration = Duration::from_secs(10);
/// SDP sends in bursts, a poll apart, so the disk's outlook takes a longer view.
const FILL_WINDOW: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum QueueState {
    /// Nothing is waiting.
    Idle,
    Delivering,
    Retrying,
    Paused,
    /// Senders are being refused for want of room.
    Full,
    DiskError,
    /// The service is not running.
    Stopped,
    /// Its publisher has left the configuration.
    Orphaned,
}

impl QueueState {
    pub const ALL: [Self; 8] = [
        Self::Idle,
        Self::Delivering,
        Self::Retrying,
        Self::Paused,
        Self::Full,
        Self::DiskError,
        Self::Stopped,
        Self::Orphaned,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Delivering => "delivering",
            Self::Retrying => "retrying",
            Self::Paused => "paused",
            Self::Full => "full",
            Self::DiskError => "disk-error",
            Self::Stopped => "stopped",
            Self::Orphaned => "orphaned",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublisherStatus {
    pub name: String,
    pub state: QueueState,
    /// Set even while a worse state is shown.
    pub paused: bool,
    pub queued_points: u64,
    /// On disk, so after compression.
    pub queued_bytes: u64,
    /// 0 when nothing is queued.
    pub oldest_age_ms: u64,
    pub delivered_points: u64,
    pub delivered_messages: u64,
    /// The dead letters held now.
    pub dead_points: u64,
    pub dropped_points: u64,
    pub last_error: Option<String>,
    pub last_error_age_ms: Option<u64>,
    /// How long delivery has been failing, if it is.
    pub failing_for_ms: Option<u64>,
    pub damaged_blocks: u64,
    pub damaged_points: u64,
    pub points_in_per_second: f64,
    pub points_out_per_second: f64,
    /// How much the queue may still grow; `None` for an orphan.
    pub room_bytes: Option<u64>,
    pub full_in_seconds: Option<u64>,
    pub drained_in_seconds: Option<u64>,
    /// Those that fail while the connection holds. The others go on.
    #[serde(default)]
    pub failing_partitions: Vec<PartitionFault>,
    /// A limit that holds delivery back with nothing wrong, and how to lift it.
    #[serde(default)]
    pub bottleneck: Option<String>,
    /// Those that select it, beside its name.
    #[serde(default)]
    pub input_topics: Vec<String>,
    /// Set, with what to do, while both its topic and an earlier one receive points.
    #[serde(default)]
    pub possible_double_feed: Option<String>,
    /// Set, with what to do, while a sender reaches it only by a topic that its queue remembers.
    pub remembered_topic_in_use: Option<String>,
    /// Set, with what to do, if no sender's topic selects it, and it has had no point since the
    /// last start or reload.
    pub unfed: Option<String>,
    /// Points have waited longer than one try may take, and the backlog is not shrinking.
    pub falling_behind: bool,
    /// How long ago it last gave up a point.
    pub last_loss_age: Loss,
    /// Values that a lake put in a sibling column, and a sentence on the last of them.
    #[serde(default)]
    pub misfit_values: u64,
    #[serde(default)]
    pub last_misfit: Option<String>,
    /// Points that a destination dated by their arrival.
    #[serde(default)]
    pub undated_points: u64,
    /// Delivered points that are kept on disk, beside `queued_bytes`.
    #[serde(default)]
    pub retained_bytes: u64,
    /// How long ago the oldest point arrived that a replay could send.
    #[serde(default)]
    pub replay_reach_ms: Option<u64>,
    #[serde(default)]
    pub replay: Option<ReplayStatus>,
    #[serde(default)]
    pub fallback_in_use: bool,
    /// What is wrong with the first destination meanwhile.
    #[serde(default)]
    pub fallback_cause: Option<String>,
    /// Set, with the cause and what to do, while points wait for a schema that cannot be had.
    #[serde(default)]
    pub awaiting_schema: Option<String>,
    /// Set, with what to do, while the destination's ack does not mean that it has the points.
    #[serde(default)]
    pub unconfirmed_delivery: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplayStatus {
    /// The publisher.
    pub to: String,
    pub points: u64,
    pub sent_points: u64,
    /// Those that the destination will not take.
    pub refused_points: u64,
    /// Some that were in its range have been deleted or damaged.
    pub has_gaps: bool,
    /// Why it is not moving.
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionFault {
    pub partition: u32,
    pub cause: String,
    pub failing_for_ms: u64,
}

/// What a status needs beside the queue's report.
pub(crate) struct Facts {
    pub name: String,
    pub is_running: bool,
    pub is_paused: bool,
    pub usage: Usage,
    pub oldest_arrival_ms: Option<u64>,
    pub dead_points: u64,
    /// `None` for an orphan.
    pub room_bytes: Option<u64>,
    pub longest_wait: Duration,
    pub send_timeout: Duration,
}

impl Report {
    pub fn status(&self, facts: Facts) -> PublisherStatus {
        let (totals, now, now_ms) = (self.totals(), self.host.now(), self.host.unix_ms());
        let Facts {
            usage,
            is_running: running,
            room_bytes,
            longest_wait,
            ..
        } = facts;
        let [disk, full, delivery] =
            [Fault::Disk, Fault::Full, Fault::Delivery].map(|fault| self.faults.ongoing(fault));
        let state = match () {
            () if room_bytes.is_none() => QueueState::Orphaned,
            () if running && disk.is_some() => QueueState::DiskError,
            () if running && full.is_some() => QueueState::Full,
            () if facts.is_paused => QueueState::Paused,
            () if !running => QueueState::Stopped,
            () if delivery.is_some() => QueueState::Retrying,
            () if usage.queued_points > 0 => QueueState::Delivering,
            () => QueueState::Idle,
        };
        let fallback_cause = self.fallback.lock().clone();
        let failing_for = delivery.as_ref().map(|(_, since)| since.as_millis() as u64);
        // The cause matters more than its effect: a queue is full because delivery fails.
        let error = disk
            .or(delivery)
            .or(full)
            .map(|(error, _)| error)
            .or(totals.last_error);

        let (meter_in, meter_out) = (&self.metrics.points_in, &self.metrics.points_out);
        let (rate_in, rate_out) = (
            meter_in.rate(RATE_WINDOW, now),
            meter_out.rate(RATE_WINDOW, now),
        );
        let is_held = failing_for.is_some() || facts.is_paused;
        let has_backlog = usage.queued_points > 0;
        let oldest_ms = facts.oldest_arrival_ms.filter(|_| has_backlog);
        let oldest_age_ms = oldest_ms.map_or(0, |oldest_ms| now_ms.saturating_sub(oldest_ms));
        let is_draining = !is_held && rate_out > rate_in;
        let is_behind =
            is_held || Duration::from_millis(oldest_age_ms) > longest_wait + RATE_WINDOW;
        let lasting_rate_in = meter_in.rate(FILL_WINDOW, now);
        let is_late = Duration::from_millis(oldest_age_ms)
            > longest_wait + facts.send_timeout.max(RATE_WINDOW);
        let growth = lasting_rate_in - if is_held { 0.0 } else { rate_out };
        let bytes_per_point = usage.queued_bytes as f64 / usage.queued_points as f64;

        PublisherStatus {
            name: facts.name,
            state,
            paused: facts.is_paused,
            queued_points: usage.queued_points,
            queued_bytes: usage.queued_bytes,
            oldest_age_ms,
            delivered_points: totals.delivered_points,
            delivered_messages: totals.delivered_messages,
            dead_points: facts.dead_points,
            dropped_points: totals.dropped_points,
            last_error_age_ms: error
                .as_ref()
                .map(|error| now_ms.saturating_sub(error.time_ms)),
            last_error: error.map(|error| error.text),
            failing_for_ms: failing_for,
            damaged_blocks: totals.damaged_blocks,
            damaged_points: totals.damaged_points,
            points_in_per_second: rate_in,
            points_out_per_second: rate_out,
            room_bytes,
            full_in_seconds: room_bytes
                .filter(|_| has_backlog && is_behind && !is_draining && growth > 0.0)
                .map(|room| (room as f64 / (growth * bytes_per_point)) as u64),
            drained_in_seconds: (has_backlog && is_behind && is_draining)
                .then(|| (usage.queued_points as f64 / (rate_out - rate_in)).ceil() as u64),
            failing_partitions: self.failing_partitions(),
            bottleneck: self.bottleneck(),
            input_topics: Vec::new(),
            possible_double_feed: None,
            remembered_topic_in_use: None,
            unfed: None,
            falling_behind: state == QueueState::Delivering
                && is_late
                && rate_out <= rate_in.min(lasting_rate_in),
            last_loss_age: totals.last_loss.ages(now_ms),
            misfit_values: totals.misfit_values,
            last_misfit: totals.last_misfit,
            undated_points: totals.undated_points,
            retained_bytes: 0,
            replay_reach_ms: None,
            replay: None,
            fallback_in_use: fallback_cause.is_some(),
            fallback_cause,
            awaiting_schema: self.awaiting_schema.lock().clone(),
            unconfirmed_delivery: self.unconfirmed_delivery.lock().clone(),
        }
    }
}
