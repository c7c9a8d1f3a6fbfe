//! The whole engine on a simulated disk, with model brokers and a virtual clock.
//!
//! One seed fixes a history of requests, commands and faults. `HISTORIES=N` runs that many, and
//! `SIMULATION_SEED=N` that one alone, telling each step.

mod broker;
mod checks;
mod connection;
#[allow(dead_code, reason = "the log's own simulation uses the rest")]
#[path = "../../../storage/tests/simulation/disk/mod.rs"]
mod disk;
mod executor;
mod extras;
mod history;
mod host;
mod ledger;
mod plan;
mod scenarios;
mod senders;
mod transactions;
mod world;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{env, panic, thread};

const QUICK_HISTORIES: u64 = 10_000;

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|value| value.parse().expect(name))
}

#[test]
fn rare_cases_keep_every_guarantee() {
    let commit_of_an_uncounted_file = [222_211, 479_599, 585_649];
    let (replay_to_one_that_left, probe_behind_a_bad_point) = (96_115, 623_101);
    let (dead_letter_taken_after_a_crash, replay_to_one_that_returns) = (712_792, 812_152);
    let others = [
        replay_to_one_that_left,
        probe_behind_a_bad_point,
        dead_letter_taken_after_a_crash,
        replay_to_one_that_returns,
    ];
    for seed in commit_of_an_uncounted_file.into_iter().chain(others) {
        history::run(seed, false);
    }
}

#[test]
fn histories_keep_every_guarantee() {
    let alone = setting("SIMULATION_SEED");
    let first = alone.or(setting("FIRST_SEED")).unwrap_or(0);
    let count = alone.map_or(setting("HISTORIES").unwrap_or(QUICK_HISTORIES), |_| 1);
    let next = AtomicU64::new(first);
    let work = || {
        let (mut counts, mut failed) = (BTreeMap::new(), Vec::new());
        while failed.len() < 3
            && let seed = next.fetch_add(1, Relaxed)
            && seed < first + count
        {
            match panic::catch_unwind(|| history::run(seed, alone.is_some())) {
                Ok(summary) => add(&mut counts, summary.counts),
                Err(_) => {
                    eprintln!("replay with SIMULATION_SEED={seed}");
                    failed.push(seed);
                }
            }
        }
        (counts, failed)
    };
    let (mut counts, mut failed) = (BTreeMap::new(), Vec::new());
    thread::scope(|scope| {
        let threads = thread::available_parallelism().unwrap().get();
        for thread in (0..threads).map(|_| scope.spawn(work)).collect::<Vec<_>>() {
            let (its_counts, its_failed) = thread.join().unwrap();
            add(&mut counts, its_counts);
            failed.extend(its_failed);
        }
    });
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    println!("{count} histories, with no violation");
    counts
        .iter()
        .for_each(|(what, count)| println!("{count:>12}  {what}"));
    if count >= QUICK_HISTORIES {
        let missing = history::KINDS
            .iter()
            .filter(|kind| !counts.contains_key(*kind));
        assert_eq!(
            missing.collect::<Vec<_>>(),
            [&""; 0],
            "these never happened"
        );
    }
}

fn add(total: &mut BTreeMap<&'static str, u64>, counts: BTreeMap<&'static str, u64>) {
    counts
        .into_iter()
        .for_each(|(what, count)| *total.entry(what).or_default() += count);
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

#[test]
fn the_later_seeds_that_found_faults_hold() {
    // One oversized batch of a sick partition; a move that is cut short.
    for seed in [71_451, 91_134, 116_427] {
        history::run(seed, false);
    }
}
