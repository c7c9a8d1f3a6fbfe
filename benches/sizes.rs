//! Batch size against rate and delay.

use std::thread;
use std::time::{Duration, Instant};

use sdp_harness::{Config, Forwarder, binary};

use crate::contender::{Setup, our_config, start_ours};
use crate::measure::{Cost, table};
use crate::sink::{SENT_FIELD, Sink, TOPIC, now_us};
use crate::{Bench, plot, rates, senders};

/// The largest SDP appliance: 20,000 points/s.
const PACE: (usize, Duration) = (20, Duration::from_millis(1));
const PACED_POINTS: usize = 100_000;

fn config(sink: &Sink, size: usize, wait_ms: u64) -> Config {
    our_config(sink.address, TOPIC)
        .batching(size, wait_ms)
        .sdp("batch-max-bytes: 8000000")
}

/// p50 and p99 in milliseconds, from just before a point is sent until the broker has it.
fn delays(bench: &Bench, size: usize, wait_ms: u64) -> [f64; 2] {
    let (sink, workload) = (Sink::new(), bench.workload.first(PACED_POINTS));
    sink.record_delays();
    let forwarder = Forwarder::run(&config(&sink, size, wait_ms));
    let (stream, mut due) = (senders::connect(forwarder.http().0), Instant::now());
    for piece in workload.pieces(PACE.0) {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        // A request that is late has waited too.
        let stamp = format!(
            "{{{SENT_FIELD}{},",
            now_us().saturating_sub(due.elapsed().as_micros() as u64)
        );
        let lines = piece.split_inclusive(|&byte| byte == b'\n');
        let stamped: Vec<&[u8]> = lines
            .flat_map(|line| [stamp.as_bytes(), &line[1..]])
            .collect();
        senders::post(&stream, &stamped.concat());
        due += PACE.1;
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
