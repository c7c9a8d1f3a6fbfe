//! The `file` publisher: rotation, crashes and slow readers.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::Command;
use std::time::Duration;

use sdp_harness::{Config, Forwarder, Load, files_under, points, run_ok};

use crate::listener::raw::{ACKED, Connection, build::NO_PRODUCER};

fn config() -> Config {
    Config::new().publish_to_file("out")
}

#[test]
fn logrotate_renames_and_compresses_the_file_under_load_and_no_acked_line_is_lost() {
    let forwarder = Forwarder::run(&config());
    let folder = forwarder.folder();
    let load = Load::start(forwarder.http(), 2, 40, Duration::from_millis(2));
    for creation in ["nocreate", "create"].repeat(4) {
        load.wait_for_more(200);
        let path = folder.join("out.ndjson").display().to_string();
        let rules = format!("{path} {{\nrotate 100\ncompress\nmissingok\n{creation}\n}}\n");
        fs::write(folder.join("rules"), rules).unwrap();
        let mut logrotate = Command::new("/usr/sbin/logrotate");
        logrotate.args(["--force", "--state", "state", "rules"]);
        // It fails if the forwarder creates the new file first, which harms no line.
        logrotate.current_dir(folder).output().unwrap();
    }
    load.wait_for_more(200);
    load.finish();
    forwarder.wait_drained("out");

    let (mut text, mut compressed) = (String::new(), 0);
    for path in files_under(folder) {
        let mut file = File::open(&path).unwrap();
        if path.extension().is_some_and(|it| it == "gz") {
            compressed += 1;
            (flate2::read::GzDecoder::new(file).read_to_string(&mut text)).unwrap();
        } else if path.to_string_lossy().contains("out.ndjson") {
            file.read_to_string(&mut text).unwrap();
        }
    }
    assert!(compressed > 1, "{compressed}");
    let lines: HashSet<&str> = text.lines().filter(|line| line.ends_with('}')).collect();
    assert_eq!(lines.len() as f64, forwarder.metric(&["accepted_points"]));
}

#[test]
fn json_with_a_tab_stays_text_alone_and_in_a_batch() {
    let point = "{\"a\":\t1}".to_owned();
    let forwarder = Forwarder::run(&config());
    let records = [point.clone(), format!("[\n\t{point}\n]")];
    assert_eq!(
        Connection::to(&forwarder).produce(NO_PRODUCER, &records),
        ACKED
    );
    forwarder.wait_drained("out");
    assert_eq!(
        forwarder.written("out"),
        [point.clone(), format!("[\t{point}]")]
    );

    let forwarder = Forwarder::run(&config().batching(2, 60_000));
    forwarder.send(&[point.clone(), point.clone()]);
    forwarder.wait_drained("out");
    assert_eq!(forwarder.written("out"), [format!("[{point},{point}]")]);
}

#[test]
fn what_a_power_cut_left_of_a_write_is_trimmed() {
    let mut forwarder = Forwarder::run(&config());
    let path = forwarder.folder().join("out.ndjson");
    let sent = points(0..4);
    let tails = [
        "\0".repeat(5000),
        "{\"deviceId\":".into(),
        "{\"dev\0\0\0\0:1}\n\0\0".into(),
    ];
    forwarder.send(&sent[..1]);
    for (tail, point) in tails.iter().zip(sent[1..].chunks(1)) {
        forwarder.stop();
        let mut file = File::options().append(true).open(&path).unwrap();
        file.write_all(tail.as_bytes()).unwrap();
        forwarder.start();
        forwarder.send(point);
    }
    forwarder.stop();
    assert_eq!(forwarder.written("out"), sent);
}

#[test]
fn a_reader_that_pauses_past_the_send_timeout_gets_each_line_once() {
    let mut forwarder = Forwarder::prepare(&config().publisher("out", "send-timeout-ms: 1000"));
    let path = forwarder.folder().join("out.ndjson");
    run_ok(Command::new("mkfifo").arg(&path));
    forwarder.start();
    let sent = points(0..2000);
    forwarder.send(&sent);
    assert!(forwarder.wait_error("out").contains("nobody reads it"));
    let pipe = BufReader::new(File::open(&path).unwrap());
    forwarder.wait_log("check its reader");
    std::thread::sleep(Duration::from_secs(2));
    let reading = std::thread::spawn(|| pipe.lines().map(Result::unwrap).collect::<Vec<_>>());
    forwarder.wait_drained("out");
    forwarder.stop();
    assert!(reading.join().unwrap() == sent);
}
