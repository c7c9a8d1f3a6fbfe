//! What WebSockets and a proxy cost on the way to Event Hubs.

use sdp_harness::{Broker, Config, ConnectProxy, EventHub, Forwarder, Squid};

use crate::bench::Bench;
use crate::brokers::deliver;
use crate::measure::{median, rounded, table};
use crate::sink::TOPIC;
use crate::workload::Tally;

const POINTS: usize = 100_000;

pub fn run(bench: &Bench) {
    table(
        "To the Event Hubs stand-in",
        "Batching | Way | Points/s | Of the direct rate",
    );
    let workload = bench.workload.first(POINTS);
    for (batching, config) in [
        ("on", Config::new().batching(100, 1000)),
        ("off", Config::new()),
    ] {
        let mut namespace = EventHub::new();
        let squid = Squid::to(namespace.port());
        let tinyproxy = ConnectProxy::to(namespace.port());
        let (squid_url, tinyproxy_url) = (squid.url(), tinyproxy.url_with_login());
        let ways = [
            ("AMQP", "amqp", ""),
            ("WebSockets", "websockets", ""),
            ("WebSockets through Squid", "websockets", &squid_url),
            ("WebSockets through Tinyproxy", "websockets", &tinyproxy_url),
        ];
        let mut rate_of = |(_, transport, proxy_url): (&str, &str, &str)| {
            let hub = namespace.create_topic(1);
            let config = (config.clone().publish_to(TOPIC, &namespace, &hub))
                .publisher(TOPIC, &format!("transport: {transport}"));
            let forwarder = Forwarder::run(&config.env("HTTPS_PROXY", proxy_url));
            let rate = deliver(&forwarder, &workload).rate;
            let mut arrived = Tally::default();
            (namespace.read(&hub).iter()).for_each(|message| arrived.add(message.body()));
            assert_eq!(arrived, workload.tally());
            // Or the ways that come later would meet a fuller stand-in.
            namespace.empty(&hub);
            rate
        };
        // Node compiles as it goes.
        let _warming = ways.map(&mut rate_of);
        let rounds = Vec::from_iter((0..bench.runs).map(|_| ways.map(&mut rate_of)));
        assert!(tinyproxy.tunnels() > bench.runs.into());
        let rate = |at: usize| median(rounds.iter().map(|it| it[at]));
        for (at, (way, ..)) in ways.iter().enumerate() {
            let (rate, share) = (rounded(rate(at)), 100.0 * rate(at) / rate(0));
            println!("| {batching} | {way} | {rate} | {share:.0}% |");
        }
    }
}
