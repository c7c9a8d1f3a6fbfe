//! The benchmark. It prints Markdown, and fails if a point does not arrive.

mod backlog;
mod bench;
mod brokers;
mod contender;
mod exactly_once;
mod filter;
mod fresh;
mod indexing;
#[cfg(feature = "parquet")]
mod lake;
mod links;
mod measure;
mod otlp;
mod plot;
mod rates;
mod savings;
mod senders;
mod sink;
mod sizes;
mod splunk;
mod steady;
mod websockets;
mod workload;

use std::path::PathBuf;

use clap::Parser;

use self::bench::Bench;
use self::workload::Workload;

type Section = (&'static str, fn(&Bench));

/// It runs only when it is named, as `steady` has all its rows.
const PART_OF_STEADY: &str = "steady-release";

const SECTIONS: &[Section] = &[
    ("steady", steady::run),
    (PART_OF_STEADY, steady::without_linger),
    ("peers", rates::peers),
    ("kafka", rates::peers_on_kafka),
    ("variants", rates::variants),
    ("filter", filter::run),
    ("release", rates::beside_a_release),
    ("sizes", sizes::run),
    ("backlog", backlog::run),
    ("brokers", brokers::run),
    ("exactly-once", exactly_once::run),
    ("indexing", indexing::run),
    ("splunk", splunk::run),
    ("links", links::run),
    ("websockets", websockets::run),
    ("fresh", fresh::run),
    ("consumer", savings::consumer),
    ("bill", savings::bill),
    #[cfg(feature = "parquet")]
    ("lake", lake::run),
];

const BROKERS: [&str; 3] = ["kafka", "pulsar", "eventhub"];

#[derive(Parser)]
struct Arguments {
    /// The sections to run [default: all]
    #[arg(long, value_delimiter = ',', value_parser = SECTIONS.iter().map(|it| it.0).collect::<Vec<_>>())]
    only: Vec<String>,
    /// The brokers of the section `links`
    #[arg(long, value_delimiter = ',', value_parser = BROKERS, default_values = BROKERS)]
    brokers: Vec<String>,
    /// How many runs each median is of
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// JSON Lines, each with a numeric objectId, in place of the generated workload
    #[arg(long)]
    points: Option<PathBuf>,
    /// The seconds of input that the outage of the section `fresh` queues. Draining takes twice as long.
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u64).range(20..))]
    outage_seconds: u64,
    /// The seconds for which each row of the section `steady` is measured
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=3600))]
    row_seconds: u32,
    /// Given by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let arguments = Arguments::parse();
    let bench = Bench {
        workload: match &arguments.points {
            Some(file) => Workload::read(file),
            None => Workload::full(1_000_000),
        },
        runs: arguments.runs,
        brokers: arguments.brokers,
        outage_seconds: arguments.outage_seconds,
        row_seconds: arguments.row_seconds,
    };
    let (points, bytes) = (bench.workload.points(), bench.workload.text.len());
    let cores = std::thread::available_parallelism().unwrap();
    println!(
        "{points} points of {} bytes, {cores} cores, medians of {} runs",
        bytes / points,
        bench.runs
    );
    for (name, section) in SECTIONS {
        let runs_by_default = arguments.only.is_empty() && *name != PART_OF_STEADY;
        if runs_by_default || arguments.only.iter().any(|only| only == name) {
            section(&bench);
        }
    }
}
