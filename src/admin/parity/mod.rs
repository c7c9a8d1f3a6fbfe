//! `admin parity`: whether two outputs hold the same points, in any order and wrapping.

mod operand;
mod resends;
mod summary;
mod topic;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use self::operand::Operand;
use self::summary::Summary;
use crate::logging::printable;

const MAX_LISTED: usize = 10;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Arguments {
    /// A lake folder, a file of points, kafka://HOST:PORT/TOPIC, or the name of a publisher or
    /// source (NAME:TOPIC for another topic on its brokers)
    a: String,
    /// The same, for the other side
    b: String,
    /// The fields that make a point's key
    #[arg(
        long,
        value_name = "FIELDS",
        value_delimiter = ',',
        default_value = "deviceId,objectId"
    )]
    key_fields: Vec<String>,
}

pub fn run(config_file: &Path, arguments: &Arguments) -> anyhow::Result<()> {
    let operands = [&arguments.a, &arguments.b].map(|text| Operand::parse(text, config_file));
    let [a, b] = operands;
    let (a, b) = (a?, b?);
    let summarise = |operand: &Operand, text: &str| {
        let summary = operand.summarise(&arguments.key_fields);
        summary.with_context(|| format!("cannot read {}", printable(text)))
    };
    let (a, b) = (summarise(&a, &arguments.a)?, summarise(&b, &arguments.b)?);
    let differences = differences(&a, &b);
    let mut text = format!("{:16}{:>14}{:>14}\n", "", "A", "B");
    for (what, count) in [
        ("rows", (|it| it.whole.count) as fn(&Summary) -> u64),
        ("distinct keys", |it| it.keys.len() as u64),
        ("fields", |it| it.fields.len() as u64),
        ("resends ignored", |it| it.resent),
    ] {
        text += &format!("{what:16}{:>14}{:>14}\n", count(&a), count(&b));
    }
    text += "\n";
    text.extend(differences.iter().map(|line| printable(line) + "\n"));
    if differences.is_empty() {
        text += "Both hold the same points.\n";
    }
    // The verdict stands even if the reader has left.
    let written = io::stdout().write_all(text.as_bytes());
    ensure!(differences.is_empty(), "the two outputs differ");
    Ok(written?)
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
    lines
}
