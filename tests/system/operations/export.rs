//! `admin export --records`, `run --input --records`, and what reaches a terminal.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::null_mut;

use sdp_harness::{Broker, Config, Forwarder, Kafka, Message, Process, points, points_in};

use super::expect;
use crate::listener::clients::{Client::Sarama, SDP_SCHEMA};

fn feed(forwarder: &Forwarder, lines: &str) -> sdp_harness::Finished {
    fs::write(forwarder.folder().join("records"), lines).unwrap();
    forwarder.execute(&["run", "--input", "records", "--records"])
}

fn without_ids(mut messages: Vec<Message>) -> Vec<Message> {
    for message in &mut messages {
        message.headers.retain(|(name, _)| name != "sdp-batch-id");
    }
    messages
}

#[test]
fn a_backlog_of_avro_and_json_is_delivered_from_its_export_as_it_would_have_been() {
    let mut kafka = Kafka::shared();
    let sent = points(0..60);
    for is_batching in [false, true] {
        let [direct, again, batched] = [(); 3].map(|()| kafka.create_topic(1));
        let to = |topic| Config::new().publish_to("out", &kafka, topic);
        let batching = format!("enable-batching: {is_batching}");
        let mut forwarder = Forwarder::run(&to(&direct).sdp(&batching));
        expect(forwarder.admin(&["pause", "out"]), 0, &[]);
        let (address, options) = (
            forwarder.kafka_address(),
            "-labelled -version 2.8.0 -in-flight 1",
        );
        Sarama.send(
            address,
            "out",
            &sent[..40],
            &format!("{options} -avro sdp.avsc"),
        );
        Sarama.send(address, "out", &sent[40..], options);
        let exported = expect(forwarder.admin(&["export", "out", "--records"]), 0, &[]).stdout;
        assert_eq!(exported.lines().count(), sent.len());

        forwarder.configure(&to(&direct));
        expect(forwarder.admin(&["reload"]), 0, &[]);
        expect(forwarder.admin(&["resume", "out"]), 0, &[]);
        expect(forwarder.admin(&["drain"]), 0, &[]);
        expect(feed(&Forwarder::prepare(&to(&again)), &exported), 0, &[]);
        let originals = without_ids(kafka.read(&direct));
        assert_eq!(originals.len(), sent.len());
        assert_eq!(without_ids(kafka.read(&again)), originals);

        // Avro that was taken for a batch brings its own schema.
        let mut other = Forwarder::prepare(&to(&batched));
        let schema = fs::read_to_string(SDP_SCHEMA).unwrap();
        let renamed = if is_batching { "renamed" } else { "deviceId" };
        fs::write(
            other.folder().join("other.avsc"),
            schema.replace("deviceId", renamed),
        )
        .unwrap();
        other.configure(
            &to(&batched)
                .batching(25, 50)
                .kafka_listener("avro-schema: other.avsc"),
        );
        expect(feed(&other, &exported), 0, &[]);
        let arrived: Vec<String> = kafka.read(&batched).iter().flat_map(points_in).collect();
        assert_eq!(arrived, sent);
    }
}

#[test]
fn a_line_that_is_no_record_is_named_and_fails_the_run_after_the_others_are_delivered() {
    let forwarder = Forwarder::prepare(&Config::new().publish_to_file("out"));
    let good = r#"{"format":"json","value":"{\"a\":1}"}"#;
    let lines = [
        good,
        r#"{"deviceId":1}"#,
        r#"{"format":"avro","value":"x"}"#,
        good,
    ];
    let said = ["line 2: not a line of", "line 3: its Avro schema"];
    expect(feed(&forwarder, &lines.join("\r\n")), 1, &said);
    assert_eq!(forwarder.written("out"), [r#"{"a":1}"#; 2]);
}

#[test]
fn control_characters_are_escaped_for_a_terminal_and_only_for_one() {
    let forwarder = Forwarder::run(&Config::new().publish_to_nobody("out"));
    let point = "{\"a\":\"\u{9b}2J\u{7f}\u{a3}\"}";
    forwarder.send(&[point.into()]);
    assert_eq!(forwarder.admin(&["peek", "out"]).stdout.trim_end(), point);

    let (mut screen, mut terminal) = (0, 0);
    // SAFETY: on success both are new descriptors that nothing else owns.
    let (mut screen, terminal) = unsafe {
        let opened = libc::openpty(
            &mut screen,
            &mut terminal,
            null_mut(),
            null_mut(),
            null_mut(),
        );
        assert_eq!(opened, 0);
        (File::from_raw_fd(screen), OwnedFd::from_raw_fd(terminal))
    };
    let mut command = forwarder.command(&["admin", "peek", "out"]);
    command.stdout(terminal);
    assert!(Process::spawn(command).wait().success());
    let mut shown = Vec::new();
    while !shown.ends_with(b"\n") {
        let mut byte = [0];
        screen.read_exact(&mut byte).unwrap();
        shown.extend(byte);
    }
    assert_eq!(shown, "{\"a\":\"\\u009b2J\\u007f\u{a3}\"}\r\n".as_bytes());
}
