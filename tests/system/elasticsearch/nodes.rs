//! A node that refuses or throttles, of Elasticsearch and of Splunk, which choose nodes alike.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use sdp_harness::{
    Asked, Broker, Checker, Config, Forwarder, OpenSearch, Reply, Splunk, StandIn, points,
    wait_until,
};
use serde_json::json;

use super::{OUT, wait_for_error_with};

/// Longer than delivery's first backoffs, which add up to 1.5 s for five tries.
const PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// Only requests with points get this status, so that a greeting does not show it.
    ForPoints(u16),
    ForAll(u16),
    /// Elasticsearch's 200, with this status for each item.
    ForItems(u16),
    /// Splunk's 503.
    ServerBusy,
}

#[derive(Default)]
struct Seen {
    fault: Option<Fault>,
    asks_for_pause: bool,
    /// When it has refused requests.
    refusals: Vec<Instant>,
    has_taken_points: bool,
    greetings: usize,
}

/// One more way into a server.
struct Node {
    front: StandIn,
    seen: Arc<Mutex<Seen>>,
}

impl Node {
    fn before(server: &dyn Broker) -> Self {
        let settings = server.publisher_yaml("any");
        let url = settings.lines().find_map(|it| it.strip_prefix("url: "));
        let (url, seen) = (url.unwrap().to_owned(), Arc::<Mutex<Seen>>::default());
        let (noted, client) = (
            seen.clone(),
            reqwest::blocking::Client::builder().no_proxy(),
        );
        let client = client.build().unwrap();
        let front = StandIn::start(move |asked| {
            if let Some(refusal) = noted.lock().unwrap().refusal(&asked) {
                return refusal;
            }
            let mut request = client.request(
                asked.method.parse().unwrap(),
                format!("{url}{}", asked.path),
            );
            for (name, value) in &asked.headers {
                request = request.header(name, value);
            }
            let answer = request.body(asked.body).send().unwrap();
            Reply::new(answer.status().as_u16(), answer.text().unwrap())
        });
        Self { front, seen }
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap()
    }
}

impl Seen {
    fn refusal(&mut self, asked: &Asked) -> Option<Reply> {
        let has_points = asked.path.starts_with("/_bulk") || asked.path.ends_with("/event");
        self.greetings += usize::from(asked.path == "/");
        self.has_taken_points |= has_points && self.fault.is_none();
        let mut reply = match self.fault? {
            Fault::ForAll(status) => Reply::new(status, ""),
            _ if !has_points => return None,
            Fault::ForPoints(status) => Reply::new(status, ""),
            Fault::ForItems(status) => {
                let count = String::from_utf8_lossy(&asked.body).lines().count() / 2;
                let items = vec![json!({"create": {"status": status}}); count];
                Reply::new(200, json!({"items": items}))
            }
            Fault::ServerBusy => Reply::new(503, json!({"text": "Server is busy", "code": 9})),
        };
        let pause = ("Retry-After", PAUSE.as_secs().to_string());
        reply.headers.extend(self.asks_for_pause.then_some(pause));
        self.refusals.push(Instant::now());
        Some(reply)
    }
}

/// Its send timeout is longer than a test waits, so no connection is replaced just for its age.
fn run(server: &dyn Broker, topic: &str, nodes: &[Node]) -> Forwarder {
    let urls = Vec::from_iter(nodes.iter().map(|it| it.front.url())).join(", ");
    let settings = format!("url: [{urls}]\nsend-timeout-ms: 300000");
    let config = Config::new()
        .batching(100, 10)
        .publish_to(OUT, server, topic);
    Forwarder::run(&config.publisher(OUT, &settings))
}

fn the_other_node_takes_over(server: &mut dyn Broker, own_faults: &[Fault]) {
    let faults = [401, 403, 429].map(Fault::ForPoints);
    for &fault in faults.iter().chain(own_faults) {
        let (topic, sent) = (server.create_topic(1), points(0..20));
        let nodes = [0, 1].map(|_| Node::before(server));
        let forwarder = run(server, &topic, &nodes);
        forwarder.send(&sent[..10]);
        forwarder.wait_drained(OUT);
        let used = nodes.iter().find(|it| it.seen().has_taken_points).unwrap();
        used.seen().fault = Some(fault);
        forwarder.send(&sent[10..]);
        forwarder.wait_drained(OUT);
        assert_eq!(used.seen().refusals.len(), 1, "{fault:?}");
        Checker::of(&sent)
            .check(&server.read(&topic))
            .assert_exactly_once();
    }
}

#[test]
fn the_other_index_node_takes_over_from_one_that_refuses_or_throttles() {
    the_other_node_takes_over(&mut OpenSearch::shared(), &[403, 429].map(Fault::ForItems));
}

#[test]
fn the_other_splunk_node_takes_over_from_one_that_refuses_or_throttles() {
    the_other_node_takes_over(&mut Splunk::with_indexers(1), &[Fault::ServerBusy]);
}

/// Returns how many greetings Elasticsearch's nodes have had.
fn each_node_gets_its_pause(server: &mut dyn Broker, count: usize, fault: Fault) -> usize {
    let nodes = Vec::from_iter((0..count).map(|_| Node::before(server)));
    for mut seen in nodes.iter().map(Node::seen) {
        (seen.fault, seen.asks_for_pause) = (Some(fault), true);
    }
    let (topic, sent) = (server.create_topic(1), points(0..10));
    let forwarder = run(server, &topic, &nodes);
    forwarder.send(&sent);
    wait_for_error_with(&forwarder, "answered");
    wait_until("a second try", || {
        nodes.iter().any(|it| it.seen().refusals.len() > 1)
    });
    nodes.iter().for_each(|it| it.seen().fault = None);
    forwarder.wait_drained(OUT);

    Checker::of(&sent)
        .check(&server.read(&topic))
        .assert_exactly_once();
    for seen in nodes.iter().map(Node::seen) {
        let are_apart = seen.refusals.windows(2).all(|it| it[1] - it[0] >= PAUSE);
        assert!(are_apart, "{fault:?}: {:?}", seen.refusals);
    }
    nodes.iter().map(|it| it.seen().greetings).sum()
}

#[test]
fn a_throttling_index_keeps_its_connection_and_gets_the_pause_that_it_asks_for() {
    let mut search = OpenSearch::shared();
    assert_eq!(
        each_node_gets_its_pause(&mut search, 1, Fault::ForItems(429)),
        1
    );
    each_node_gets_its_pause(&mut search, 2, Fault::ForPoints(429));
    each_node_gets_its_pause(&mut search, 1, Fault::ForAll(429));
}

#[test]
fn a_busy_splunk_gets_the_pause_that_it_asks_for() {
    each_node_gets_its_pause(&mut Splunk::with_indexers(1), 2, Fault::ServerBusy);
}
