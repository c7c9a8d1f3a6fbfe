//! `max-bytes`, `min-free`, `when-full`, and a file system that is really full.

use sdp_harness::{
    Answer, Broker, Checker, Config, Fault, Faults, Forwarder, SmallDisk, bulky_point, point,
    points, points_in, wait_until,
};

use crate::topic::{OUT, Topic};

const MIB: u64 = 1 << 20;

/// The `index`th mebibyte of points. It takes about three quarters of that on disk.
fn mebibyte(index: u64) -> Vec<String> {
    (index * 16..(index + 1) * 16)
        .map(|serial| bulky_point(serial, 65_536))
        .collect()
}

/// Returns what was accepted, and the first refusal.
fn send_until_refused(forwarder: &Forwarder) -> (Vec<String>, Answer) {
    let mut accepted = Vec::new();
    for request in (0..64).map(mebibyte) {
        let answer = forwarder.http().post("", request.join("\n"));
        if answer.status != 200 {
            assert_eq!(answer.status, 503, "{answer:?}");
            assert!(answer.retry_after.is_some());
            return (accepted, answer);
        }
        accepted.extend(request);
    }
    panic!("64 MiB were accepted");
}

fn send_when_there_is_room(forwarder: &Forwarder, request: &[String]) {
    wait_until("room", || {
        forwarder.http().post("", request.join("\n")).status == 200
    });
}

fn log_bytes(forwarder: &Forwarder) -> u64 {
    let files = forwarder.log_files(OUT);
    files
        .iter()
        .filter_map(|path| path.metadata().ok())
        .map(|file| file.len())
        .sum()
}

#[test]
fn a_full_queue_refuses_points_drops_none_and_accepts_again_once_drained() {
    let mut topic = Topic::unreachable();
    let forwarder = Forwarder::run(&topic.config().queue("max-bytes: 16MiB"));
    let (mut sent, refusal) = send_until_refused(&forwarder);
    assert!(refusal.body.contains("max-bytes"), "{refusal:?}");
    assert!((12 * MIB..=16 * MIB).contains(&log_bytes(&forwarder)));
    forwarder.wait_log("max-bytes");
    assert_eq!(forwarder.metric(&["refused", "full"]), 1.0);

    topic.kafka.start();
    sent.extend(mebibyte(100));
    send_when_there_is_room(&forwarder, &mebibyte(100));
    topic
        .check(&forwarder, &Checker::of(&sent))
        .assert_at_least_once();
    assert_eq!(forwarder.status(OUT).dropped_points, 0);
}

#[test]
fn drop_oldest_keeps_the_newest_points_and_counts_the_others() {
    let mut topic = Topic::unreachable();
    let config = topic
        .config()
        .queue("max-bytes: 16MiB\nwhen-full: drop-oldest");
    let forwarder = Forwarder::run(&config);
    let sent: Vec<_> = (0..32).flat_map(mebibyte).collect();
    for request in sent.chunks(16) {
        forwarder.send(request);
        assert!(log_bytes(&forwarder) <= 16 * MIB);
    }
    let dropped = forwarder.status(OUT).dropped_points as usize;
    assert!(
        (1..sent.len() * 2 / 3).contains(&dropped),
        "{dropped} dropped"
    );
    assert_eq!(forwarder.metric(&["dropped_points"]), dropped as f64);
    forwarder.wait_log("drop");

    topic.kafka.start();
    topic
        .check(&forwarder, &Checker::of(&sent[dropped..]))
        .assert_at_least_once();
}

#[test]
fn drop_oldest_drops_no_more_while_a_dropped_file_cannot_be_deleted() {
    let limits = "max-bytes: 16MiB\nwhen-full: drop-oldest";
    let (forwarder, faults) = Faults::run(&Topic::unreachable().config().queue(limits));
    faults.on(Fault::FailDelete);
    (0..32).for_each(|index| forwarder.send(&mebibyte(index)));
    // One log file holds less than three of these requests.
    let dropped = forwarder.status(OUT).dropped_points;
    assert!((1..48).contains(&dropped), "{dropped} dropped");
    assert!(forwarder.metric(&["disk_errors_total"]) > 0.0);

    faults.off(Fault::FailDelete);
    forwarder.send(&mebibyte(32));
    assert!(log_bytes(&forwarder) <= 16 * MIB);
}

#[test]
fn a_request_that_does_not_fit_in_every_queue_is_stored_in_none() {
    let (full, roomy) = (Topic::unreachable(), Topic::new());
    let config = full.config().publisher(OUT, "max-bytes: 16MiB").publish_to(
        "roomy",
        &roomy.kafka,
        &roomy.name,
    );
    let forwarder = Forwarder::run(&config);
    let (mut sent, _) = send_until_refused(&forwarder);

    // The full queue does not stop what is meant for the other alone.
    sent.push(point(1_000_000));
    assert_eq!(
        forwarder
            .http()
            .post("?topic=roomy", point(1_000_000))
            .status,
        200
    );
    forwarder.wait_drained("roomy");
    Checker::of(&sent)
        .check(&roomy.read())
        .assert_at_least_once();
    assert_eq!(forwarder.status(OUT).queued_points as usize, sent.len() - 1);
}

#[test]
fn below_min_free_a_backlog_stops_growing_nothing_is_dropped_and_an_empty_queue_flows() {
    let mut topic = Topic::unreachable();
    let config = topic
        .config()
        .queue("min-free: 75%\nwhen-full: drop-oldest");
    let mut forwarder = Forwarder::prepare_on(&config, SmallDisk::new(64));
    forwarder.start();
    let (mut sent, refusal) = send_until_refused(&forwarder);
    assert!(refusal.body.contains("min-free"), "{refusal:?}");
    let free = forwarder.disk().free_bytes();
    assert!(
        (46 * MIB..52 * MIB).contains(&free),
        "{free} bytes are free"
    );

    topic.kafka.start();
    forwarder.wait_drained(OUT);
    forwarder.configure(&config.queue("min-free: 100%"));
    forwarder.restart();
    for request in points(1_000_000..1_000_030).chunks(10) {
        forwarder.send(request);
        sent.extend_from_slice(request);
    }
    topic
        .check(&forwarder, &Checker::of(&sent))
        .assert_at_least_once();
}

#[test]
fn a_disk_that_another_program_filled_restarts_drains_and_accepts_again_unaided() {
    let mut topic = Topic::unreachable();
    let config = topic.config().batching(4, 20);
    let mut forwarder = Forwarder::prepare_on(&config, SmallDisk::new(24));
    forwarder.start();
    let mut sent: Vec<_> = (0..8).flat_map(mebibyte).collect();
    sent.chunks(16).for_each(|request| forwarder.send(request));

    forwarder.disk().fill();
    assert_eq!(
        forwarder.http().post("", mebibyte(50).join("\n")).status,
        503
    );
    forwarder.kill();
    forwarder.disk().fill();
    forwarder.start();
    assert_eq!(forwarder.status(OUT).queued_points as usize, sent.len());

    topic.kafka.start();
    forwarder.wait_drained(OUT);
    sent.extend(mebibyte(100));
    send_when_there_is_room(&forwarder, &mebibyte(100));
    topic
        .check(&forwarder, &Checker::of(&sent))
        .assert_at_least_once();
}

#[test]
fn after_ten_times_max_bytes_through_a_healthy_broker_the_disk_is_free_again() {
    let topic = Topic::new();
    let forwarder = Forwarder::run(&topic.config().batching(8, 20).queue("max-bytes: 16MiB"));
    let request = mebibyte(0);
    for _ in 0..160 {
        send_when_there_is_room(&forwarder, &request);
    }
    forwarder.wait_drained(OUT);
    assert_eq!(forwarder.status(OUT).delivered_points, 160 * 16);
    wait_until("the log files to go", || {
        forwarder.disk_usage_bytes() < 4 * MIB
    });
}

#[test]
fn a_backlog_of_more_files_than_descriptors_and_more_bytes_than_memory_drains() {
    const FILES: usize = 300;
    let mut topic = Topic::unreachable();
    let config = topic
        .config()
        .batching(2, 20)
        .wrapped_in(&["prlimit", "--nofile=256"]);
    let mut forwarder = Forwarder::run(&config);
    let request = &mebibyte(0)[..8];
    // Each run of the service writes a log file of its own.
    for _ in 0..FILES {
        forwarder.send(request);
        forwarder.kill();
        forwarder.start();
    }
    assert!(forwarder.log_files(OUT).len() >= FILES && log_bytes(&forwarder) > 100 * MIB);

    topic.kafka.start();
    forwarder.wait_drained(OUT);
    let peak = forwarder.peak_memory_bytes();
    assert!(peak < 80 * MIB, "{} MiB", peak / MIB);
    let messages = topic.read();
    let ids: std::collections::HashSet<_> = messages.iter().map(|it| it.batch_id()).collect();
    assert_eq!(ids.len(), FILES * 4);
    assert_eq!(points_in(messages.last().unwrap()), request[6..]);
}

#[test]
fn by_default_a_large_disk_keeps_2_gib_free_and_not_a_twentieth() {
    // A tmpfs takes memory only for what is written to it.
    let config = Config::new().publish_to_file(OUT);
    let config = config.queue("min-free:\nmax-bytes: 2TiB");
    let mut forwarder = Forwarder::prepare_on(&config, SmallDisk::new(1 << 20));
    forwarder.start();
    let kept_free = forwarder.disk().free_bytes() as f64 - forwarder.metric(&["room_bytes"]);
    assert_eq!((kept_free / (1 << 30) as f64).round(), 2.0);
}
