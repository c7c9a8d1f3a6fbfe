//! `admin parity`: whether two outputs hold the same points, in any order and wrapping.

mod canonical;
mod lake;
mod operand;
mod summary;
mod topic;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use sdp_destination::DEFAULT_TIME_FIELDS;
use serde::{Deserialize, Serialize};

use self::operand::Operand;
use self::summary::{Scope, Summary};
use super::moment::Moment;
use crate::config;
use crate::logging::printable;

const MAX_LISTED: usize = 10;
const MAX_DAYS_LISTED: usize = 400;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Arguments {
    /// A lake folder, a file of points, kafka://HOST:PORT/TOPIC, or the name of a publisher or
    /// source (NAME:TOPIC for another topic on its brokers)
    a: String,
    /// The same, for the other side
    b: String,
    /// The fields that make a point's key, with commas or colons between them
    #[arg(long, value_name = "FIELDS", default_value = "deviceId,objectId")]
    key_fields: Vec<String>,
    /// Compare only the points whose own time is this or later: a date, a time, or an age such as 2h
    #[arg(long, value_name = "T")]
    since: Option<Moment>,
    /// Compare only the points whose own time is before this
    #[arg(long, value_name = "T")]
    until: Option<Moment>,
    /// The fields that hold a point's time [default: the lake's, or time,timestamp]
    #[arg(long, value_name = "FIELDS", value_delimiter = ',')]
    time_fields: Vec<String>,
}

pub fn run(config_file: &Path, arguments: &Arguments) -> anyhow::Result<()> {
    let operands = [&arguments.a, &arguments.b].map(|text| Operand::parse(text, config_file));
    let [a, b] = operands;
    let (a, b) = (a?, b?);
    let lakes = Vec::from_iter([&a, &b].into_iter().filter_map(Operand::lake));
    let scope = Scope {
        key_fields: (arguments.key_fields.iter())
            .flat_map(|text| config::key_field_names(text))
            .collect(),
        time_fields: time_fields(config_file, arguments),
        micros: Moment::range(arguments.since, arguments.until)?,
        as_stored: (!lakes.is_empty())
            .then(|| lake::as_stored_in(&lakes))
            .transpose()?,
    };
    let summarise = |operand: &Operand, text: &str| {
        let summary = operand.summarise(&scope);
        summary.with_context(|| format!("cannot read {}", printable(text)))
    };
    let (a, b) = (summarise(&a, &arguments.a)?, summarise(&b, &arguments.b)?);
    let differences = differences(&a, &b);
    let mut text = format!("{:16}{:>14}{:>14}\n", "", "A", "B");
    for (what, count) in [
        ("rows", (|it| it.whole.count) as fn(&Summary) -> u64),
        ("distinct keys", |it| it.keys.len() as u64),
        ("fields", |it| it.fields.len() as u64),
        ("days", |it| it.days.keys().flatten().count() as u64),
        ("resends ignored", |it| it.resent),
    ]
    .into_iter()
    .chain(
        scope
            .micros
            .is_some()
            .then_some(("out of range", (|it| it.left_out) as fn(&Summary) -> u64)),
    ) {
        text += &format!("{what:16}{:>14}{:>14}\n", count(&a), count(&b));
    }
    text += "\n";
    text.extend(differences.iter().map(|line| printable(line) + "\n"));
    let undated = a.undated + b.undated;
    ensure!(
        a.whole.count + b.whole.count > 0,
        "no row was compared: {}",
        why_no_rows(a.left_out + b.left_out, undated)
    );
    if undated > 0 {
        text += &format!("{undated} rows have no time, and were not compared.\n");
    }
    if differences.is_empty() {
        text += "Both hold the same points.\n";
    }
    // The verdict stands even if the reader has left.
    let written = io::stdout().write_all(text.as_bytes());
    ensure!(differences.is_empty(), "the two outputs differ");
    Ok(written?)
}

fn why_no_rows(out_of_range: u64, undated: u64) -> String {
    match (out_of_range, undated) {
        (0, 0) => "both outputs are empty; check their names, or wait for points".into(),
        (_, 0) => format!("all {out_of_range} are outside the period; widen --since or --until"),
        _ => format!("{undated} have no time; name their field with --time-fields"),
    }
}

/// Those of a publisher that is named, or else of the first that has any.
fn time_fields(config_file: &Path, arguments: &Arguments) -> Vec<String> {
    if !arguments.time_fields.is_empty() {
        return arguments.time_fields.clone();
    }
    let mut publishers = config::load_for_admin(config_file)
        .map(|it| it.publishers)
        .unwrap_or_default();
    publishers.sort_by_key(|it| it.name != arguments.a && it.name != arguments.b);
    let configured = publishers
        .iter()
        .find_map(|it| it.destination.time_fields());
    configured.map_or(
        DEFAULT_TIME_FIELDS.map(String::from).into(),
        <[String]>::to_vec,
    )
}

fn differences(a: &Summary, b: &Summary) -> Vec<String> {
    let mut lines = Vec::new();
    let (rows_a, rows_b) = (a.whole.count, b.whole.count);
    if rows_a != rows_b {
        let fewer = if rows_a < rows_b { "A" } else { "B" };
        lines.push(format!(
            "rows: {fewer} has {} fewer",
            rows_a.abs_diff(rows_b)
        ));
    }
    for (what, a, b) in [("key", &a.keys, &b.keys), ("field", &a.fields, &b.fields)] {
        let differing: BTreeSet<&String> = (a.keys().chain(b.keys()))
            .filter(|name| a.get(*name) != b.get(*name))
            .collect();
        for name in differing.iter().take(MAX_LISTED) {
            let [in_a, in_b] = [a, b].map(|side| side.get(*name).map_or(0, |it| it.count));
            lines.push(match in_a == in_b {
                true => format!("{what} {name}: values differ"),
                false => format!("{what} {name}: {in_a} rows in A, {in_b} in B"),
            });
        }
        if differing.len() > MAX_LISTED {
            lines.push(format!("and {} more {what}s", differing.len() - MAX_LISTED));
        }
    }
    if lines.is_empty() && a.whole != b.whole {
        lines.push("the same values are paired differently in rows".into());
    }
    let differing: BTreeSet<_> = (a.days.keys().chain(b.days.keys()))
        .filter(|day| a.days.get(day) != b.days.get(day))
        .collect();
    for day in differing.iter().take(MAX_DAYS_LISTED) {
        let [in_a, in_b] = [a, b].map(|side| side.days.get(day).map_or(0, |it| it.count));
        let name = day.map_or("without a time".into(), |day| format!("day {day}"));
        let note = if in_a == in_b {
            ", and their values differ"
        } else {
            ""
        };
        lines.push(format!("{name}: {in_a} rows in A, {in_b} in B{note}"));
    }
    if differing.len() > MAX_DAYS_LISTED {
        lines.push(format!(
            "and {} more days",
            differing.len() - MAX_DAYS_LISTED
        ));
    }
    lines
}
