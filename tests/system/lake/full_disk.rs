//! A lake whose own disk is full.

use sdp_harness::{Forwarder, SmallDisk, wait_until};

use super::{assert_read_back, dated, lake};

const POINTS: u64 = 100_000;

#[test]
fn a_try_on_a_full_disk_costs_a_small_part_of_a_flush_and_all_arrives_once_there_is_room() {
    let disk = SmallDisk::new(32);
    let path = disk.path().join("lake");
    let forwarder = Forwarder::run(&lake(&format!(
        "path: {}\nflush-size: {POINTS}",
        path.display()
    )));
    forwarder.send(&dated(0..3));
    assert_eq!(forwarder.admin(&["drain", "lake"]).code, Some(0));
    forwarder.admin(&["pause", "lake"]);
    disk.fill();
    for first in (3..POINTS + 3).step_by(10_000) {
        forwarder.send(&dated(first..first + 10_000));
    }
    let cpu_after_tries = |tries: f64| {
        wait_until("another try", || {
            // Asking costs CPU too, so it is done seldom.
            std::thread::sleep(std::time::Duration::from_millis(200));
            forwarder.metric(&["retries_total"]) >= tries
        });
        forwarder.cpu_time()
    };
    let idle = forwarder.cpu_time();
    forwarder.admin(&["resume", "lake"]);
    let first = cpu_after_tries(1.0);
    let fourth = cpu_after_tries(4.0);
    let (flush, retries) = (first - idle, fourth - first);
    println!("the flush took {flush:?}, and three more tries {retries:?}");
    assert!(retries < flush, "{retries:?} beside {flush:?}");
    assert!(forwarder.wait_error("lake").contains("No space left"));

    disk.free();
    assert_eq!(forwarder.admin(&["drain", "lake"]).code, Some(0));
    assert_read_back(&path.join("sdp"), POINTS + 3);
}
