//! Works out a queue's status from its report, its log and its settings.

use std::time::Duration;

use sdp_storage::Usage;

use super::Report;
use super::faults::Fault;
use super::status::{PublisherStatus, QueueState};

const RATE_WINDOW: Duration = Duration::from_secs(10);
/// SDP sends in bursts, a poll apart, so the disk's outlook takes a longer view.
const FILL_WINDOW: Duration = Duration::from_secs(300);

/// What a status needs beside the queue's report.
pub(crate) struct Facts {
    pub name: String,
    pub is_running: bool,
    pub is_paused: bool,
    pub usage: Usage,
    pub oldest_arrival_ms: Option<u64>,
    /// `None` while delivery is in order.
    pub fresh: Option<FreshPoints>,
    pub dead_points: u64,
    /// `None` for an orphan.
    pub room_bytes: Option<u64>,
    pub disk_room_bytes: Option<u64>,
    pub is_short_of_room: bool,
    pub longest_wait: Duration,
    pub send_timeout: Duration,
}

/// The points that go ahead of a backlog.
#[derive(Clone, Copy)]
pub(crate) struct FreshPoints {
    /// How many there are, from the oldest that is not delivered to the end of the log.
    pub waiting: u64,
    pub oldest_arrival_ms: Option<u64>,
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
        let age_ms = |arrival_ms: Option<u64>| {
            let arrival_ms = arrival_ms.filter(|_| has_backlog);
            arrival_ms.map_or(0, |arrival_ms| now_ms.saturating_sub(arrival_ms))
        };
        let (oldest_age_ms, fresh) = (age_ms(facts.oldest_arrival_ms), facts.fresh);
        let is_draining = !is_held && rate_out > rate_in;
        let is_behind =
            is_held || Duration::from_millis(oldest_age_ms) > longest_wait + RATE_WINDOW;
        let lasting_rate_in = meter_in.rate(FILL_WINDOW, now);
        let is_late = Duration::from_millis(oldest_age_ms)
            > longest_wait + facts.send_timeout.max(RATE_WINDOW);
        let intake = self.intake.averages(now);
        // The window may reach back to before the first point, which would promise too much time.
        let growth = match intake {
            _ if !is_held => lasting_rate_in - rate_out,
            Some(it) if lasting_rate_in > 0.0 => lasting_rate_in.max(it.points_per_second),
            _ => lasting_rate_in,
        };
        let bytes_per_point = usage.queued_bytes as f64 / usage.queued_points as f64;

        PublisherStatus {
            name: facts.name,
            state,
            paused: facts.is_paused,
            queued_points: usage.queued_points,
            queued_bytes: usage.queued_bytes,
            oldest_age_ms,
            live_delay_ms: fresh.map_or(oldest_age_ms, |it| age_ms(it.oldest_arrival_ms)),
            overtaken_points: fresh.map_or(0, |it| usage.queued_points.saturating_sub(it.waiting)),
            backlog_goes_first: fresh.is_some() && facts.is_short_of_room,
            delivered_points: totals.delivered_points,
            delivered_messages: totals.delivered_messages,
            dead_points: facts.dead_points,
            dropped_points: totals.dropped_points,
            filtered_points: totals.filtered_points,
            missing_include_fields: Vec::new(),
            missing_exclude_fields: Vec::new(),
            sampled_records: None,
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
            disk_room_bytes: facts.disk_room_bytes,
            intake,
            outage_cover_seconds: None,
            outage_cover_limited_by: None,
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
