//! What WebSockets and a proxy cost on the way to Event Hubs.

use sdp_harness::{Broker, Config, ConnectProxy, EventHub, Forwarder};

use crate::bench::Bench;
use crate::brokers::deliver;
use crate::measure::{median, rounded, table};
use crate::sink::TOPIC;
use crate::workload::Tally;

const POINTS: usize = 100_000;

/// Each one's name, its transport, and whether it goes through the proxy.
const WAYS: [(&str, &str, bool); 3] = [
    ("AMQP", "amqp", false),
    ("WebSockets", "websockets", false),
    ("WebSockets through Tinyproxy", "websockets", true),
];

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
        let proxy = ConnectProxy::to(namespace.port());
        let mut rate_of = |(_, transport, is_proxied): (&str, &str, bool)| {
            let hub = namespace.create_topic(1);
            let config = (config.clone().publish_to(TOPIC, &namespace, &hub))
                .publisher(TOPIC, &format!("transport: {transport}"));
            let url = is_proxied.then(|| proxy.url_with_login());
            let config = config.env("HTTPS_PROXY", url.unwrap_or_default());
            let tunnels = proxy.tunnels();
            let rate = deliver(&Forwarder::run(&config), &workload).rate;
            assert_eq!(proxy.tunnels() > tunnels, is_proxied);
            let mut arrived = Tally::default();
            (namespace.read(&hub).iter()).for_each(|message| arrived.add(message.body()));
            assert_eq!(arrived, workload.tally());
            // Or the ways that come later would meet a fuller stand-in.
            namespace.empty(&hub);
            rate
        };
        // Node compiles as it goes.
        let _warming = WAYS.map(&mut rate_of);
        let rounds = Vec::from_iter((0..bench.runs).map(|_| WAYS.map(&mut rate_of)));
        let rate = |at: usize| median(rounds.iter().map(|it| it[at]));
        for (at, (way, ..)) in WAYS.iter().enumerate() {
            let (rate, share) = (rounded(rate(at)), 100.0 * rate(at) / rate(0));
            println!("| {batching} | {way} | {rate} | {share:.0}% |");
        }
    }
}
