//! Indexing through the forwarder, beside a client that makes a request of each point.

use std::io::{BufRead, BufReader, Read, Write};
use std::thread;
use std::time::Instant;

use sdp_harness::{Config, Forwarder, OpenSearch};
use serde_json::Value;

use crate::bench::Bench;
use crate::measure::{median, rounded, table};
use crate::workload::Workload;
use crate::{brokers, senders};

const BULK_POINTS: usize = 200_000;
const SINGLE_POINTS: usize = 10_000;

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
