//! An ack means durable: held and failed syncs, retries, a full queue and restarts.

use sdp_harness::{
    Broker, Checker, Fault, Faults, Forwarder, Signal, bulky_point, points, wait_until,
};

use super::clients::Client;
use super::raw::build::NO_PRODUCER;
use super::raw::{ACKED, Connection, OUT_OF_ORDER, RETRY};
use super::{OUT, Topic, printed, to_stdout};

const PRODUCER: i64 = 42;

fn first_copies(lines: Vec<String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    lines
        .into_iter()
        .filter(|line| seen.insert(line.clone()))
        .collect()
}

#[test]
fn pipelined_requests_share_syncs_and_none_is_answered_before_its_own() {
    let (mut forwarder, faults) = Faults::run(&to_stdout());
    let mut connection = Connection::to(&forwarder);
    let sent = points(0..101);
    assert_eq!(connection.produce(NO_PRODUCER, &sent[..1]), ACKED);
    let syncs_before = faults.syncs_done();
    faults.on(Fault::HoldSync);
    for point in sent[1..].chunks(1) {
        connection.submit(NO_PRODUCER, point);
    }
    wait_until("a sync", || faults.syncs_held() > 0);
    assert!(!connection.has_answer());

    faults.off(Fault::HoldSync);
    assert!((0..100).all(|_| connection.code() == ACKED));
    let syncs = faults.syncs_done() - syncs_before;
    assert!(syncs < 50, "{syncs} syncs for 100 requests");
    assert_eq!(printed(&mut forwarder), sent);
}

#[test]
fn a_failed_sync_gives_real_producers_an_error_and_never_an_ack() {
    let (forwarder, faults) = Faults::run(&to_stdout());
    faults.on(Fault::FailSync);
    for (client, options, error) in [
        (Client::Sarama, "-retries 0", "fewer in-sync replicas"),
        (Client::Kcat, "-X retries=0", "Not enough in-sync replicas"),
        (Client::Java, "retries=0", "NotEnoughReplicasException"),
    ] {
        let said = client.fail(forwarder.kafka_address(), OUT, &points(0..1), options);
        assert!(said.contains(error), "{said}");
    }
    forwarder.wait_log("Input/output error");
}

#[test]
fn idempotent_producers_lose_nothing_to_syncs_that_fail_for_a_while() {
    for (client, options) in [
        (Client::Java, "batch.size=4096"),
        (
            Client::Kcat,
            "-X enable.idempotence=true -X batch.num.messages=10",
        ),
        (Client::Sarama, "-idempotent -retries 10000"),
    ] {
        let (mut forwarder, faults) = Faults::run(&to_stdout());
        faults.on(Fault::FailSync);
        let sent = points(0..500);
        let mut sending = client.start(forwarder.kafka_address(), OUT, &sent, options);
        forwarder.wait_log("refused a Kafka client");
        assert!(sending.is_running());
        faults.off(Fault::FailSync);
        sending.succeed();
        assert_eq!(first_copies(printed(&mut forwarder)), sent, "{client:?}");
    }
}

#[test]
fn a_retry_is_dropped_if_its_original_is_durable_even_on_another_connection() {
    let mut forwarder = Forwarder::run(&to_stdout());
    let sent = points(0..6);
    let mut first = Connection::to(&forwarder);
    assert_eq!(first.produce((PRODUCER, 0), &sent[..2]), ACKED);
    assert_eq!(first.produce((PRODUCER, 2), &sent[2..4]), ACKED);
    let mut second = Connection::to(&forwarder);
    assert_eq!(second.produce((PRODUCER, 0), &sent[..2]), ACKED);
    assert_eq!(second.produce((PRODUCER, 5), &sent[5..]), OUT_OF_ORDER);
    assert_eq!(second.produce((PRODUCER + 1, 0), &sent[4..]), ACKED);

    assert_eq!(forwarder.metric(&["duplicate"]), 2.0);
    assert_eq!(printed(&mut forwarder), sent);
}

#[test]
fn a_batch_whose_sync_fails_takes_its_duplicate_and_successor_with_it_and_is_stored_on_retry() {
    let (mut forwarder, faults) = Faults::run(&to_stdout());
    let sent = points(0..3);
    let (mut original, mut retry) = (Connection::to(&forwarder), Connection::to(&forwarder));
    assert_eq!(original.produce((PRODUCER, 0), &sent[..1]), ACKED);
    faults.on(Fault::HoldSync);
    original.submit((PRODUCER, 1), &sent[1..2]);
    wait_until("a sync", || faults.syncs_held() > 0);
    original.submit((PRODUCER, 2), &sent[2..]);
    retry.submit((PRODUCER, 1), &sent[1..2]);
    faults.on(Fault::FailSync);
    faults.off(Fault::HoldSync);
    assert_eq!([original.code(), original.code(), retry.code()], [RETRY; 3]);

    faults.off(Fault::FailSync);
    assert_eq!(retry.produce((PRODUCER, 2), &sent[2..]), RETRY);
    wait_until("an ack", || {
        retry.produce((PRODUCER, 1), &sent[1..2]) == ACKED
    });
    assert_eq!(retry.produce((PRODUCER, 2), &sent[2..]), ACKED);
    faults.cut_power(&mut forwarder);
    forwarder.start();
    assert_eq!(first_copies(printed(&mut forwarder)), sent);
}

#[test]
fn a_full_queue_gives_a_retriable_error_and_a_small_batch_does_not_overtake_the_refused_one() {
    let mut topic = Topic::new(1);
    topic.kafka.stop();
    let mut forwarder = Forwarder::run(&topic.config().queue("max-bytes: 16MiB"));
    let mut connection = Connection::to(&forwarder);
    let mut sent = Vec::new();
    let refused = (0..100).find(|&sequence| {
        sent.push(bulky_point(sequence as u64, 500_000));
        let code = connection.produce((PRODUCER, sequence), &sent[sequence as usize..]);
        assert!([ACKED, RETRY].contains(&code), "{code}");
        code == RETRY
    });
    let refused = refused.expect("the queue never filled");
    forwarder.wait_log("full");
    let (large, small) = (sent[refused as usize..].to_vec(), points(1000..1001));

    topic.kafka.start();
    topic.wait_points(refused as usize);
    assert_eq!(connection.produce((PRODUCER, refused + 1), &small), RETRY);
    wait_until("room", || {
        connection.produce((PRODUCER, refused), &large) == ACKED
    });
    assert_eq!(connection.produce((PRODUCER, refused + 1), &small), ACKED);
    sent.extend(small);
    let arrived = topic.delivered(&mut forwarder, sent.len());
    Checker::of(&sent).check(&arrived).assert_exactly_once();
}

#[test]
fn a_stop_answers_the_requests_that_were_submitted() {
    let (mut forwarder, faults) = Faults::run(&to_stdout());
    let mut connection = Connection::to(&forwarder);
    let sent = points(0..3);
    assert_eq!(connection.produce(NO_PRODUCER, &sent[..1]), ACKED);
    faults.on(Fault::HoldSync);
    connection.submit(NO_PRODUCER, &sent[1..]);
    wait_until("a sync", || faults.syncs_held() > 0);
    forwarder.signal(Signal::TERM);
    let address = forwarder.kafka_address();
    wait_until("the port to close", || {
        std::net::TcpStream::connect(address).is_err()
    });
    faults.off(Fault::HoldSync);

    assert_eq!(connection.code(), ACKED);
    assert_eq!(connection.read(), None);
    assert_eq!(forwarder.wait_exit().code(), Some(0));
    assert_eq!(forwarder.stdout().lines().collect::<Vec<_>>(), sent);
}

#[test]
fn an_idempotent_producer_carries_on_across_a_power_cut() {
    let (mut forwarder, faults) = Faults::run(&to_stdout());
    faults.on(Fault::SlowSync);
    let sent = points(0..5000);
    let mut sending = Client::Java.start(forwarder.kafka_address(), OUT, &sent, "batch.size=4096");
    wait_until("some points", || forwarder.stdout().lines().count() > 100);
    faults.on(Fault::HoldSync);
    wait_until("a sync", || faults.syncs_held() > 0);
    faults.cut_power(&mut forwarder);
    assert!(sending.is_running());
    faults.off(Fault::HoldSync);
    faults.off(Fault::SlowSync);
    forwarder.start();

    sending.succeed();
    assert_eq!(first_copies(printed(&mut forwarder)), sent);
    assert!(!forwarder.log().contains("sequence"));
}
