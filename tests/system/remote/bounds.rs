//! Threads, sockets and memory stay bounded, whatever the broker does.

use sdp_harness::{
    Broker, Checker, Config, EventHub, Forwarder, Link, Proxy, Pulsar, bulky_point, points,
    wait_until,
};

use super::{OUT, batched, unbatched};

fn open_files(forwarder: &Forwarder) -> usize {
    let files = std::fs::read_dir(format!("/proc/{}/fd", forwarder.pid()));
    files.unwrap().count()
}

fn reloads_leave_nothing_behind<B: Broker>(mut broker: B, proxy: fn(&mut B) -> &mut Proxy) {
    let topic = broker.create_topic(3);
    let config = batched().publish_to(OUT, &broker, &topic);
    broker.set_silent(true);
    let mut forwarder = Forwarder::run(&config);
    let sent = points(0..100);
    forwarder.send(&sent);
    wait_until("a connection", || proxy(&mut broker).connections() > 0);
    let (threads, files, mut most) = (forwarder.threads(), open_files(&forwarder), 0);

    for reload in 0..200 {
        let changed = format!("send-timeout-ms: {}", 60_000 + reload);
        forwarder.configure(&config.clone().publisher(OUT, &changed));
        assert_eq!(forwarder.admin(&["reload"]).code, Some(0));
        most = most.max(forwarder.threads());
    }
    println!("{most} threads at most, from {threads}");
    wait_until("a new try", || proxy(&mut broker).connections() > 2);
    assert!(most <= threads + 20, "{most} threads, from {threads}");
    wait_until("the old sockets to close", || {
        open_files(&forwarder) <= files + 10
    });

    broker.set_silent(false);
    proxy(&mut broker).cut();
    forwarder.wait_drained(OUT);
    let report = Checker::of(&sent).check(&broker.read(&topic));
    report.assert_exactly_once();
}

#[test]
fn reloads_with_a_silent_pulsar_leave_few_threads() {
    reloads_leave_nothing_behind(Pulsar::shared(), Pulsar::proxy);
}

#[test]
fn reloads_with_a_silent_event_hub_leave_few_threads() {
    reloads_leave_nothing_behind(EventHub::new(), EventHub::proxy);
}

/// The backlog is larger than the budget, and a long link invites a wide window.
fn keeps_to_max_memory<B: Broker>(mut broker: B, proxy: fn(&mut B) -> &mut Proxy, config: Config) {
    let topic = broker.create_topic(16);
    let config = config.forwarder("max-memory: 64MiB").sdp("batch-lanes: 16");
    let forwarder = Forwarder::run(&config.publish_to(OUT, &broker, &topic));
    forwarder.admin(&["pause", OUT]);
    let mut sent = points(0..10_000);
    sent.extend((10_000..11_400).map(|serial| bulky_point(serial, 48_000)));
    sent.chunks(100).for_each(|part| forwarder.send(part));

    proxy(&mut broker).set_link(Link::long(100));
    forwarder.admin(&["resume", OUT]);
    forwarder.wait_drained(OUT);
    assert_eq!(forwarder.status(OUT).delivered_points, sent.len() as u64);
    let peak = forwarder.peak_memory_bytes() >> 20;
    println!("peak memory: {peak} MiB");
    assert!(peak < 64, "{peak} MiB");
}

#[test]
fn batches_for_a_far_pulsar_stay_within_max_memory() {
    keeps_to_max_memory(Pulsar::shared(), Pulsar::proxy, batched());
}

#[test]
fn single_points_for_a_far_pulsar_stay_within_max_memory() {
    keeps_to_max_memory(Pulsar::shared(), Pulsar::proxy, unbatched());
}

#[test]
fn batches_for_a_far_event_hub_stay_within_max_memory() {
    keeps_to_max_memory(EventHub::new(), EventHub::proxy, batched());
}

#[test]
fn single_points_for_a_far_event_hub_stay_within_max_memory() {
    keeps_to_max_memory(EventHub::new(), EventHub::proxy, unbatched());
}
