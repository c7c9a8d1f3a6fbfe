//! A blue-green migration from one real cluster to another.

use sdp_harness::{Broker, Checker, Forwarder, Pulsar, points, wait_until};

use super::{OUT, assert_held, config, wait_error_with, with_tls};

#[test]
fn a_migrated_topic_is_followed_even_once_its_old_cluster_is_gone() {
    let mut blue = Pulsar::shared();
    let mut green = blue.successor();
    let topic = blue.create_topic(2);
    green.create_named_topic(&topic, 3);
    let mut forwarder = Forwarder::run(&config(&blue, &topic).sdp("batch-lanes: 3"));
    let deliver = |forwarder: &Forwarder, serials| {
        forwarder.send(&points(serials));
        forwarder.wait_drained(OUT);
    };
    deliver(&forwarder, 0..200);

    blue.migrate_to(&green);
    wait_until("the old cluster to close the producers", || {
        let stats = |it| blue.stats(&format!("{topic}-partition-{it}"));
        (0..2).all(|it| stats(it)["publishers"].as_array().unwrap().is_empty())
    });
    deliver(&forwarder, 200..400);
    forwarder.wait_log("set serviceUrl to that");

    forwarder.restart();
    deliver(&forwarder, 400..600);
    let checked = forwarder.execute(&["check", "--connect"]);
    let is_told = checked
        .stdout
        .contains(&green.proxy().address().to_string());
    assert!(checked.code == Some(0) && is_told, "{checked:?}");
    // The token must not follow in clear text.
    let secure = with_tls(config(&blue, &topic), &blue);
    assert_held(&secure, "a cluster with no pulsar+ssl:// address");

    blue.stop();
    green.stop();
    forwarder.send(&points(600..800));
    wait_error_with(&forwarder, "refused");
    green.start();
    forwarder.wait_drained(OUT);
    let messages = green.read(&topic);
    let report = Checker::of(&points(200..800)).check(&messages);
    report.assert_exactly_once();
    assert_eq!(messages.last().unwrap().partition, 2);
}
