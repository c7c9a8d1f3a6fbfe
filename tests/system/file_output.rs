//! The `file` publisher: rotation, crashes and slow readers.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use sdp_harness::{Config, Forwarder, Load, files_under, point, points, run_ok};

use crate::listener::raw::{ACKED, Connection, build::NO_PRODUCER};

fn config() -> Config {
    Config::new().publish_to_file("out")
}

fn path(forwarder: &Forwarder) -> PathBuf {
    forwarder.folder().join("out.ndjson")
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

fn append(forwarder: &Forwarder, text: &str) {
    let mut options = File::options();
    let file = options.append(true).create(true).open(path(forwarder));
    file.unwrap().write_all(text.as_bytes()).unwrap();
}

#[track_caller]
fn assert_holds(forwarder: &Forwarder, expected: &str) {
    let found = fs::read_to_string(path(forwarder)).unwrap();
    let (found_bytes, expected_bytes) = (found.len(), expected.len());
    assert!(
        found == expected,
        "{found_bytes} bytes for {expected_bytes}"
    );
}

#[test]
fn a_file_that_another_program_wrote_keeps_every_byte_and_its_last_line() {
    let array = format!("[{}]", points(100..2100).join(","));
    for theirs in [&array, "\0\0binary\n{}\n\0", "{\"unfinished\":"] {
        let mut forwarder = Forwarder::prepare(&config());
        append(&forwarder, theirs);
        forwarder.start();
        forwarder.send(&points(0..1));
        forwarder.wait_drained("out");
        let mut expected = format!("{theirs}\n{}\n", point(0));
        assert_holds(&forwarder, &expected);

        // It adds to the file while the forwarder runs, and then while that is stopped.
        for (serial, is_stopped) in [(1, false), (2, true)] {
            if is_stopped {
                forwarder.stop();
            }
            append(&forwarder, theirs);
            if is_stopped {
                forwarder.start();
            }
            forwarder.send(&[point(serial)]);
            forwarder.wait_drained("out");
            expected += &format!("{theirs}\n{}\n", point(serial));
            assert_holds(&forwarder, &expected);
        }
    }
}

#[test]
fn a_file_that_took_the_place_of_ours_after_a_crash_keeps_every_byte() {
    let mut forwarder = Forwarder::run(&config());
    forwarder.send(&points(0..100));
    forwarder.wait_drained("out");
    forwarder.kill();
    let theirs = format!("[{}]", points(100..110).join(","));
    fs::write(path(&forwarder), &theirs).unwrap();
    forwarder.start();
    forwarder.send(&points(200..201));
    forwarder.wait_drained("out");
    let lines = forwarder.written("out");
    assert_eq!(
        (lines.first(), lines.last()),
        (Some(&theirs), Some(&point(200)))
    );
}

/// Its limit on a file's size ends the forwarder in the middle of its third line.
fn crash_in_a_write(theirs: &str, sent: &[String]) -> Forwarder {
    let limit = theirs.len() + 1 + sent[0].len() + sent[1].len() + 100;
    let limited = config().wrapped_in(&["prlimit", "--core=0", &format!("--fsize={limit}")]);
    let mut forwarder = Forwarder::prepare(&limited);
    append(&forwarder, &format!("{theirs}\n"));
    forwarder.start();
    assert_eq!(forwarder.admin(&["pause", "out"]).code, Some(0));
    forwarder.send(sent);
    forwarder.admin(&["resume", "out"]);
    assert_eq!(forwarder.wait_exit().code(), None);
    assert_eq!(fs::metadata(path(&forwarder)).unwrap().len(), limit as u64);
    forwarder.configure(&config());
    forwarder
}

#[test]
fn a_line_that_a_crash_cut_short_is_removed_and_written_again() {
    // It is larger than any file of the queue, so only the output meets the limit.
    let (theirs, sent) = ("x".repeat(4 << 20), points(0..4));
    for loses_its_note in [false, true] {
        let mut forwarder = crash_in_a_write(&theirs, &sent);
        for file in files_under(&forwarder.queue_dir()) {
            let name = file.file_name().unwrap().to_string_lossy();
            if loses_its_note && name.starts_with("file-") {
                fs::remove_file(&file).unwrap();
            }
        }
        forwarder.start();
        forwarder.admin(&["resume", "out"]);
        forwarder.wait_drained("out");
        let lines = forwarder.written("out");
        assert!(lines[0] == theirs);
        assert_eq!(
            HashSet::<_>::from_iter(&lines[1..]),
            HashSet::from_iter(&sent)
        );
    }
}

#[test]
fn with_the_queue_folder_lost_a_torn_line_stays_apart_from_the_next() {
    let (theirs, sent) = ("x".repeat(4 << 20), points(0..4));
    let mut forwarder = crash_in_a_write(&theirs, &sent);
    fs::remove_dir_all(forwarder.queue_dir()).unwrap();
    forwarder.start();
    forwarder.send(&[point(9)]);
    forwarder.wait_drained("out");
    let expected = [&sent[0], &sent[1], &sent[2][..98], &point(9)];
    assert_eq!(forwarder.written("out")[1..], expected);
}

/// The notes of the last writes are not synced, so a power cut can leave more than they tell of.
#[test]
fn what_a_power_cut_left_of_a_write_is_trimmed() {
    let mut forwarder = Forwarder::run(&config());
    let sent = points(0..4);
    let tails = [
        "\0".repeat(5000),
        "{\"deviceId\":".into(),
        "{\"dev\0\0\0\0:1}\n\0\0".into(),
    ];
    forwarder.send(&sent[..1]);
    for (tail, point) in tails.iter().zip(sent[1..].chunks(1)) {
        forwarder.wait_drained("out");
        forwarder.kill();
        append(&forwarder, tail);
        forwarder.start();
        forwarder.send(point);
    }
    forwarder.stop();
    let lines = forwarder.written("out");
    assert_eq!(HashSet::<_>::from_iter(&lines), HashSet::from_iter(&sent));
}

#[test]
fn a_reader_that_pauses_past_the_send_timeout_gets_each_line_once() {
    let mut forwarder = Forwarder::prepare(&config().publisher("out", "send-timeout-ms: 1000"));
    let path = forwarder.folder().join("out.ndjson");
    run_ok(Command::new("mkfifo").arg(&path));
    forwarder.start();
    let sent = points(0..2000);
    forwarder.send(&sent);
    assert!(
        forwarder
            .wait_error("out")
            .contains("no program is reading")
    );
    let pipe = BufReader::new(File::open(&path).unwrap());
    forwarder.wait_log("check the program that reads it");
    std::thread::sleep(Duration::from_secs(2));
    let reading = std::thread::spawn(|| pipe.lines().map(Result::unwrap).collect::<Vec<_>>());
    forwarder.wait_drained("out");
    forwarder.stop();
    assert!(reading.join().unwrap() == sent);
}
