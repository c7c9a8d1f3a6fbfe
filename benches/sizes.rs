//! Batch size against rate and delay.

use std::thread;
use std::time::{Duration, Instant};

use sdp_harness::{Config, Forwarder, binary};

use crate::bench::Bench;
use crate::contender::{Setup, our_config, start_ours};
use crate::measure::{Cost, median, table};
use crate::sink::{SENT_FIELD, Sink, TOPIC, now_us};
use crate::{plot, rates, senders};

/// The largest SDP appliance: 20,000 points/s.
const PACE: (usize, Duration) = (20, Duration::from_millis(1));
const PACED_POINTS: usize = 100_000;
const MAX_REQUEST_BYTES: usize = 1 << 20;

fn config(sink: &Sink, size: usize, wait_ms: u64) -> Config {
    our_config(sink.address, TOPIC)
        .batching(size, wait_ms)
        .sdp("batch-max-bytes: 8000000")
}

/// p50 and p99 in milliseconds, from when a point is due to be sent until the broker has it.
fn delays(bench: &Bench, size: usize, wait_ms: u64) -> [f64; 2] {
    let run = |_| delays_of_one_run(bench, size, wait_ms);
    let runs: Vec<_> = (0..bench.runs).map(run).collect();
    [0, 1].map(|at| median(runs.iter().map(|run| run[at])))
}

fn delays_of_one_run(bench: &Bench, size: usize, wait_ms: u64) -> [f64; 2] {
    let (sink, workload) = (Sink::new(), bench.workload.first(PACED_POINTS));
    sink.record_delays();
    let forwarder = Forwarder::run(&config(&sink, size, wait_ms));
    let (stream, mut due) = (senders::connect(forwarder.http().0), Instant::now());
    let mut pieces = workload.pieces(PACE.0).peekable();
    while pieces.peek().is_some() {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        // Like a real producer, it sends all that came due while it waited for an answer.
        let mut request = Vec::new();
        while due <= Instant::now()
            && request.len() < MAX_REQUEST_BYTES
            && let Some(piece) = pieces.next()
        {
            let due_us = now_us().saturating_sub(due.elapsed().as_micros() as u64);
            let stamp = format!("{{{SENT_FIELD}{due_us},");
            for line in piece.split_inclusive(|&byte| byte == b'\n') {
                request.extend_from_slice(stamp.as_bytes());
                request.extend_from_slice(&line[1..]);
            }
            due += PACE.1;
        }
        senders::post(&stream, &request);
    }
    let mut delays = sink.wait_for(workload.tally());
    delays.sort_unstable();
    [50, 99].map(|percent| delays[delays.len() * percent / 100] as f64 / 1e3)
}

pub fn run(bench: &Bench) {
    table(
        "Batch sizes",
        &format!("batch-size | {} | p50 ms | p99 ms", Cost::HEADINGS),
    );
    let mut marks = Vec::new();
    for size in [1, 10, 50, 100, 500, 1000, 5000] {
        let start = |sink: &Sink| start_ours(&Setup::USUAL, config(sink, size, 1000));
        let cost = Cost::median_of(bench.runs, || rates::into_sink(&bench.workload, start));
        let [p50, p99] = delays(bench, size, 1000);
        println!("| {size} | {} | {p50:.1} | {p99:.1} |", cost.cells());
        marks.push(plot::Mark {
            size,
            rate: cost.rate,
            delay_ms: p99,
        });
    }
    table(
        "Batches sealed by age",
        "batch-max-wait-ms | p50 ms | p99 ms",
    );
    for wait_ms in [10, 100, 500] {
        let [p50, p99] = delays(bench, 100_000, wait_ms);
        println!("| {wait_ms} | {p50:.1} | {p99:.1} |");
    }
    let file = binary().with_file_name("delay-and-rate.svg");
    std::fs::write(&file, plot::svg(&marks)).unwrap();
    println!("\nThe plot is in {}", file.display());
}
