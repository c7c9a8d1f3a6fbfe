//! The input side of `admin status`: who sends, and who is refused.

use sdp_engine::{InputStatus, Traffic};
use sdp_formats::text::counted;

use crate::human;

const MAX_SENDERS_LISTED: usize = 8;

pub(super) fn render(input: &InputStatus, width: usize) -> String {
    let mut senders: Vec<_> = input.senders.iter().collect();
    senders.sort_by_key(|it| {
        let ages = [it.traffic.last_error_age_ms, it.traffic.last_point_age_ms];
        ages.into_iter().flatten().min().unwrap_or(u64::MAX)
    });
    let mut notes = Vec::new();
    for sender in senders.iter().take(MAX_SENDERS_LISTED) {
        notes.push(format!("{}: {}", sender.address, flow(&sender.traffic)));
        notes.extend(refusal(&sender.traffic).map(|it| format!("{} {it}", sender.address)));
    }
    match senders.len() {
        0 => notes.push(
            "No sender is connected, and no point has arrived since the service started.".into(),
        ),
        1..=MAX_SENDERS_LISTED => {}
        _ => notes.push(format!(
            "All senders together: {} `--json` lists more senders.",
            flow(&input.traffic)
        )),
    }
    let notes: String = notes.iter().map(|it| human::wrap(it, 2, width)).collect();
    format!("\ninput {}\n{notes}", input.name)
}

fn flow(traffic: &Traffic) -> String {
    let connections = match traffic.connections {
        0 => "no connection open now".into(),
        count => counted(count, "connection"),
    };
    match traffic.last_point_age_ms {
        None => format!("{connections}, no points."),
        Some(age_ms) => format!(
            "{connections}, {} points/s, {} in total, the last {} ago.",
            human::rate(traffic.points_per_second),
            counted(human::count(traffic.accepted_points as f64), "point"),
            human::duration(age_ms / 1000)
        ),
    }
}

fn refusal(traffic: &Traffic) -> Option<String> {
    let (cause, age_ms) = traffic.last_error.as_ref().zip(traffic.last_error_age_ms)?;
    let (count, ago) = (traffic.refused_requests, human::duration(age_ms / 1000));
    Some(format!(
        "was refused {ago} ago (refusals so far: {count}): {cause}"
    ))
}
