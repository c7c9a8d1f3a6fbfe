//! An outage: filling the queue, a SIGKILL, and the drain.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use sdp_harness::{Forwarder, free_port};

use crate::bench::Bench;
use crate::contender::our_config;
use crate::measure::{cpu_seconds, peak_mib, rounded, table};
use crate::senders;
use crate::sink::{Sink, TOPIC};
use crate::workload::Tally;

const IDLE: Duration = Duration::from_secs(10);

fn milliseconds(work: impl FnOnce()) -> u128 {
    let began = Instant::now();
    work();
    began.elapsed().as_millis()
}

pub fn run(bench: &Bench) {
    table(
        "Backlogs, one run each",
        "Points | Smaller on disk | Peak MiB filling | Peak MiB draining | Status ms, running and stopped \
         | Ready after SIGKILL, ms | Drained points/s | Idle CPU",
    );
    let (workload, once) = (&bench.workload, bench.workload.tally());
    for (copies, input) in [(2, "HTTP"), (2, "the listener"), (20, "HTTP")] {
        let broker = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let mut forwarder = Forwarder::run(&our_config(broker, TOPIC));
        for _ in 0..copies {
            match input {
                "HTTP" => senders::http(forwarder.http().0, workload),
                _ => senders::kafka(forwarder.kafka_address(), workload),
            }
        }
        let expected = Tally {
            points: once.points * copies,
            sum: once.sum * copies,
        };
        let status = |forwarder: &Forwarder| {
            milliseconds(|| assert_eq!(forwarder.status(TOPIC).queued_points, expected.points))
        };
        let (filling, running) = (peak_mib(forwarder.pid()), status(&forwarder));
        let smaller =
            (workload.text.len() as u64 * copies) as f64 / forwarder.disk_usage_bytes() as f64;
        forwarder.kill();
        let ready = milliseconds(|| forwarder.start());
        forwarder.kill();
        let stopped = status(&forwarder);

        let sink = Sink::at(broker);
        let drain_ms = milliseconds(|| {
            forwarder.start();
            sink.wait_for(expected);
        });
        forwarder.wait_drained(TOPIC);
        let busy = cpu_seconds(forwarder.pid());
        thread::sleep(IDLE);
        let idle = (cpu_seconds(forwarder.pid()) - busy) / IDLE.as_secs_f64() * 100.0;
        println!(
            "| {} by {input} | {smaller:.1} times | {filling:.0} | {:.0} | {running}, {stopped} | {ready} | {} | {idle:.1}% |",
            rounded(expected.points as f64),
            peak_mib(forwarder.pid()),
            rounded(expected.points as f64 * 1e3 / drain_ms as f64),
        );
    }
}
