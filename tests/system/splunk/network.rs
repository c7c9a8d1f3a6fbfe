//! Splunk's own certificate, and connections that go silent.

use std::time::{Duration, Instant};

use sdp_harness::{Broker, Checker, Forwarder, Splunk, SplunkLoss, points, wait_until};

use super::{OUT, assert_each_once, configure, run, wait_taken};

#[test]
fn the_stock_certificate_is_accepted_by_its_name_and_its_authority_only() {
    let (mut splunk, folder) = (Splunk::with_indexers(1), tempfile::tempdir().unwrap());
    let ca_file = folder.path().join("cacert.pem");
    let port = splunk.with_stock_certificate(&ca_file);
    let (config, index) = configure(&mut splunk, 100, &format!("url: https://{}", port.address));
    let with_tls = |tls: &str| config.clone().publisher(OUT, &format!("tls: {{{tls}}}"));
    let name = "server-name: SplunkServerDefaultCert";
    let authority = format!("ca-file: {}", ca_file.display());
    for too_little in [name, &authority] {
        let checked = Forwarder::prepare(&with_tls(too_little)).execute(&["check", "--connect"]);
        assert_eq!(checked.code, Some(1), "{checked:?}");
        assert!(checked.stdout.contains("certificate"), "{checked:?}");
    }
    let forwarder = Forwarder::run(&with_tls(&format!("{name}, {authority}")));
    forwarder.send(&points(0..10));
    forwarder.wait_drained(OUT);
    assert_each_once(&splunk, &index, &points(0..10));
}

#[test]
fn silence_is_reported_within_30_s_under_default_settings() {
    let scenes = [(); 3].map(|()| {
        let mut splunk = Splunk::with_indexers(1);
        let (forwarder, _) = run(&mut splunk, "");
        forwarder.send(&points(0..10));
        forwarder.wait_drained(OUT);
        (splunk, forwarder)
    });
    let [mut whole_link, one_connection, mut awaiting_ack] = scenes;
    let began = Instant::now();
    whole_link.0.set_silent(true);
    one_connection.0.lose_next(SplunkLoss::Events);
    awaiting_ack.0.collector().is_indexing = false;
    for (_, forwarder) in [&whole_link, &one_connection, &awaiting_ack] {
        forwarder.send(&points(10..20));
    }
    wait_taken(&awaiting_ack.0, 20);
    let polls = awaiting_ack.0.collector().polls;
    wait_until("a poll", || awaiting_ack.0.collector().polls > polls);
    awaiting_ack.0.set_silent(true);
    for ((_, forwarder), step) in [
        (&awaiting_ack, "poll"),
        (&whole_link, "events"),
        (&one_connection, "events"),
    ] {
        let error = forwarder.wait_error(OUT);
        assert!(
            error.contains("no answer") && error.contains(step),
            "{error}"
        );
    }
    assert!(began.elapsed() < Duration::from_secs(30));
}

#[test]
fn a_lost_poll_is_repeated_and_nothing_goes_twice() {
    let mut splunk = Splunk::with_indexers(1);
    let (forwarder, index) = run(&mut splunk, "send-timeout-ms: 9000");
    let sent = points(0..20);
    forwarder.send(&sent[..10]);
    forwarder.wait_drained(OUT);
    splunk.lose_next(SplunkLoss::Poll);
    forwarder.send(&sent[10..]);
    forwarder.wait_drained(OUT);
    assert!(splunk.has_lost());
    assert_each_once(&splunk, &index, &sent);
}

/// The send timeout is five minutes, and the harness waits for two.
#[test]
fn an_ack_that_was_told_and_lost_costs_one_resend_and_not_the_send_timeout() {
    let mut splunk = Splunk::with_indexers(1);
    splunk.lose_next(SplunkLoss::AnswerThatSaysIndexed);
    let ((forwarder, index), sent) = (run(&mut splunk, ""), points(0..10));
    forwarder.send(&sent);
    forwarder.wait_drained(OUT);
    assert_eq!(splunk.collector().taken_events, 20);
    let report = Checker::of(&sent).check(&splunk.read(&index));
    report.assert_at_least_once();
}
