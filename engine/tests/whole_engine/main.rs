//! The whole engine on a simulated disk, with model brokers and a virtual clock.
//!
//! One seed fixes a history of requests, commands and faults. `HISTORIES=N` runs that many, from
//! `FIRST_SEED`. `SIMULATION_SEED=N` runs that one alone, and tells each step.

mod broker;
mod census;
mod checks;
mod commands;
mod connection;
mod dialler;
#[allow(dead_code, reason = "the log's own simulation uses the rest")]
#[path = "../../../storage/tests/simulation/disk/mod.rs"]
mod disk;
mod executor;
mod history;
mod host;
#[allow(dead_code, reason = "the log's own simulation uses the rest")]
#[path = "../../../storage/tests/simulation/layout.rs"]
mod layout;
mod ledger;
mod link_state;
mod plan;
mod report;
mod scenarios;
mod schema;
mod send;
mod senders;
mod transactions;
mod world;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;
use std::{env, panic, thread};

use crate::report::{Check, Report};

const QUICK_HISTORIES: u64 = 10_000;

/// All of these must come up in a quick run.
const EVENTS: &[&str] = &[
    "aborted transactions",
    "backlogs that new points pass",
    "cancelled replays",
    "changed bytes",
    "commits whose answer is lost",
    "connections that go bad",
    "names that move",
    "committed transactions",
    "dead-letter retries",
    "destinations that stay hung",
    "failed disk calls",
    "failing cursor stores",
    "faults of a dead-letter topic",
    "full disks",
    "histories that drain with slow acks",
    "histories whose publishers take turns",
    "kills",
    "letters on a publisher's topic",
    "letters on a source's topic",
    "lost acks",
    "lost cursor stores",
    "moves",
    "narrow links",
    "new points that are current beside a backlog",
    "outages of the schema registry",
    "partitions of a dead-letter topic that stay sick",
    "partitions that stay sick",
    "pauses",
    "points that a drop or a purge takes",
    "points that a replay must send",
    "power cuts",
    "probes that are acked",
    "purges",
    "refused sends",
    "reloads",
    "renames",
    "replays",
    "replays beside a sick partition",
    "requests refused for want of room",
    "restarts while new points pass a backlog",
    "sends into a black hole",
    "sends into a cut connection",
    "sends into a partition that lacks replicas",
    "sends into a silent partition",
    "sends over a lowered limit",
    "sends that a fallback acks",
    "sends with a rejected point",
    "slow answers",
    "stops",
    "stops while a sender goes on",
    "topics that grow",
];

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|value| value.parse().expect(name))
}

#[test]
fn histories_keep_every_guarantee() {
    let alone = setting("SIMULATION_SEED");
    let first = alone.or(setting("FIRST_SEED")).unwrap_or(0);
    let count = alone.map_or(setting("HISTORIES").unwrap_or(QUICK_HISTORIES), |_| 1);
    let max_failures = setting("MAX_FAILURES").unwrap_or(3) as usize;
    let (next, began) = (AtomicU64::new(first), Instant::now());
    let work = || {
        let (mut report, mut failed) = (Report::default(), Vec::new());
        while failed.len() < max_failures
            && let seed = next.fetch_add(1, Relaxed)
            && seed < first + count
        {
            match panic::catch_unwind(|| history::run(seed, alone.is_some())) {
                Ok(summary) => report.add(summary.report),
                Err(panic) => {
                    let text = panic.downcast_ref::<String>().map(String::as_str);
                    let text = text.or(panic.downcast_ref().copied()).unwrap_or_default();
                    eprintln!(
                        "SIMULATION_SEED={seed}: {}",
                        text.lines().next().unwrap_or_default()
                    );
                    failed.push(seed);
                }
            }
        }
        (report, failed)
    };
    let (mut report, mut failed) = (Report::default(), Vec::new());
    let threads = thread::available_parallelism().unwrap().get();
    thread::scope(|scope| {
        for thread in (0..threads).map(|_| scope.spawn(work)).collect::<Vec<_>>() {
            let (its_report, its_failed) = thread.join().unwrap();
            report.add(its_report);
            failed.extend(its_failed);
        }
    });
    println!(
        "{report}It took {} s on {threads} threads.",
        began.elapsed().as_secs()
    );
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    if count < QUICK_HISTORIES {
        return;
    }
    let missing = EVENTS.iter().filter(|it| !report.counts.contains_key(*it));
    assert_eq!(
        missing.collect::<Vec<_>>(),
        [&""; 0],
        "these never happened"
    );
    for check in Check::ALL {
        assert!(
            report.share_covered(check) >= check.least_share(),
            "the check of {check:?} covers too few points"
        );
    }
}

#[test]
fn a_seed_replays_exactly() {
    let digests: Vec<_> = (0..300)
        .map(|seed| history::run(seed, false).digest)
        .collect();
    for (seed, digest) in (0..).zip(&digests) {
        assert_eq!(history::run(seed, false).digest, *digest, "seed {seed}");
    }
    assert!(digests.windows(2).all(|pair| pair[0] != pair[1]));
}
