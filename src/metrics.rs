//! `/metrics`. The names here are a promise to dashboards: add to them, never rename them.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::registry::Registry;

use crate::certificate::Certificate;
use crate::health::{Cause, Problem};
use crate::status::Monitor;
use sdp_engine::{
    Histogram, INPUT_LABELS, InputCounters, PublisherStatus, Queue, QueueMetrics, QueueState,
    SourceStatus,
};

/// A name, its help text and where its value comes from.
type Table<F> = &'static [(&'static str, &'static str, F)];

#[rustfmt::skip]
const GAUGES: Table<fn(&PublisherStatus) -> Option<f64>> = &[
    ("queued_points", "Points that the destination has not acknowledged yet.", |s| Some(s.queued_points as f64)),
    ("queued_bytes", "Size of the queued points on disk.", |s| Some(s.queued_bytes as f64)),
    ("room_bytes", "How much the queue may still grow.", |s| s.room_bytes.map(|room| room as f64)),
    ("outage_cover_seconds", "How long an outage the queue has room for, at the traffic since the service started.", |s| s.outage_cover_seconds.map(|it| it as f64)),
    ("oldest_age_seconds", "Age of the oldest waiting point.", |s| Some(s.oldest_age_ms as f64 / 1e3)),
    ("live_delay_seconds", "Age of the oldest waiting point, not counting a backlog that fresh-first sends later.", |s| Some(s.live_delay_ms as f64 / 1e3)),
    ("overtaken_points", "Points in the backlog that fresh-first sends after new points.", |s| Some(s.overtaken_points as f64)),
    ("retained_bytes", "Delivered points kept on disk for a replay.", |s| Some(s.retained_bytes as f64)),
    ("replay_reach_seconds", "How far back a replay can reach.", |s| Some(s.replay_reach_ms.unwrap_or(0) as f64 / 1e3)),
    ("fallback_in_use", "1 while the queue drains to the fallback.", |s| Some(u8::from(s.fallback_in_use).into())),
    ("dead_points", "Dead letters held now.", |s| Some(s.dead_points as f64)),
];

#[rustfmt::skip]
const COUNTERS: Table<fn(&QueueMetrics) -> &Counter> = &[
    ("stored_points", "Points written and synced to the queue.", |m| &m.stored_points),
    ("filtered_points", "Points that did not pass include or exclude.", |m| &m.filtered_points),
    ("delivered_points", "Points that the destination acknowledged.", |m| &m.delivered_points),
    ("delivered_messages", "Messages that the destination acknowledged.", |m| &m.delivered_messages),
    ("delivered_bytes", "Size of the delivered messages, before the client's compression.", |m| &m.delivered_bytes),
    ("billable_events", "Delivered messages in 64 KB units, as Event Hubs bills them.", |m| &m.billable_events),
    ("retries", "Failed attempts to connect or send.", |m| &m.retries),
    ("splits", "Messages split in two because the destination refused them.", |m| &m.splits),
    ("full_refusals", "Requests refused because the queue had no room.", |m| &m.full_refusals),
    ("dropped_points", "Points discarded by drop-oldest or a purge.", |m| &m.dropped_points),
    ("dead_letters", "Points kept aside because they cannot be delivered as they are.", |m| &m.dead_letters),
    ("damaged_blocks", "Blocks of the queue that failed their checksum.", |m| &m.damaged_blocks),
    ("damaged_points", "Points known to be lost in damaged blocks.", |m| &m.damaged_points),
    ("replayed_points", "Retained points that were sent again and acknowledged.", |m| &m.replayed_points),
    ("transactional_id_changes", "Times that exactly-once changed its transactional id, because another producer was using it.", |m| &m.transactional_id_changes),
    ("misfit_values", "Values that did not fit their column's type in a lake, and were stored in another column.", |m| &m.misfit_values),
    ("undated_points", "Points without a time of their own, dated by their arrival.", |m| &m.undated_points),
    ("repeated_points", "Points left out because the destination already had them.", |m| &m.repeated_points),
    ("disk_errors", "Failed reads, writes, syncs and deletions.", |m| &m.disk_errors),
];

#[rustfmt::skip]
const SOURCE_COUNTERS: Table<fn(&SourceStatus) -> u64> = &[
    ("source_skipped_offsets", "Offsets that the broker deleted before they were read.", |s| s.skipped_offsets),
    ("source_damaged_offsets", "Offsets whose records failed their checksum.", |s| s.damaged_offsets),
    ("source_resent_points", "Points dropped as another forwarder's resends.", |s| s.resent_points),
];

#[rustfmt::skip]
const SOURCE_GAUGES: Table<fn(&SourceStatus) -> u64> = &[
    ("source_up", "0 while a Kafka source is paused or failing.", |s| s.error.is_none().into()),
    ("source_topics", "Topics that a source is subscribed to.", |s| s.progress.topics),
    ("source_unread_offsets", "Offsets of its partitions that a source has yet to read.", |s| s.progress.unread_offsets),
    ("source_uncommitted_offsets", "Offsets that are read, and wait for their delivery to be committed.", |s| s.progress.uncommitted_offsets),
];

#[rustfmt::skip]
const HISTOGRAMS: Table<fn(&QueueMetrics) -> &Histogram> = &[
    ("batch_points", "Points in a delivered message.", |m| &m.message_points),
    ("batch_bytes", "Size of a delivered message.", |m| &m.message_bytes),
    ("sync_seconds", "Time to write and sync a group of requests.", |m| &m.sync_seconds),
    ("delay_seconds", "From a batch's first point to the destination's acknowledgement.", |m| &m.delay_seconds),
];

pub(crate) fn render(monitor: &Monitor, certificates: Vec<Certificate>) -> String {
    let (engine, report) = (&monitor.engine, monitor.report());
    let with_queue = |mut status: PublisherStatus| {
        let queue = engine.queue(&status.name)?;
        // An orphan is named by its folder, which may have any name.
        status.name = label(&status.name);
        Some((status, queue))
    };
    let mut registry = Registry::with_prefix("sdp_forwarder");
    registry.register_collector(Box::new(Snapshot {
        problems: report.problems,
        queues: report
            .publishers
            .into_iter()
            .filter_map(with_queue)
            .collect(),
        inputs: engine.inputs().clone(),
        certificates,
        started_ms: engine.started_ms(),
        sources: report.sources,
        cursor_store_failures: engine.cursor_store_failures(),
    }));
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_text::encode(&mut text, &registry);
    text
}

/// The encoder escapes nothing.
fn label(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '"' | '\\'), "?")
}

struct Snapshot {
    problems: Vec<Problem>,
    queues: Vec<(PublisherStatus, Arc<Queue>)>,
    inputs: InputCounters,
    certificates: Vec<Certificate>,
    started_ms: u64,
    sources: Vec<SourceStatus>,
    cursor_store_failures: u64,
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        self.encode_health(&mut out)?;
        self.encode_inputs(&mut out)?;
        self.encode_senders(&mut out)?;
        self.encode_times(&mut out)?;
        self.encode_tables(&mut out)?;

        let help = "1 for the state that `admin status` shows.";
        let mut states = out.encode_descriptor("state", help, None, MetricType::Gauge)?;
        for (status, _) in &self.queues {
            for state in QueueState::ALL {
                let labels = [("publisher", &*status.name), ("state", state.as_str())];
                states
                    .encode_family(&labels)?
                    .encode_gauge(&i64::from(state == status.state))?;
            }
        }
        let help = "1 for a partition that fails while the connection holds.";
        let mut failing =
            out.encode_descriptor("partition_failing", help, None, MetricType::Gauge)?;
        for (status, _) in &self.queues {
            for fault in &status.failing_partitions {
                let labels = [
                    ("publisher", &*status.name),
                    ("partition", &fault.partition.to_string()),
                ];
                failing.encode_family(&labels)?.encode_gauge(&1_i64)?;
            }
        }
        let help = "Batches closed for sending, by cause.";
        let mut seals = out.encode_descriptor("sealed_batches", help, None, MetricType::Counter)?;
        for (status, queue) in &self.queues {
            for (cause, count) in &queue.metrics().seals {
                count.encode(
                    seals.encode_family(&[("publisher", &*status.name), ("cause", *cause)])?,
                )?;
            }
        }
        for (name, help, value) in SOURCE_GAUGES {
            let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for source in &self.sources {
                family
                    .encode_family(&[("source", &*label(&source.name))])?
                    .encode_gauge(&value(source).cast_signed())?;
            }
        }
        for (name, help, count) in SOURCE_COUNTERS {
            let mut family = out.encode_descriptor(name, help, None, MetricType::Counter)?;
            for source in &self.sources {
                ConstCounter::new(count(source))
                    .encode(family.encode_family(&[("source", &*label(&source.name))])?)?;
            }
        }
        let help = "Failed reads and writes of the cursor store.";
        let errors =
            out.encode_descriptor("cursor_store_errors", help, None, MetricType::Counter)?;
        ConstCounter::new(self.cursor_store_failures).encode(errors)?;
        let help = "Log lines dropped because standard error was not being read.";
        let lines = out.encode_descriptor("dropped_log_lines", help, None, MetricType::Counter)?;
        ConstCounter::new(crate::logging::dropped_lines()).encode(lines)?;
        let mut build =
            out.encode_descriptor("build_info", "The version.", None, MetricType::Gauge)?;
        build
            .encode_family(&[("version", env!("CARGO_PKG_VERSION"))])?
            .encode_gauge(&1_i64)
    }
}

impl Snapshot {
    fn encode_health(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let (help, gauge) = (
            "1 exactly when `admin health` would pass.",
            MetricType::Gauge,
        );
        out.encode_descriptor("healthy", help, None, gauge)?
            .encode_gauge(&i64::from(self.problems.is_empty()))?;
        let help = "1 for each cause that fails `admin health`.";
        let mut causes = out.encode_descriptor("unhealthy", help, None, gauge)?;
        for cause in Cause::ALL {
            let holds = self.problems.iter().any(|it| it.cause == cause);
            causes
                .encode_family(&[("cause", cause.label())])?
                .encode_gauge(&i64::from(holds))?;
        }
        Ok(())
    }

    fn encode_inputs(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let (inputs, counter) = (&self.inputs, MetricType::Counter);
        let help = "Points that an input accepted.";
        let mut accepted = out.encode_descriptor("accepted_points", help, None, counter)?;
        for (input, count) in INPUT_LABELS.iter().zip(&inputs.accepted) {
            count.encode(accepted.encode_family(&[("input", *input)])?)?;
        }
        let others: [(_, _, &dyn EncodeMetric); 3] = [
            (
                "refused_requests",
                "Requests that an input refused.",
                &inputs.refused,
            ),
            (
                "unacknowledged_requests",
                "Kafka requests with acks=0.",
                &inputs.unacknowledged_requests,
            ),
            (
                "duplicate_points",
                "Points that an idempotent producer sent again.",
                &inputs.duplicate_points,
            ),
        ];
        for (name, help, metric) in others {
            metric.encode(out.encode_descriptor(name, help, None, counter)?)?;
        }
        Ok(())
    }

    fn encode_senders(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let (inputs, gauge) = (self.inputs.status(), MetricType::Gauge);
        let mut open = out.encode_descriptor(
            "connections",
            "Connections open to a listener.",
            None,
            gauge,
        )?;
        for input in &inputs {
            open.encode_family(&[("input", &*input.name)])?
                .encode_gauge(&(input.traffic.connections as i64))?;
        }
        let help = "Time since the last point from this address, or from any source.";
        let mut ages = out.encode_descriptor("last_point_age_seconds", help, None, gauge)?;
        for input in &inputs {
            for sender in &input.senders {
                if let Some(age_ms) = sender.traffic.last_point_age_ms {
                    let address = sender.address.to_string();
                    ages.encode_family(&[("input", &*input.name), ("sender", &address)])?
                        .encode_gauge(&(age_ms as f64 / 1e3))?;
                }
            }
        }
        if let Some(age) = self.inputs.last_source_point_age() {
            ages.encode_family(&[("input", "source")])?
                .encode_gauge(&age.as_secs_f64())?;
        }
        Ok(())
    }

    fn encode_times(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let (name, gauge) = ("certificate_expiry_timestamp_seconds", MetricType::Gauge);
        let help = "When a certificate in use expires.";
        let mut expiries = out.encode_descriptor(name, help, None, gauge)?;
        for certificate in &self.certificates {
            let path = label(&certificate.path.to_string_lossy());
            expiries
                .encode_family(&[("file", &*path)])?
                .encode_gauge(&certificate.expires_at)?;
        }
        out.encode_descriptor(
            "start_time_seconds",
            "When the service started.",
            None,
            gauge,
        )?
        .encode_gauge(&(self.started_ms as f64 / 1e3))
    }

    fn encode_tables(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        for (name, help, value) in GAUGES {
            let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (status, _) in &self.queues {
                if let Some(value) = value(status) {
                    family
                        .encode_family(&[("publisher", &*status.name)])?
                        .encode_gauge(&value)?;
                }
            }
        }
        self.encode_table(out, COUNTERS, MetricType::Counter)?;
        self.encode_table(out, HISTOGRAMS, MetricType::Histogram)
    }

    fn encode_table<M: EncodeMetric>(
        &self,
        out: &mut DescriptorEncoder<'_>,
        table: Table<fn(&QueueMetrics) -> &M>,
        kind: MetricType,
    ) -> fmt::Result {
        for (name, help, metric) in table {
            let mut family = out.encode_descriptor(name, help, None, kind)?;
            for (status, queue) in &self.queues {
                metric(queue.metrics())
                    .encode(family.encode_family(&[("publisher", &*status.name)])?)?;
            }
        }
        Ok(())
    }
}
