//! `POST /v1/points`: layouts, refusals, and clients that misbehave.

use std::io::Write;
use std::net::TcpStream;
use std::thread;

use sdp_formats::point::{Points, provenance_bytes};
use sdp_formats::provenance::Provenance;
use sdp_formats::record_line::RecordLine;
use sdp_harness::{Config, Forwarder, bulky_point, gzip, point, points};

const GZIP: (&str, &str) = ("Content-Encoding", "gzip");

fn forwarder() -> Forwarder {
    Forwarder::run(&Config::new().publish_to_file("out"))
}

#[test]
fn every_layout_gives_the_same_points() {
    let (forwarder, sent) = (forwarder(), points(0..3));
    let bodies = [
        sent.join("\n"),
        format!("\u{feff}{}\r\n\r\n", sent.join("\r\n\r\n")),
        format!("[\n  {}\n]\n", sent.join(",\n  ")),
    ];
    for body in &bodies {
        assert_eq!(
            forwarder.http().post("", body.clone()).body.trim(),
            r#"{"accepted":3}"#
        );
        assert_eq!(
            forwarder
                .http()
                .post_with(GZIP, gzip(body.as_bytes()))
                .status,
            200
        );
    }
    forwarder.wait_drained("out");
    assert_eq!(forwarder.written("out"), vec![sent; 6].concat());
}

fn envelope(events: &[String]) -> String {
    let events = events.join(",");
    format!(r#"{{"Timestamp":"2026-09-21T14:13:20.000Z","Events":[{events}]}}"#)
}

#[test]
fn an_envelope_gives_its_points_and_they_keep_its_time() {
    let (forwarder, mut sent) = (forwarder(), points(0..5000));
    // With a third field it is a point like any other.
    sent.push(r#"{"Timestamp":1790000000,"Events":[{}],"deviceId":1}"#.into());
    assert_eq!(forwarder.admin(&["pause", "out"]).code, Some(0));
    let small = [envelope(&sent[..10]), envelope(&[]), sent[10].clone()].join("\n");
    assert_eq!(
        forwarder.http().post("", small).body.trim(),
        r#"{"accepted":11}"#
    );
    // This envelope is larger than a point may be.
    let large = format!("[{},{}]", envelope(&sent[11..5000]), sent[5000]);
    let answer = forwarder.http().post_with(GZIP, gzip(large.as_bytes()));
    assert_eq!(answer.body.trim(), r#"{"accepted":4990}"#);

    let mut stored = Points::default();
    for line in forwarder
        .admin(&["export", "out", "--records"])
        .stdout
        .lines()
    {
        let line = RecordLine::parse(line.as_bytes()).unwrap();
        line.add_to(&mut stored, None).unwrap();
    }
    let sent_ms = |record| Provenance::parse(provenance_bytes(record))?.sent_ms;
    let expected = (0..=5000).map(|at| (at != 10 && at != 5000).then_some(1_790_000_000_000));
    assert!(stored.records().map(sent_ms).eq(expected));
    assert_eq!(forwarder.admin(&["resume", "out"]).code, Some(0));
    forwarder.wait_drained("out");
    assert!(forwarder.written("out") == sent);
}

#[test]
fn the_largest_envelopes_pass_and_those_of_tiny_points_are_refused_in_bounded_memory() {
    let forwarder = Forwarder::run(&Config::new().publisher("out", "type: file\npath: /dev/null"));
    let large = envelope(&vec![bulky_point(1, 16_000); 1040]);
    let (tiny, http) = (
        envelope(&vec!["{}".to_owned(); 2_500_000]),
        forwarder.http(),
    );
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(http.post("", large.clone()).status, 200));
        }
    });
    let refused = http.post("", tiny);
    assert!(
        refused.status == 413 && refused.body.contains("max-memory"),
        "{refused:?}"
    );
    forwarder.wait_drained("out");
    assert_eq!(forwarder.status("out").delivered_points, 4 * 1040);
    assert!(forwarder.peak_memory_bytes() < 128 << 20);
}

#[test]
fn a_bad_request_names_its_fault_and_stores_nothing() {
    let forwarder = forwarder();
    let nested = format!("{}1{}", "{\"a\":".repeat(65), "}".repeat(65));
    let timestamp_first = format!(r#"{{"Timestamp":"{}"}}"#, "1".repeat(1_000_000));
    for (query, second_line, status, expected) in [
        (
            "",
            envelope(&[point(1), "42".into()]),
            400,
            "event 1 of an envelope",
        ),
        (
            "",
            envelope(&[bulky_point(1, 1_000_001)]),
            413,
            "event 0 of an envelope",
        ),
        ("", timestamp_first, 413, "1000000 bytes"),
        ("", "{\"a\":NaN}".to_owned(), 400, "line 2, column 6"),
        ("", "42".into(), 400, "line 2"),
        ("", nested, 400, "64"),
        ("", bulky_point(1, 1_000_001), 413, "line 2"),
        ("?ack=brokr", point(1), 400, "ack"),
        ("?topic=other", point(1), 404, "out"),
    ] {
        let answer = forwarder
            .http()
            .post(query, format!("{}\n{second_line}\n", point(0)));
        assert_eq!(answer.status, status, "{}", answer.body);
        assert!(answer.body.contains(expected), "{}", answer.body);
    }
    forwarder.send(&points(5..6));
    forwarder.wait_drained("out");
    assert_eq!(forwarder.written("out"), points(5..6));
}

#[test]
fn small_gzip_bodies_that_expand_hugely_are_refused_in_bounded_memory() {
    let forwarder = forwarder();
    let bomb = gzip(format!("{}\n", point(0)).repeat(2500).as_bytes()).repeat(200);
    let http = forwarder.http();
    thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| assert_eq!(http.post_with(GZIP, bomb.clone()).status, 413));
        }
    });
    assert!(forwarder.peak_memory_bytes() < 128 << 20);
    assert_eq!(forwarder.status("out").delivered_points, 0);
}

#[test]
fn a_crowd_of_idle_and_stalled_clients_does_not_keep_a_sender_out() {
    let config = Config::new().publish_to_file("out");
    let forwarder = Forwarder::run(&config.wrapped_in(&["prlimit", "--nofile=256"]));
    let head = "POST /v1/points HTTP/1.1\r\nHost: a\r\nContent-Length: 16000000\r\n\r\n{\"a\":";
    let stall = |at: usize| {
        let mut stream = TcpStream::connect(forwarder.http().0).unwrap();
        stream
            .write_all(&head.as_bytes()[..[0, 20, head.len()][at % 3]])
            .unwrap();
        stream
    };
    let _crowd: Vec<TcpStream> = (0..300).map(stall).collect();
    forwarder.send(&points(0..1000));
    forwarder.wait_drained("out");
    assert_eq!(forwarder.written("out"), points(0..1000));
    assert!(forwarder.peak_memory_bytes() < 128 << 20);
}

#[test]
fn a_bearer_token_guards_points_and_metrics_but_not_health() {
    let config = Config::new().publish_to_file("out");
    let forwarder = Forwarder::run(&config.http("bearer-token: open-sesame"));
    let http = forwarder.http();
    let post = |token: &str| http.post_with(("Authorization", token), point(0)).status;
    assert_eq!(
        [http.post("", point(0)).status, post("Bearer open-sesam")],
        [401, 401]
    );
    assert_eq!(
        [http.get("/metrics").status, http.get("/healthz").status],
        [401, 200]
    );
    assert_eq!(post("Bearer open-sesame"), 200);
    assert!(!forwarder.log().contains("open-sesam"));
}

#[test]
fn a_metrics_token_reads_metrics_and_sends_no_point() {
    let config = (Config::new().publish_to_file("out")).http("metrics-token: only-looking");
    let mut forwarder = Forwarder::run(&config.clone().http("bearer-token: open-sesame"));
    let http = forwarder.http();
    let get = |token: &str| http.get_with(("Authorization", token), "/metrics").status;
    let post = |token: &str| http.post_with(("Authorization", token), point(0)).status;
    let tokens = ["Bearer only-looking", "Bearer open-sesame", "Bearer other"];
    assert_eq!(tokens.map(get), [200, 200, 401]);
    assert_eq!(tokens.map(post), [401, 200, 401]);
    let described = forwarder.execute(&["check"]).stdout;
    assert!(described.contains("metrics-token") && !described.contains("only-looking"));

    crate::service::reload(&mut forwarder, &config);
    assert_eq!(tokens.map(get), [200, 401, 401]);
    forwarder.configure(&config.http("bearer-token: only-looking"));
    let refused = forwarder.execute(&["check"]);
    assert_eq!(refused.code, Some(2));
    assert!(refused.stderr.contains("two different tokens") && !refused.stderr.contains("looking"));
}
