//! A plan for people.

use bytesize::ByteSize;

use super::figures::{Delivery, OUTAGE_HOURS, Plan, PublisherPlan};
use crate::admin::table::{TRUSTED_SECONDS, cover_note};
use crate::human;
use crate::logging::printable;

/// With fewer points than this in a sync, the blocks' headers take much of the log.
const FEW_POINTS_PER_SYNC: f64 = 5.0;

pub(super) fn render(plan: &Plan, width: usize) -> String {
    let of_publisher = |publisher: &PublisherPlan| {
        let name = printable(&publisher.name);
        format!("{name}\n{}", paragraphs(publisher, width))
    };
    let mut parts = Vec::from_iter(plan.publishers.iter().map(of_publisher));
    parts.extend(disk(plan).map(|it| human::wrap(&it, 0, width)));
    parts.join("\n")
}

fn paragraphs(plan: &PublisherPlan, width: usize) -> String {
    let say = |sentence: &str| human::wrap(sentence, 2, width);
    let (Some(stored_bytes), Some(cover_seconds)) =
        (plan.stored_bytes_per_point, plan.outage_cover_seconds)
    else {
        return say(
            "No point has been queued since the service started, so there is nothing to measure. If \
             this host is a standby, use the plan of its active peer.",
        );
    };
    let mut text = say(&format!(
        "Measured {} points/s over {}, at {stored_bytes:.0} bytes per point on disk.",
        human::rate(plan.points_per_second),
        human::duration(plan.measured_seconds as u64),
    ));
    if plan.measured_seconds < TRUSTED_SECONDS {
        text += &say(
            "SDP sends in bursts, so this is too short to rely on. Run the plan again after 15 \
             minutes of traffic.",
        );
    }
    if let Some(points) = plan.points_per_sync.filter(|it| *it < FEW_POINTS_PER_SYNC) {
        text += &say(&format!(
            "Each fsync writes only {points:.1} points. If the sender put more points in a \
             request, each would use less disk space."
        ));
    }
    let limited_by = plan.outage_cover_limited_by.as_deref();
    text += &say(&cover_note(cover_seconds, plan.room_bytes, limited_by));
    for size in &plan.max_bytes {
        let (hours, setting) = (size.outage_hours, size.setting());
        text += &format!("  For an outage of {hours:>2} hours, set max-bytes: {setting}\n");
    }
    let Some(configured) = &plan.as_configured else {
        return text;
    };
    text += &say(&format!("As configured: {}", figures(configured)));
    match &plan.advised {
        None => text += &say("The records cannot be batched; `admin status` says why."),
        Some(advised) if advised.settings == configured.settings => {
            text += &say("The current batch settings suit this traffic.");
        }
        Some(advised) => {
            text += &say(&format!(
                "With the recommended settings below: {}",
                figures(advised)
            ));
            text += &settings(advised);
        }
    }
    text
}

fn figures(delivery: &Delivery) -> String {
    let flow = &delivery.flow;
    let mut text = format!(
        "{} messages/s of {} each.",
        human::rate(flow.messages_per_second),
        ByteSize(flow.bytes_per_message as u64)
    );
    if let Some(bill) = &delivery.event_hubs {
        text += &format!(
            " Throughput units: {}. Billed events: {} per message, {} per month.",
            bill.throughput_units,
            bill.billed_events_per_message,
            human::count(bill.billed_events_per_month as f64)
        );
    }
    text
}

/// They are indented as on a publisher.
fn settings(delivery: &Delivery) -> String {
    let settings = &delivery.settings;
    let mut lines = vec![
        "enable-batching: true".to_owned(),
        format!("batch-size: {}", settings.batch_size),
        format!("batch-max-wait-ms: {}", settings.batch_max_wait_ms),
    ];
    if delivery.event_hubs.is_some() {
        lines.push(format!("batch-max-bytes: {}", settings.batch_max_bytes));
        lines.push(match settings.batch_lanes {
            1 => "batch-lanes: 1".into(),
            lanes => format!("batch-lanes: {lanes}   # the hub needs as many partitions"),
        });
    }
    lines.iter().map(|line| format!("      {line}\n")).collect()
}

fn disk(plan: &Plan) -> Option<String> {
    let room_bytes = plan.disk_room_bytes?;
    let needed_bytes = |hours| -> u64 {
        let sizes = plan.publishers.iter().flat_map(|it| &it.max_bytes);
        let sizes = sizes.filter(|it| it.outage_hours == hours);
        sizes.map(|it| it.bytes).sum()
    };
    let mut text = format!(
        "The disk has {} of room for the queues.",
        ByteSize(room_bytes)
    );
    if let Some(hours) = (OUTAGE_HOURS.into_iter()).find(|it| needed_bytes(*it) > room_bytes) {
        let needed = ByteSize(needed_bytes(hours));
        text +=
            &format!(" That is too little for an outage of {hours} hours, which needs {needed}.");
    }
    Some(text)
}
