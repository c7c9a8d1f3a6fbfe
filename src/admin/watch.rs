//! `admin status --watch`.

use std::collections::{HashMap, VecDeque};
use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::Duration;

use super::place::Place;
use super::status::status;
use super::table;
use crate::clock::now_ms;
use crate::human;
use crate::logging::printable;
use crate::status::Report;

const PERIOD: Duration = Duration::from_secs(1);
const SAMPLES: usize = 60;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Runs until it is interrupted, and outlasts a restart of the service.
pub(super) fn run(place: &Place, json: bool) -> anyhow::Result<()> {
    let mut history = HashMap::new();
    let mut latest = Ok(status(place)?);
    loop {
        let frame = match latest {
            Ok(report) if json => serde_json::to_string(&report)? + "\n",
            Ok(report) => redrawn(&draw(&report, place, &mut history)),
            Err(error) if json => {
                serde_json::json!({ "error": format!("{error:#}") }).to_string() + "\n"
            }
            Err(error) => redrawn(&format!("{error:#}\n")),
        };
        io::stdout().write_all(frame.as_bytes())?;
        io::stdout().flush()?;
        thread::sleep(PERIOD);
        latest = status(place);
    }
}

/// Overwrites the screen line by line, which does not flicker as clearing it does.
fn redrawn(text: &str) -> String {
    match io::stdout().is_terminal() {
        true => format!("\x1b[H{}\x1b[J", text.replace('\n', "\x1b[K\n")),
        false => format!("{text}\n"),
    }
}

fn draw(report: &Report, place: &Place, history: &mut HashMap<String, VecDeque<u64>>) -> String {
    let (width, now) = (
        table::terminal_width(),
        sdp_formats::time::rfc3339(now_ms()),
    );
    let mut text = format!(
        "{}\nQueued points, one bar per second, up to {} UTC\n",
        table::render(report, &place.config, width),
        &now[11..19]
    );
    let names = report
        .publishers
        .iter()
        .map(|status| printable(&status.name));
    let name_width = names
        .clone()
        .map(|name| name.chars().count())
        .max()
        .unwrap_or(0);
    let bars = width
        .saturating_sub(name_width + " ".len() + " peak 1.00M".len() + 1)
        .min(SAMPLES);
    for (status, name) in report.publishers.iter().zip(names) {
        let samples = history.entry(status.name.clone()).or_default();
        samples.push_back(status.queued_points);
        samples.drain(..samples.len().saturating_sub(bars));
        let peak = samples.iter().copied().max().unwrap_or(0);
        let bar =
            |&points: &u64| BARS[(points * (BARS.len() as u64 - 1)).div_ceil(peak.max(1)) as usize];
        let chart: String = samples.iter().map(bar).collect();
        text += &format!(
            "{name:<name_width$} {chart:>bars$} peak {}\n",
            human::count(peak as f64)
        );
    }
    text
}
