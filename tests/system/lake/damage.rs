//! A resend or a replay meets a damaged file that should hold its points.

use std::fs;
use std::path::Path;

use sdp_harness::{Broker, Forwarder, Kafka, files_under, wait_until};

use super::{QUICK, dated, files, lake, query};
use crate::source::reading;

const COUNT: &str = "SELECT count(*), count(DISTINCT indicatorId) FROM lake";

/// Empties one of three files, cuts another short, and changes a byte among the rows of the third.
fn damage_each(files: &[impl AsRef<Path>]) {
    let harms: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes[40] ^= 1,
    ];
    assert_eq!(files.len(), harms.len());
    for (file, harm) in files.iter().zip(harms) {
        let mut bytes = fs::read(file).unwrap();
        harm(&mut bytes);
        fs::write(file, bytes).unwrap();
    }
}

#[track_caller]
fn assert_mended(forwarder: &Forwarder, rows: &str) {
    assert_eq!(query(forwarder, COUNT), rows);
    let kept = files_under(&forwarder.folder().join("lake/.sdp/sdp/damaged"));
    assert_eq!(kept.len(), 3);
    assert_eq!(forwarder.log().matches("in the lake is damaged").count(), 3);
}

#[test]
fn a_replay_restores_the_rows_of_damaged_files_however_it_cuts_its_own() {
    for flush_size in [1000, 40] {
        let config = |flush_size| {
            lake(&format!("{QUICK}\nflush-size: {flush_size}")).queue("retain-ms: 3600000")
        };
        let mut forwarder = Forwarder::run(&config(1000));
        forwarder.send(&dated(0..90));
        forwarder.wait_drained("lake");
        damage_each(&files(&forwarder));
        forwarder.configure(&config(flush_size));
        forwarder.restart();
        // The second finds every file sound.
        for _ in 0..2 {
            let replayed = forwarder.admin(&["replay", "lake", "--since", "1h"]);
            assert_eq!(replayed.code, Some(0), "{replayed:?}");
        }
        assert_mended(&forwarder, "90 90");
        let health = forwarder.admin(&["health"]);
        assert!(health.code == Some(1) && format!("{health:?}").contains("found damage"));
    }
}

#[test]
fn a_damaged_file_whose_bytes_cannot_be_kept_elsewhere_is_not_emptied() {
    let config = lake(QUICK).queue("retain-ms: 3600000");
    let mut forwarder = Forwarder::run(&config);
    forwarder.send(&dated(0..45));
    forwarder.wait_drained("lake");
    let damaged = files(&forwarder);
    damage_each(&damaged);
    let contents = || Vec::from_iter(damaged.iter().map(|file| fs::read(file).unwrap()));
    let before = contents();

    let copies = forwarder.folder().join("lake/.sdp/sdp/damaged");
    fs::create_dir_all(&copies).unwrap();
    forwarder.configure(
        &config
            .publisher("lake", "flush-size: 20")
            .with_read_only(&copies),
    );
    forwarder.restart();
    let replayed = forwarder.admin(&["replay", "lake", "--since", "1h"]);
    assert_eq!(replayed.code, Some(0), "{replayed:?}");
    assert!(contents() == before);
    assert!(forwarder.log().contains("move it out of the lake"));
    damaged.iter().for_each(|it| fs::remove_file(it).unwrap());
    assert_eq!(query(&forwarder, COUNT), "45 45");
}

#[test]
fn the_log_does_not_condemn_a_damaged_file_that_a_replay_writes_again_whole() {
    let config = lake(QUICK).queue("retain-ms: 3600000");
    let mut forwarder = Forwarder::run(&config);
    forwarder.send(&dated(0..45));
    forwarder.wait_drained("lake");
    let damaged = files(&forwarder);
    damage_each(&damaged);

    let copies = forwarder.folder().join("lake/.sdp/sdp/damaged");
    fs::create_dir_all(&copies).unwrap();
    forwarder.configure(&config.with_read_only(&copies));
    forwarder.restart();
    let replayed = forwarder.admin(&["replay", "lake", "--since", "1h"]);
    assert_eq!(replayed.code, Some(0), "{replayed:?}");
    assert_eq!(files(&forwarder), damaged);
    assert_eq!(query(&forwarder, COUNT), "45 45");
    assert!(
        forwarder
            .log()
            .contains("if queries still fail on that file")
    );
}

#[test]
fn a_source_that_is_read_again_restores_the_rows_of_damaged_files() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    kafka.produce(&topic, 1, &dated(0..90));
    let mut forwarder = Forwarder::prepare(&reading(lake(""), &kafka, &topic));
    let read_all = |forwarder: &mut Forwarder| {
        forwarder.start();
        wait_until("the points", || {
            forwarder.metric(&["stored_points_total"]) >= 90.0
        });
        forwarder.stop();
    };
    read_all(&mut forwarder);
    damage_each(&files(&forwarder));
    kafka.rewind(&topic);
    read_all(&mut forwarder);
    assert_mended(&forwarder, "90 90");
}
