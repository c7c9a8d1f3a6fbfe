//! Kills, restarts, blocks and overload lose no point, and double none.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use sdp_harness::{
    Broker, Checker, Forwarder, Mode, OpenSearch, Proxy, Reply, StandIn, bulky_point, point,
    points, wait_until,
};
use serde_json::{Value, json};

use super::{OUT, expect_check, publisher, straight_to, templated, wait_for_error_with};

#[test]
fn each_point_is_one_document_through_kills_a_restart_and_a_write_block() {
    let mut search = OpenSearch::private();
    let index = templated(&search);
    let mut forwarder = Forwarder::run(&straight_to(&search, &index));
    let (sent, mut rng) = (points(0..200_000), fastrand::Rng::with_seed(1));
    for (round, part) in sent.chunks(10_000).enumerate() {
        match round {
            6 => search.stop(),
            8 => search.start(),
            12 => search.set(&index, "index.blocks.write", true),
            14 => search.set(&index, "index.blocks.write", false),
            _ => {}
        }
        let mut part = part.to_vec();
        if round % 2 == 0 {
            part.insert(
                rng.usize(..part.len()),
                format!(r#"{{"value":{{"bad":{round}}}}}"#),
            );
        }
        forwarder.send(&part);
        match round {
            6 | 7 => wait_for_error_with(&forwarder, "no answer from"),
            12 | 13 => wait_for_error_with(&forwarder, "cluster_block_exception"),
            _ => wait_until("a delivery", || {
                forwarder.metric(&["delivered_points_total"]) > 0.0
            }),
        }
        std::thread::sleep(std::time::Duration::from_millis(rng.u64(..300)));
        forwarder.kill();
        forwarder.start();
    }
    // One wait may be too short for a busy machine.
    for left in [150_000, 100_000, 50_000, 0] {
        wait_until("the backlog to shrink", || {
            forwarder.status(OUT).queued_points <= left
        });
    }

    assert_eq!(search.count(&index), 200_000);
    let stored: HashSet<_> = search.points(&index).into_iter().map(|it| it.1).collect();
    assert!(sent.iter().all(|point| stored.contains(point)));
    let by_device = json!({"track_total_hits": true, "query": {"term": {"deviceName": "ams-edge-00003.example.net"}}});
    let found = search.call("POST", &format!("/{index}/_search"), by_device);
    assert_eq!(found["hits"]["total"]["value"], 25_000);
    assert_eq!(found["hits"]["hits"][0]["_source"]["deviceId"], 3);

    assert_eq!(forwarder.status(OUT).dead_points, 10);
    let letters = forwarder.admin(&["dead", "list", OUT]).stdout;
    assert_eq!(
        letters.matches("failed to parse field [value]").count(),
        10,
        "{letters}"
    );
}

#[test]
fn only_the_items_that_were_turned_away_go_again() {
    let mut search = OpenSearch::shared();
    let (index, relay) = (search.create_topic(1), search.relay());
    let seen = Arc::<Mutex<Vec<String>>>::default();
    let noted = seen.clone();
    // Each third point gets a 429 or a 503 the first time.
    let overloaded = StandIn::start(move |mut asked| {
        if !asked.path.starts_with("/_bulk") {
            return relay(asked);
        }
        let (text, mut seen) = (
            String::from_utf8(std::mem::take(&mut asked.body)).unwrap(),
            noted.lock().unwrap(),
        );
        let mut refusals = Vec::new();
        for pair in Vec::from_iter(text.lines()).chunks(2) {
            let serial = serde_json::from_str::<Value>(pair[1]).unwrap()["indicatorId"]
                .as_u64()
                .unwrap();
            let is_refused = serial.is_multiple_of(3) && !seen.iter().any(|it| it == pair[0]);
            refusals.push(
                is_refused
                    .then(|| json!({"create": {"status": ([429, 503][serial as usize % 2])}})),
            );
            seen.push(pair[0].into());
            if !is_refused {
                asked
                    .body
                    .extend(format!("{}\n{}\n", pair[0], pair[1]).bytes());
            }
        }
        let real: Value = serde_json::from_str(&relay(asked).body).unwrap();
        let mut real = real["items"].as_array().into_iter().flatten().cloned();
        let items = Vec::from_iter(refusals.into_iter().map(|it| it.or_else(|| real.next())));
        Reply::new(200, json!({"items": items}))
    });
    let forwarder = Forwarder::run(&publisher(&overloaded.url(), &index));
    let mut sent = points(0..3000);
    sent.insert(1500, r#"{"indicatorId":1,"_id":"x"}"#.into());
    forwarder.send(&sent);
    forwarder.wait_drained(OUT);

    assert_eq!(
        (search.count(&index), forwarder.status(OUT).dead_points),
        (3000, 1)
    );
    assert_eq!(seen.lock().unwrap().len(), 3001 + 1000);
}

#[test]
fn what_is_wrong_with_the_index_makes_no_dead_letter() {
    let mut search = OpenSearch::shared();
    let index = search.create_topic(1);
    let forwarder = Forwarder::run(&straight_to(&search, &index));
    let held = |serial, words| {
        forwarder.send(&[point(serial)]);
        wait_for_error_with(&forwarder, words);
    };
    search.set(&index, "index.mapping.total_fields.limit", 3);
    held(0, "raise index.mapping.total_fields.limit");
    search.set(&index, "index.mapping.total_fields.limit", 1000);
    forwarder.wait_drained(OUT);

    search.call("POST", &format!("/{index}/_close"), Value::Null);
    held(1, "index_closed_exception");
    expect_check(&forwarder, 1, "is closed; open it");
    search.call("POST", &format!("/{index}/_open"), Value::Null);
    forwarder.wait_drained(OUT);

    search.set(&index, "index.blocks.write", true);
    held(2, "cluster_block_exception");
    expect_check(&forwarder, 1, "unset index.blocks.write");
    search.set(&index, "index.blocks.write", false);
    forwarder.wait_drained(OUT);

    expect_check(&forwarder, 0, "does not say whether this login may write");
    assert_eq!(
        (search.count(&index), forwarder.status(OUT).dead_points),
        (3, 0)
    );
}

#[test]
fn a_request_over_the_servers_own_limit_is_split() {
    let search = OpenSearch::shared();
    let index = templated(&search);
    let forwarder = Forwarder::run(&straight_to(&search, &index).sdp("batch-max-bytes: 8000000"));
    forwarder.send(&Vec::from_iter(
        (0..100).map(|serial| bulky_point(serial, 50_000)),
    ));
    forwarder.wait_drained(OUT);
    assert_eq!(
        (search.count(&index), forwarder.status(OUT).dead_points),
        (100, 0)
    );
    assert!(forwarder.metric(&["splits_total"]) > 0.0);
}

#[test]
fn another_node_takes_over_from_one_that_is_down_or_silent() {
    let mut search = OpenSearch::shared();
    let index = search.create_topic(1);
    let mut nodes = [0, 1].map(|_| Proxy::to(search.address()));
    let urls = format!(
        "[http://{}, http://{}]",
        nodes[0].address(),
        nodes[1].address()
    );
    let forwarder =
        Forwarder::run(&publisher(&urls, &index).publisher(OUT, "send-timeout-ms: 3000"));
    let sent = points(0..400);
    let faults = [
        (0, Mode::Refuse),
        (1, Mode::Refuse),
        (0, Mode::BlackHole),
        (1, Mode::BlackHole),
    ];
    for ((sick, mode), part) in faults.into_iter().zip(sent.chunks(100)) {
        nodes[1 - sick].set(Mode::Forward);
        nodes[sick].set(mode);
        forwarder.send(part);
        forwarder.wait_drained(OUT);
    }
    Checker::of(&sent)
        .check(&search.read(&index))
        .assert_exactly_once();
    nodes[1].set(Mode::Refuse);
    expect_check(
        &forwarder,
        0,
        &format!("no answer from http://{}", nodes[1].address()),
    );
}
