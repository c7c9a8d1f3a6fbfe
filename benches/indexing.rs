//! Indexing through the forwarder, beside a client that makes a request of each point.

use std::io::{BufRead, BufReader, Read, Write};
use std::thread;
use std::time::Instant;

use sdp_harness::{Config, Forwarder, OpenSearch, wide_point};
use serde_json::{Value, json};

use crate::bench::Bench;
use crate::measure::{median, rounded, table};
use crate::workload::Workload;
use crate::{brokers, senders};

const BULK_POINTS: usize = 200_000;
const SINGLE_POINTS: usize = 10_000;
const POINTS_BESIDE_REFUSALS: usize = 50_000;
const BLOCKED_INDEX: &str = "sdp-2020.01.01";
const LATE_POINT: &str = r#"{"time":"2020-01-01T12:00:00Z","value":"1"}"#;

pub fn run(bench: &Bench) {
    let search = OpenSearch::at_full_speed();
    let template = serde_json::from_str(include_str!("../config/elasticsearch-template.json"));
    search.call("PUT", "/_index_template/sdp", template.unwrap());
    let (many, few) = (
        bench.workload.first(BULK_POINTS),
        bench.workload.first(SINGLE_POINTS),
    );
    let in_new_index = |workload: &Workload, rate_of: &dyn Fn() -> f64| {
        search.call("PUT", "/sdp", Value::Null);
        let rate = rate_of();
        assert_eq!(search.count("sdp"), workload.points() as u64);
        search.call("DELETE", "/sdp", Value::Null);
        rate
    };
    let settings = format!(
        "type: elasticsearch\ntopic: sdp\nurl: http://{}",
        search.address()
    );
    let through_us = || {
        let forwarder = Forwarder::run(&Config::new().publisher("sdp", &settings));
        brokers::deliver(&forwarder, &many).rate
    };
    let round = || {
        [
            in_new_index(&many, &through_us),
            in_new_index(&few, &|| one_by_one(&search, &few, 1)),
            in_new_index(&few, &|| one_by_one(&search, &few, 8)),
        ]
    };
    // Java compiles as it goes.
    round();
    let rounds = Vec::from_iter((0..bench.runs).map(|_| round()));
    let rate = |at: usize| median(rounds.iter().map(|it| it[at]));
    table(
        "Indexing in OpenSearch",
        "Way | Points/s | Ours is faster by",
    );
    println!("| Through sdp-forwarder | {} | |", rounded(rate(0)));
    for (at, way) in [(1, "1 connection"), (2, "8 connections")] {
        println!(
            "| A request a point, {way} | {} | {:.1} |",
            rounded(rate(at)),
            rate(0) / rate(at)
        );
    }
    beside_refusals(bench, &search);
}

/// The rate of sound points into an index a day, while the server refuses a few others.
fn beside_refusals(bench: &Bench, search: &OpenSearch) {
    let blocked = json!({"settings": {"index.blocks.write": true}});
    search.call("PUT", &format!("/{BLOCKED_INDEX}"), blocked);
    let (sound, wide) = (
        bench.workload.first(POINTS_BESIDE_REFUSALS),
        wide_point(1100),
    );
    let late_in_every = |points: usize| {
        let places = (points / 2..sound.points()).step_by(points);
        Vec::from_iter(places.map(|at| (at, LATE_POINT)))
    };
    let cases = [
        ("None", Vec::new()),
        (
            "One late point for a blocked index, and one with 1,100 fields",
            vec![(500, LATE_POINT), (sound.points() / 2, &wide)],
        ),
        ("A late point in every 1,000", late_in_every(1000)),
        ("A late point in every 100", late_in_every(100)),
    ];
    let settings = format!(
        "type: elasticsearch\ntopic: sdp-%Y.%m.%d\nurl: http://{}\nbatch-max-wait-ms: 20",
        search.address()
    );
    let rate_beside = |refused: &[(usize, &str)]| {
        let forwarder = Forwarder::run(&Config::new().publisher("sdp", &settings));
        let mixed = sound.with_inserted(refused);
        let rate = brokers::deliver_some(&forwarder, &mixed, sound.points()).rate;
        forwarder.wait_drained("sdp");
        assert_eq!(forwarder.status("sdp").dead_points, refused.len() as u64);
        assert_eq!(search.count("sdp-*"), sound.points() as u64);
        search.call("DELETE", &format!("/sdp-*,-{BLOCKED_INDEX}"), Value::Null);
        rate
    };
    let round = |_| Vec::from_iter(cases.iter().map(|(_, refused)| rate_beside(refused)));
    let rounds = Vec::from_iter((0..bench.runs).map(round));
    let rate = |at: usize| median(rounds.iter().map(|it| it[at]));
    table(
        "Indexing beside refused points",
        "Refused | Other points/s | Of the usual rate",
    );
    for (at, (case, _)) in cases.iter().enumerate() {
        let share = 100.0 * rate(at) / rate(0);
        println!("| {case} | {} | {share:.0}% |", rounded(rate(at)));
    }
}

fn one_by_one(search: &OpenSearch, workload: &Workload, connections: usize) -> f64 {
    let (address, began) = (search.address(), Instant::now());
    thread::scope(|scope| {
        for first in 0..connections {
            scope.spawn(move || {
                let mut server = BufReader::new(senders::connect(address));
                for point in workload.pieces(1).skip(first).step_by(connections) {
                    let head = format!(
                        "POST /sdp/_doc HTTP/1.1\r\nHost: {address}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n",
                        point.len()
                    );
                    server.get_mut().write_all(&[head.as_bytes(), point].concat()).unwrap();
                    let head = server.by_ref().lines().map(Result::unwrap).take_while(|it| !it.is_empty());
                    let length = head.filter_map(|it| it.strip_prefix("content-length: ")?.parse().ok()).last();
                    server.read_exact(&mut vec![0; length.unwrap()]).unwrap();
                }
            });
        }
    });
    workload.points() as f64 / began.elapsed().as_secs_f64()
}
