//! Large flushes and wide lakes, within `max-memory`.

use sdp_harness::{Config, Forwarder, bulky_point, points};

use super::{files, lake, query};

const MIB: u64 = 1 << 20;

/// Sends about so many MiB, as a lake's files will have them. Returns how many points that is.
pub fn send_bulk(forwarder: &Forwarder, mebibytes: u64) -> u64 {
    let count = mebibytes * 14;
    for serial in 0..count {
        forwarder.send(&[bulky_point(serial, 100_000)]);
    }
    count
}

#[test]
fn a_file_may_be_larger_than_memory_but_not_than_flush_max_bytes() {
    let mut forwarder =
        Forwarder::run(&lake("flush-max-bytes: 80MiB").forwarder("max-memory: 64MiB"));
    let count = send_bulk(&forwarder, 100);
    sdp_harness::wait_until("the first file", || !files(&forwarder).is_empty());
    let peak = forwarder.peak_memory_bytes();
    forwarder.stop();
    let sizes = Vec::from_iter(
        files(&forwarder)
            .iter()
            .map(|it| it.metadata().unwrap().len()),
    );
    assert!(
        sizes.len() == 2 && (64 * MIB..=80 * MIB).contains(&sizes[0].max(sizes[1])),
        "{sizes:?}"
    );
    assert!(peak <= 64 * MIB, "{peak}");
    let rows = "SELECT count(*), count(DISTINCT objectDesc) FROM lake";
    assert_eq!(query(&forwarder, rows), format!("{count} {count}"));
}

#[test]
fn points_that_take_more_room_as_columns_are_cut_into_files_within_the_limit() {
    let mut forwarder = Forwarder::run(&lake("flush-max-bytes: 1MiB"));
    for id in 0..400 {
        let text = &bulky_point(id, 3000)[300..2300].replace(|c: char| !c.is_alphanumeric(), "");
        let copies = Vec::from_iter((0..8).map(|n| format!(r#""copy{n}":"{text}""#)));
        forwarder.send(&[format!(
            r#"{{"id":{id},"time":1790000000,{}}}"#,
            copies.join(",")
        )]);
    }
    forwarder.stop();
    let sizes = Vec::from_iter(
        files(&forwarder)
            .iter()
            .map(|it| it.metadata().unwrap().len()),
    );
    assert!(
        sizes.len() > 4 && sizes.iter().all(|&it| it <= MIB),
        "{sizes:?}"
    );
    assert_eq!(
        query(&forwarder, "SELECT count(*), count(DISTINCT id) FROM lake"),
        "400 400"
    );
}

#[test]
fn one_wide_point_costs_later_flushes_neither_memory_nor_row_groups() {
    // With more publishers, each has less memory for a row group.
    let with_another = |config: Config, name| {
        config.publisher(
            name,
            &format!("type: parquet\ntopic: {name}\npath: other\nflush-size: 100000"),
        )
    };
    let forwarder = Forwarder::run(
        &["a", "b", "c"]
            .into_iter()
            .fold(lake("flush-size: 100000"), with_another),
    );
    let fields = Vec::from_iter((0..240).map(|n| format!(r#""extra{n}":{n}.5"#)));
    let mut first = points(0..1000);
    first[0] = first[0].replacen('{', &format!("{{{},", fields.join(",")), 1);
    forwarder.send(&first);
    for start in (1000..200_000).step_by(1000) {
        forwarder.send(&points(start..start + 1000));
    }
    forwarder.wait_drained("lake");
    assert!(forwarder.peak_memory_bytes() <= 256 * MIB);
    let groups = "SELECT sum(num_rows), sum(num_row_groups) <= 10 FROM parquet_file_metadata('lake/sdp/**/*.parquet')";
    assert_eq!(query(&forwarder, groups), "200000 True");
    assert_eq!(query(&forwarder, "SELECT max(extra200) FROM lake"), "200.5");
}
