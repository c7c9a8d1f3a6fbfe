//! `run --input`.

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;

use rustix::process::{Pid, kill_process};
use sdp_harness::{
    Config, Finished, Forwarder, Signal, bulky_point, gzip, point, points, run_ok, wait_until,
};

fn feed(contents: impl AsRef<[u8]>) -> (Finished, Vec<String>) {
    let forwarder = Forwarder::prepare(&Config::new().publish_to_file("out"));
    fs::write(forwarder.folder().join("in.json"), contents).unwrap();
    (
        forwarder.execute(&["run", "--input", "in.json"]),
        forwarder.written("out"),
    )
}

#[test]
fn a_bad_line_is_named_does_not_stop_the_good_ones_and_makes_the_exit_code_1() {
    let (finished, written) = feed(format!("{}\n{{\"a\":\n{}\r\n", point(0), point(1)));
    assert_eq!((finished.code, written), (Some(1), points(0..2)));
    assert!(finished.stderr.contains("line 2"), "{}", finished.stderr);
}

#[test]
fn utf_16_is_refused_by_name() {
    let text = format!("\u{feff}{}\n", point(0));
    let (finished, written) = feed(
        text.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    assert_eq!((finished.code, written), (Some(1), vec![]));
    assert!(finished.stderr.contains("UTF-16"), "{}", finished.stderr);
}

#[test]
fn one_array_larger_than_any_request_streams_from_standard_input() {
    let (forwarder, sent) = (
        Forwarder::prepare(&Config::new().publish_to_file("out")),
        points(0..100_000),
    );
    let file = forwarder.folder().join("in.json");
    fs::write(&file, format!("[{}]", sent.join(","))).unwrap();
    run_ok(
        forwarder
            .command(&["run", "--input", "-"])
            .stdin(File::open(file).unwrap()),
    );
    assert!(forwarder.written("out") == sent);
}

#[test]
fn a_stop_before_the_end_of_the_input_makes_the_exit_code_1() {
    let forwarder = Forwarder::prepare(&Config::new().publish_to_file("out"));
    let mut command = forwarder.command(&["run", "--input", "-"]);
    command.stdin(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    writeln!(pipe, "{}", point(0)).unwrap();
    wait_until("the point", || forwarder.written("out") == points(0..1));
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(1));
}

#[test]
fn a_file_larger_than_a_drop_oldest_queue_waits_for_room() {
    let config = (Config::new().publish_to_file("out"))
        .queue("max-bytes: 16MiB\nwhen-full: drop-oldest")
        .publisher("out", "max-bytes-per-second: 15MB");
    let forwarder = Forwarder::prepare(&config);
    let sent: Vec<_> = (0..1000).map(|it| bulky_point(it, 60_000)).collect();
    fs::write(forwarder.folder().join("in.json"), sent.join("\n")).unwrap();
    let finished = forwarder.execute(&["run", "--input", "in.json"]);
    assert_eq!(finished.code, Some(0), "{finished:?}");
    assert!(forwarder.written("out") == sent);
}

#[test]
fn several_files_are_fed_in_turn_plain_gzip_or_zstd_with_arrays_and_envelopes() {
    let (forwarder, sent) = (
        Forwarder::prepare(&Config::new().publish_to_file("out")),
        points(0..5000),
    );
    let envelope = |range: std::ops::Range<usize>| {
        format!(
            "{{\"Timestamp\":\"2026-01-01T00:00:00.000Z\",\"Events\":[{}]}}\r\n",
            sent[range].join(",")
        )
    };
    let files = [
        (
            "a",
            [
                gzip(sent[0].as_bytes()),
                gzip(format!("\n[{}]", sent[1]).as_bytes()),
            ]
            .concat(),
        ),
        // The second envelope is larger than a point may be.
        (
            "b",
            zstd::encode_all((envelope(2..4) + &envelope(4..4999)).as_bytes(), 3).unwrap(),
        ),
        ("c", sent[4999].clone().into_bytes()),
        ("cut", gzip(sent.join("\n").as_bytes())[..20].to_vec()),
    ];
    files
        .iter()
        .for_each(|(name, bytes)| fs::write(forwarder.folder().join(name), bytes).unwrap());
    for (inputs, cause) in [
        (&["a", "typo"][..], "cannot read typo"),
        (&["cut"], "cannot feed cut"),
    ] {
        let failed = forwarder.execute(&[&["run", "--input"], inputs].concat());
        assert!(
            failed.code == Some(1) && failed.stderr.contains(cause),
            "{failed:?}"
        );
    }
    let fed = forwarder.execute(&["run", "--input", "a", "--input", "b", "c"]);
    assert_eq!(fed.code, Some(0), "{fed:?}");
    assert!(forwarder.written("out") == sent);
}
