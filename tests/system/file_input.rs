//! `run --input`.

use std::fs::{self, File};

use sdp_harness::{Config, Finished, Forwarder, point, points, run_ok};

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
