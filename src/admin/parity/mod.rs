//! `admin parity`: whether two outputs hold the same points, in any order and wrapping.

mod canonical;
mod condition;
mod lake;
mod operand;
mod summary;
mod topic;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use sdp_destination::DEFAULT_TIME_FIELDS;
use sdp_formats::text::counted;
use serde::{Deserialize, Serialize};

use self::condition::{Condition, Conditions};
use self::operand::{Operand, Side};
use self::summary::{Scope, Summary};
use super::moment::Moment;
use crate::config;
use crate::logging::printable;

const MAX_LISTED: usize = 10;
const MAX_DAYS_LISTED: usize = 400;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Arguments {
    /// The first side: kafka://HOST:PORT/TOPIC, a file of points, a folder of Parquet files, or
    /// the name of a publisher or source (NAME:TOPIC reads another topic on its brokers)
    a: String,
    /// The second side, in any of the same forms
    b: String,
    /// Report differences by these fields, separated by commas or colons
    #[arg(long, value_name = "FIELDS", default_value = "deviceId,objectId")]
    key_fields: Vec<String>,
    /// Compare only the points whose top-level field has this value. If you repeat the
    /// option, each field must have one of the values given for it
    #[arg(long = "where", value_name = "FIELD=VALUE")]
    conditions: Vec<Condition>,
    /// Compare only the points whose time field is this or later: a time such as
    /// 2026-09-21T14:00:00Z, a date, or an age such as 2h
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// Compare only the points whose time field is before this
    #[arg(long, value_name = "TIME")]
    until: Option<Moment>,
    /// With --since, read each topic from its beginning instead of seeking by timestamp
    #[arg(long, requires = "since")]
    whole_topic: bool,
    /// The fields that hold a point's time [default: the configured time-fields, or
    /// time,timestamp]
    #[arg(long, value_name = "FIELDS", value_delimiter = ',')]
    time_fields: Vec<String>,
}

pub fn run(config_file: &Path, arguments: &Arguments) -> anyhow::Result<()> {
    let a = Operand::parse(&arguments.a, &arguments.b, config_file)?;
    let b = Operand::parse(&arguments.b, &arguments.a, config_file)?;
    let lakes = Vec::from_iter([&a, &b].into_iter().filter_map(Operand::lake));
    let scope = Scope {
        key_fields: (arguments.key_fields.iter())
            .flat_map(|text| config::key_field_names(text))
            .collect(),
        time_fields: time_fields(config_file, arguments),
        micros: Moment::range(arguments.since, arguments.until)?,
        conditions: Conditions::new(&arguments.conditions),
        as_stored: (!lakes.is_empty())
            .then(|| lake::as_stored_in(&lakes))
            .transpose()?,
    };
    let seeks = arguments.since.is_some() && !arguments.whole_topic;
    let seek_ms = (scope.micros.as_ref().filter(|_| seeks)).map(|it| it.start.div_euclid(1000));
    let unreadable = |text: &str| format!("cannot read {}", printable(text));
    let read = |operand: &Operand, text: &str| {
        (operand.read(&scope, seek_ms)).with_context(|| unreadable(text))
    };
    let (mut a, mut b) = (read(&a, &arguments.a)?, read(&b, &arguments.b)?);
    let doubt = differences(&a.summary, &b.summary).into_iter().next();
    if let Some(first) = doubt.filter(|_| may_agree_after_all(&a, &b)) {
        // The verdict does not depend on anyone reading this.
        let _ = writeln!(
            io::stderr(),
            "warning: so far they differ ({}); reading the {} earlier offsets too, in case their \
             points' clocks were ahead",
            printable(&first),
            a.unread_offsets() + b.unread_offsets()
        );
        a.read_rest().with_context(|| unreadable(&arguments.a))?;
        b.read_rest().with_context(|| unreadable(&arguments.b))?;
    }
    report([&a, &b], &scope)
}

/// Whether the records that a seek has passed over could make up for the difference.
fn may_agree_after_all(a: &Side, b: &Side) -> bool {
    match (a.unread_offsets(), b.unread_offsets()) {
        (0, 0) => false,
        (_, 0) => a.summary.lacks_rows_of(&b.summary),
        (0, _) => b.summary.lacks_rows_of(&a.summary),
        _ => true,
    }
}

fn report(sides: [&Side; 2], scope: &Scope) -> anyhow::Result<()> {
    let [a, b] = sides.map(|it| &it.summary);
    let mut differences = differences(a, b);
    differences.extend(unreadable_difference(a, b));
    let mut text = table(sides, scope) + "\n";
    text.extend(differences.iter().map(|line| printable(line) + "\n"));
    ensure!(
        a.whole.count + b.whole.count > 0,
        "no row was compared: {}",
        why_no_rows(sides)
    );
    if let undated @ 1.. = a.undated + b.undated {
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

/// Any record that cannot be read may be one that `--where` would select.
fn unreadable_difference(a: &Summary, b: &Summary) -> Option<String> {
    (a.unmatchable != b.unmatchable).then(|| {
        format!(
            "unreadable: {} records in A and {} in B are not JSON or Avro of a known schema, so \
             --where cannot be applied to them, and they differ between the sides. They are \
             probably other publishers' Avro on a shared topic. Compare a topic without them or, \
             if you know where they come from, ignore this line",
            a.unmatchable.count, b.unmatchable.count
        )
    })
}

fn table(sides: [&Side; 2], scope: &Scope) -> String {
    let mut text = format!("{:16}{:>14}{:>14}\n", "", "A", "B");
    let mut add = |what: &str, count: fn(&Side) -> u64| {
        let [a, b] = sides.map(count);
        text += &format!("{what:16}{a:>14}{b:>14}\n");
    };
    add("rows", |it| it.summary.whole.count);
    add("distinct keys", |it| it.summary.keys.len() as u64);
    add("fields", |it| it.summary.fields.len() as u64);
    add("days", |it| it.summary.days.keys().flatten().count() as u64);
    add("resends ignored", |it| it.summary.resent);
    if !scope.conditions.is_empty() {
        add("not matching", |it| it.summary.unmatched);
        add("unreadable", |it| it.summary.unmatchable.count);
    }
    if scope.micros.is_some() {
        add("out of range", |it| it.summary.left_out);
    }
    if sides.iter().any(|it| it.unread_offsets() > 0) {
        add("offsets skipped", Side::unread_offsets);
    }
    text
}

fn why_no_rows(sides: [&Side; 2]) -> String {
    let both = |count: fn(&Side) -> u64| sides.map(count).iter().sum::<u64>();
    let (out_of_range, undated) = (
        both(|it| it.summary.left_out),
        both(|it| it.summary.undated),
    );
    let unmatched = both(|it| it.summary.unmatched + it.summary.unmatchable.count);
    match (out_of_range, undated) {
        (0, _) if unmatched > 0 => format!(
            "none of the {unmatched} rows that were read matches --where; check the field's name \
             and its value, and their letter case"
        ),
        (0, _) if both(Side::unread_offsets) > 0 => {
            "the topic has no record of the period; widen --since".into()
        }
        (0, _) => "both outputs are empty; check their names, or wait for points".into(),
        (_, 0) => {
            format!("all {out_of_range} rows are outside the period; widen --since or --until")
        }
        _ => format!("{undated} rows have no time; name their time field with --time-fields"),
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
                false => format!("{what} {name}: {} in A, {in_b} in B", counted(in_a, "row")),
            });
        }
        if differing.len() > MAX_LISTED {
            lines.push(format!("and {} more {what}s", differing.len() - MAX_LISTED));
        }
    }
    if lines.is_empty() && a.whole != b.whole {
        lines.push("both sides have the same values, but combined into different rows".into());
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
        lines.push(format!(
            "{name}: {} in A, {in_b} in B{note}",
            counted(in_a, "row")
        ));
    }
    if differing.len() > MAX_DAYS_LISTED {
        lines.push(format!(
            "and {} more days",
            differing.len() - MAX_DAYS_LISTED
        ));
    }
    lines
}
