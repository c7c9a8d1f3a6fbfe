//! `admin status` for people: a table, then sentences about whatever needs attention.

use std::io;

use bytesize::ByteSize;
use sdp_formats::advice;
use sdp_formats::text::counted;

use super::inputs;
use crate::config::Config;
use crate::health::Cause;
use crate::human;
use crate::logging::printable;
use crate::status::Report;
use sdp_engine::{PublisherStatus, QueueState, SampledRecords};

const HEADINGS: [&str; 9] = [
    "NAME",
    "STATE",
    "QUEUED",
    "ON DISK",
    "OLDEST",
    "IN/S",
    "OUT/S",
    "MSGS SAVED",
    "DEAD",
];
/// Beside the first, whose cause is the last error.
const MAX_PARTITIONS_LISTED: usize = 7;
const LEFT_ALIGNED: usize = 2;

pub(super) fn terminal_width() -> usize {
    let columns = rustix::termios::tcgetwinsize(io::stdout()).map(|size| usize::from(size.ws_col));
    columns.ok().filter(|&columns| columns >= 20).unwrap_or(80)
}

pub(super) fn render(report: &Report, config: &Config, width: usize) -> String {
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(
        report
            .publishers
            .iter()
            .map(|status| row(status, report.running)),
    );
    let widths: [usize; HEADINGS.len()] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let gap = if widths.iter().sum::<usize>() + 2 * (widths.len() - 1) <= width {
        "  "
    } else {
        " "
    };
    let mut text = String::new();
    for row in &rows {
        let cells =
            row.iter()
                .zip(widths)
                .enumerate()
                .map(|(column, (cell, width))| match column {
                    ..LEFT_ALIGNED => format!("{cell:<width$}"),
                    _ => format!("{cell:>width$}"),
                });
        text += &(cells.collect::<Vec<_>>().join(gap) + "\n");
    }
    if !report.running {
        text += "\nThe service is not running.\n";
        let of_copy = |drain| format!("To deliver this folder's points, use {drain}.\n");
        text.extend(advice::drain_of_copy().map(of_copy));
    }
    if let Some(cause) = &report.last_reload_error {
        let note =
            format!("The last reload failed, so the service keeps its old settings: {cause}");
        text += &format!("\n{}", human::wrap(&note, 0, width));
    }
    // The other problems stand under the queue or the input that has them.
    let of_no_queue = [
        Cause::Configuration,
        Cause::RestartNeeded,
        Cause::InputSilent,
    ];
    for problem in report
        .problems
        .iter()
        .filter(|it| of_no_queue.contains(&it.cause))
    {
        let note = format!("Check this: {}.", problem.message);
        text += &format!("\n{}", human::wrap(&note, 0, width));
    }
    for status in &report.publishers {
        let notes = notes(status, report.running);
        if !notes.is_empty() {
            text += &format!("\n{}\n", printable(&status.name));
            text.extend(notes.iter().map(|note| human::wrap(note, 2, width)));
        }
    }
    for input in report.inputs.iter().filter(|_| report.running) {
        let is_on = match &*input.name {
            "http" => config.http.is_some(),
            _ => config.kafka.is_some(),
        };
        if is_on || !input.senders.is_empty() {
            text += &inputs::render(input, width);
        }
    }
    for source in &report.sources {
        text += &format!("\nsource {}\n", printable(&source.name));
        let read = counted(human::count(source.read_points as f64), "point");
        let (topic, progress) = (printable(&source.topic), source.progress);
        let mut note = match progress.topics {
            0 | 1 => format!("{read} read from {topic}."),
            count => format!("{read} read from the {count} topics that match {topic}."),
        };
        if progress.unread_offsets + progress.uncommitted_offsets > 0 {
            note += &format!(
                " Lag: {} offsets are unread, and {} will be committed once their points are \
                 delivered.",
                human::count(progress.unread_offsets as f64),
                human::count(progress.uncommitted_offsets as f64)
            );
        }
        text += &human::wrap(&note, 2, width);
        if source.skipped_offsets > 0 {
            let note = format!(
                "{} offsets were deleted before they could be read.",
                source.skipped_offsets
            );
            text += &human::wrap(&note, 2, width);
        }
        if source.damaged_offsets > 0 {
            let note = format!(
                "{} offsets were damaged on the broker.",
                source.damaged_offsets
            );
            text += &human::wrap(&note, 2, width);
        }
        text.extend(
            source
                .error
                .iter()
                .map(|error| human::wrap(&format!("Not reading: {error}"), 2, width)),
        );
    }
    text
}

fn row(status: &PublisherStatus, running: bool) -> [String; HEADINGS.len()] {
    let shown_if = |known: bool, text: String| if known { text } else { "-".into() };
    let fewer = 1.0 - status.delivered_messages as f64 / status.delivered_points as f64;
    [
        printable(&status.name),
        status.state.as_str().into(),
        human::count(status.queued_points as f64),
        ByteSize(status.queued_bytes).to_string(),
        shown_if(
            status.queued_points > 0,
            human::duration(status.oldest_age_ms / 1000),
        ),
        shown_if(running, human::rate(status.points_in_per_second)),
        shown_if(running, human::rate(status.points_out_per_second)),
        shown_if(
            status.delivered_points > 0,
            format!("{:.1}%", fewer * 100.0),
        ),
        human::count(status.dead_points as f64),
    ]
}

/// SevOne polls every five minutes by default, and less than three polls may mislead.
pub(super) const TRUSTED_SECONDS: f64 = 900.0;

pub(super) fn cover_note(seconds: u64, room_bytes: u64, limited_by: Option<&str>) -> String {
    let outage = format!(
        "The queue has room for an outage of {}",
        human::duration(seconds)
    );
    match limited_by.map(printable) {
        Some(other) => format!(
            "{outage}. After that the queue of {other} is full, and the sender that feeds both is \
             refused."
        ),
        None => format!("{outage} ({} left).", ByteSize(room_bytes)),
    }
}

fn notes(status: &PublisherStatus, running: bool) -> Vec<String> {
    let name = &*status.name;
    let mut notes = Vec::new();
    let only_retains = status.queued_points + status.dead_points == 0
        && status.retained_bytes > 0
        && status.input_topics.is_empty();
    match status.state {
        QueueState::Orphaned if only_retains => notes.push(format!(
            "This queue has no publisher, and holds only retained points, which were delivered. \
             You can leave them for a replay, or delete them with {}.",
            advice::admin("purge", &[name])
        )),
        QueueState::Orphaned => notes.push(format!(
            "This queue has no publisher, so nothing is delivered. Put the publisher back in the \
             configuration, set {} on a publisher whose own queue is empty, or run {} or {}.",
            advice::setting("renamed-from", name),
            advice::admin("move", &[name, "TO"]),
            advice::admin("purge", &[name])
        )),
        QueueState::Full => notes.push(
            "The queue is full, and senders are being refused. Restore delivery, raise max-bytes \
             or free some disk space."
                .into(),
        ),
        _ => {}
    }
    if status.input_topics.iter().any(|it| *it != status.name) {
        let topics = printable(&status.input_topics.join(", "));
        notes.push(format!("Input topics: {topics}."));
    }
    let advice = [
        &status.possible_double_feed,
        &status.remembered_topic_in_use,
        &status.unfed,
        &status.unconfirmed_delivery,
    ];
    notes.extend(
        advice
            .into_iter()
            .flatten()
            .map(|it| format!("Check this: {it}.")),
    );
    notes.extend(
        status
            .awaiting_schema
            .iter()
            .map(|it| format!("Points wait for a schema: {it}")),
    );
    if let Some(cause) = &status.fallback_cause {
        notes.push(format!(
            "The fallback is in use. State of the first destination: {cause}"
        ));
    }
    if let Some(reach_ms) = status.replay_reach_ms {
        notes.push(format!(
            "A replay can go back {} ({} retained).",
            human::duration(reach_ms / 1000),
            ByteSize(status.retained_bytes)
        ));
    }
    if let Some(replay) = &status.replay {
        let waits = replay.error.as_ref().map_or(String::new(), |cause| {
            format!(" The replay is waiting: {cause}")
        });
        notes.push(format!(
            "Replaying to {}: {} of {} points.{waits}",
            printable(&replay.to),
            replay.sent_points,
            replay.points
        ));
    }
    if status.paused {
        notes.push(format!(
            "Delivery is paused until you run {}.",
            advice::admin("resume", &[name])
        ));
    }
    if let Some(error) = &status.last_error {
        let ago = human::duration(status.last_error_age_ms.unwrap_or(0) / 1000);
        notes.push(match status.failing_for_ms {
            Some(ms) => format!("Failing for {}: {error}", human::duration(ms / 1000)),
            None => format!("Last error, {ago} ago: {error}"),
        });
    }
    for fault in status
        .failing_partitions
        .iter()
        .skip(1)
        .take(MAX_PARTITIONS_LISTED)
    {
        notes.push(format!("Partition {}: {}", fault.partition, fault.cause));
    }
    notes.extend(
        status
            .bottleneck
            .iter()
            .map(|cause| format!("Bottleneck: {cause}")),
    );
    if status.overtaken_points > 0 {
        let delay = human::duration(status.live_delay_ms / 1000);
        let order = match status.backlog_goes_first {
            true => format!(
                "The backlog goes first until the queue has more room, and new points have waited {delay}. The backlog"
            ),
            false => {
                format!("New points go first, with a delay of {delay}. The backlog behind them")
            }
        };
        notes.push(format!(
            "{order} has {} points, and the oldest has waited {}.",
            human::count(status.overtaken_points as f64),
            human::duration(status.oldest_age_ms / 1000)
        ));
    }
    let room = ByteSize(status.room_bytes.unwrap_or(0));
    let limit = match status.disk_room_bytes == status.room_bytes {
        true => "the disk's free space",
        false => "max-bytes",
    };
    let is_accepting = running
        && !matches!(
            status.state,
            QueueState::Full | QueueState::DiskError | QueueState::Orphaned
        );
    match (status.full_in_seconds, status.drained_in_seconds) {
        _ if status.disk_room_bytes == Some(0) && is_accepting => notes.push(
            "The disk's free space is below min-free. Points are still accepted while the backlog \
             is small, up to 1 MiB, and refused after that. Free some space, or lower min-free."
                .into(),
        ),
        (Some(seconds), _) => notes.push(format!(
            "At this rate the queue is full in {} ({room} of room left, limited by {limit}).",
            human::duration(seconds)
        )),
        (_, Some(seconds)) => notes.push(format!(
            "At this rate the backlog is delivered in {}.",
            human::duration(seconds)
        )),
        _ if status.failing_for_ms.is_some() => notes.push(format!(
            "The queue has {room} of room left, limited by {limit}."
        )),
        _ => notes.extend(status.outage_cover_seconds.map(|seconds| {
            let limited_by = status.outage_cover_limited_by.as_deref();
            let note = cover_note(seconds, room.as_u64(), limited_by);
            match status
                .intake
                .is_some_and(|it| it.measured_seconds < TRUSTED_SECONDS)
            {
                true => note + " This is an early estimate, from less than 15 minutes of traffic.",
                false => note,
            }
        })),
    }
    if status.dead_points > 0 {
        notes.push(format!(
            "Dead letters: {}. See {}.",
            status.dead_points,
            advice::admin("dead list", &[name])
        ));
    }
    notes.extend(status.sampled_records.iter().filter_map(of_samples));
    if status.filtered_points > 0 {
        notes.push(format!(
            "Points left out by include or exclude: {}.",
            status.filtered_points
        ));
    }
    for (key, fields, effect) in [
        ("include", &status.missing_include_fields, "no point passes"),
        (
            "exclude",
            &status.missing_exclude_fields,
            "it excludes nothing",
        ),
    ] {
        notes.extend(fields.iter().map(|field| {
            let field = printable(field);
            format!(
                "Check this: no recent point has the field `{field}` that {key} tests, so \
                 {effect}."
            )
        }));
    }
    if let Some(last) = &status.last_misfit {
        notes.push(format!(
            "Misfits: {} values did not fit their column's type, and were stored in another \
             column. The latest: {last}.",
            status.misfit_values
        ));
    }
    if status.undated_points > 0 {
        notes.push(format!(
            "Points with no time in time-fields, dated by their arrival: {}.",
            status.undated_points
        ));
    }
    if status.dropped_points > 0 {
        notes.push(format!(
            "Points dropped by drop-oldest or a purge: {}.",
            status.dropped_points
        ));
    }
    if status.damaged_blocks > 0 {
        notes.push(format!(
            "Damaged blocks skipped: {}, with {} points known lost. Check the disk. The damaged \
             data is saved in the queue's damaged/ folder.",
            status.damaged_blocks, status.damaged_points
        ));
    }
    notes
}

fn of_samples(sampled: &SampledRecords) -> Option<String> {
    let (records, unreadable) = (sampled.records, sampled.unreadable);
    let some = format!("Of the last {records} records sampled, {unreadable}");
    Some(match (&sampled.advice, sampled.pass_unread) {
        (None, true) => format!("The last {records} records sampled could be batched."),
        (None, false) => return None,
        (Some(advice), true) => format!("{some} could not be batched: {advice}."),
        (Some(advice), false) => format!("{some} cannot be read: {advice}."),
    })
}
