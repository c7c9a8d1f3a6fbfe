//! A long link, a narrow link, and a broker that says nothing.

use std::time::{Duration, Instant};

use sdp_harness::{
    Broker, Checker, Config, EventHub, Forwarder, Link, Message, Proxy, Pulsar, points, wait_until,
};

use super::{OUT, batched, unbatched, warmed_up_with};

const BITS_PER_SECOND: u64 = 1_000_000;

/// The round trip is so long that even a slow machine has the time to fill it.
fn fills_a_long_link<B: Broker>(mut broker: B, proxy: fn(&mut B) -> &mut Proxy, config: Config) {
    let topic = broker.create_topic(3);
    let forwarder = Forwarder::run(&config.publish_to(OUT, &broker, &topic));
    let sent = points(0..24_000);
    forwarder.admin(&["pause", OUT]);
    sent.chunks(4000).for_each(|part| forwarder.send(part));
    proxy(&mut broker).set_link(Link::long(500));
    forwarder.admin(&["resume", OUT]);

    // Acks are counted after bytes, so a late look can only find too few in flight.
    let mut looks = Vec::new();
    wait_until("the backlog", || {
        let carried = proxy(&mut broker).bytes_from_clients() as f64;
        let acked = forwarder.metric(&["delivered_points_total"]);
        looks.push((carried, acked));
        acked >= sent.len() as f64
    });
    let point_bytes = proxy(&mut broker).bytes_from_clients() as f64 / sent.len() as f64;
    let flying = (looks.iter()).map(|(carried, acked)| carried / point_bytes - acked);
    let most = flying.fold(0.0, f64::max);
    println!("{most:.0} points in flight");
    // That is more than one transfer to an event hub holds.
    assert!(most >= 3000.0, "{most}");
    let report = Checker::of(&sent).check(&broker.read(&topic));
    report.assert_exactly_once();
}

#[test]
fn batches_fill_a_long_link_to_pulsar() {
    fills_a_long_link(Pulsar::shared(), Pulsar::proxy, batched());
}

#[test]
fn single_points_fill_a_long_link_to_pulsar() {
    fills_a_long_link(Pulsar::shared(), Pulsar::proxy, unbatched());
}

#[test]
fn lanes_cross_a_long_link_to_event_hubs_side_by_side() {
    fills_a_long_link(EventHub::new(), EventHub::proxy, batched());
}

#[test]
fn single_points_fill_a_long_link_to_event_hubs() {
    fills_a_long_link(EventHub::new(), EventHub::proxy, unbatched());
}

/// Body, key and headers.
fn bytes_of(message: &Message) -> usize {
    let headers =
        (message.headers.iter()).map(|(name, value)| name.len() + value.iter().flatten().count());
    message.body().len() + message.key.as_ref().map_or(0, Vec::len) + headers.sum::<usize>()
}

/// The backlog takes over two send timeouts to cross.
fn crosses_a_narrow_link<B: Broker>(
    mut broker: B,
    proxy: fn(&mut B) -> &mut Proxy,
    config: Config,
) {
    let topic = broker.create_topic(3);
    let sent = points(0..6016);
    // A partition's first answer can wait behind the first window several times, 2 s each.
    let forwarder = warmed_up_with(
        Duration::from_secs(10),
        config,
        &broker,
        &topic,
        &sent[..16],
    );
    let messages_before: usize = broker.read(&topic).iter().map(bytes_of).sum();
    let link_before = proxy(&mut broker).bytes_from_clients();

    proxy(&mut broker).set_link(Link::narrow(BITS_PER_SECOND));
    let started = Instant::now();
    forwarder.send(&sent[16..]);
    forwarder.wait_drained(OUT);
    let capacity = started.elapsed().as_secs_f64() * BITS_PER_SECOND as f64 / 8.0;

    let messages = broker.read(&topic);
    Checker::of(&sent).check(&messages).assert_exactly_once();
    let new = (messages.iter().map(bytes_of).sum::<usize>() - messages_before) as f64;
    let carried = (proxy(&mut broker).bytes_from_clients() - link_before) as f64;
    let bare = sent[16..].iter().map(String::len).sum::<usize>() as f64;
    println!(
        "of the link's capacity, new messages took {:.1}%, and their bare points {:.1}%",
        100.0 * new / capacity,
        100.0 * bare / capacity
    );
    assert!(new / carried >= 0.8, "{new} of {carried} bytes");
}

#[test]
fn batches_cross_a_narrow_link_to_pulsar_once() {
    crosses_a_narrow_link(Pulsar::shared(), Pulsar::proxy, batched());
}

#[test]
fn single_points_cross_a_narrow_link_to_pulsar_once() {
    crosses_a_narrow_link(Pulsar::shared(), Pulsar::proxy, unbatched());
}

#[test]
fn batches_cross_a_narrow_link_to_event_hubs_once() {
    crosses_a_narrow_link(EventHub::new(), EventHub::proxy, batched());
}

#[test]
fn single_points_cross_a_narrow_link_to_event_hubs_once() {
    crosses_a_narrow_link(EventHub::new(), EventHub::proxy, unbatched());
}

fn waits_without_cpu<B: Broker>(mut broker: B, proxy: fn(&mut B) -> &mut Proxy) {
    const PERIOD: Duration = Duration::from_secs(4);
    let topic = broker.create_topic(3);
    let forwarder = Forwarder::run(&batched().publish_to(OUT, &broker, &topic));
    forwarder.send(&points(0..16));
    forwarder.wait_drained(OUT);
    let carried = proxy(&mut broker).bytes_from_clients();
    broker.set_silent(true);
    forwarder.send(&points(16..500));
    wait_until("a send", || {
        proxy(&mut broker).bytes_from_clients() > carried
    });

    // The first period may hold the last of the work.
    let used = (0..3).map(|_| {
        let before = forwarder.cpu_time();
        std::thread::sleep(PERIOD);
        forwarder.cpu_time() - before
    });
    let mut used = used.inspect(|used| println!("{used:?} of CPU in {PERIOD:?}"));
    assert!(used.any(|used| used < PERIOD / 50));
}

#[test]
fn waiting_for_a_silent_pulsar_takes_no_cpu() {
    waits_without_cpu(Pulsar::shared(), Pulsar::proxy);
}

#[test]
fn waiting_for_a_silent_event_hub_takes_no_cpu() {
    waits_without_cpu(EventHub::new(), EventHub::proxy);
}
