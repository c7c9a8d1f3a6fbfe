use bytes::Bytes;
use futures::FutureExt;
use sdp_engine::connection::Receipt;
use sdp_formats::message::Message;
use sdp_storage::Stream;

use super::Report::{Acked, Failed};
use super::*;

const LIMITS: Limits = Limits {
    message_bytes: 1 << 20,
    request_bytes: 1 << 20,
    request_messages: 4,
    requests: 5,
};

/// Sends messages of `count` points each, by their first numbers.
fn push(partition: &mut Partition, firsts: impl Iterator<Item = u64>, count: usize) -> Receipt {
    let stream = Stream { run: 1, lane: 0 };
    let message = |first| Message {
        id: BatchId {
            stream,
            first,
            count,
        },
        key: Some(Bytes::new()),
        body: None,
        headers: Vec::new(),
        timestamp_ms: None,
        slot: None,
        is_batch: count > 1,
        arrived_ms: 0,
        details: None,
    };
    let (parcel, receipt) = Parcel::of(firsts.map(message).collect(), false);
    partition.push(parcel);
    receipt
}

/// Flies the next flight, and returns its messages' numbers.
fn fly(partition: &mut Partition, report: impl Fn(u64) -> Report) -> Vec<u64> {
    let now = Instant::now();
    let flight = partition.next_flight(now).iter();
    let flight: Vec<_> = flight.map(|record| record.message.id.first).collect();
    partition.launch(flight.len(), now);
    for (index, first) in flight.iter().enumerate() {
        partition.report(index, report(*first));
    }
    partition.land(&mut Refused::default(), false, (now, 0));
    flight
}

#[test]
fn a_flight_has_several_requests_only_after_one_without_a_failure() {
    let mut partition = Partition::new(LIMITS, Instant::now());
    let _receipt = push(&mut partition, 0..100, 1);
    assert_eq!(fly(&mut partition, |_| Acked).len(), 4);
    assert_eq!(fly(&mut partition, |_| Failed(Code::PurgeQueue)).len(), 20);
    assert_eq!(fly(&mut partition, |_| Acked), [4, 5, 6, 7]);
}

#[test]
fn a_broker_that_names_no_record_is_asked_about_halves_until_one_is_to_blame() {
    let mut partition = Partition::new(LIMITS, Instant::now());
    let receipt = push(&mut partition, 0..4, 1);
    let (refuse, take) = (|_| Failed(Code::InvalidRecord), |_| Acked);
    assert_eq!(fly(&mut partition, refuse), [0, 1, 2, 3]);
    assert_eq!(fly(&mut partition, refuse), [0, 1]);
    assert_eq!(fly(&mut partition, refuse), [0]);
    assert_eq!(fly(&mut partition, take), [1]);
    assert_eq!(fly(&mut partition, take), [2, 3]);
    let answers = receipt.now_or_never().unwrap();
    assert!(matches!(answers[0], Err(Refusal::Rejected(_))));
    assert_eq!(answers[1..], [Ok(()), Ok(()), Ok(())]);
}

#[test]
fn after_a_failure_nothing_is_sent_until_delivery_resumes() {
    let mut partition = Partition::new(LIMITS, Instant::now());
    let early = push(&mut partition, 0..6, 1);
    fly(&mut partition, |_| Failed(Code::TopicAuthorizationFailed));
    for receipt in [early, push(&mut partition, 6..8, 1)] {
        let answers = receipt.now_or_never().unwrap();
        assert!((answers.iter()).all(|it| matches!(it, Err(Refusal::TryAgain(_)))));
    }
    partition.resume();
    let _receipt = push(&mut partition, 0..2, 1);
    assert_eq!(fly(&mut partition, |_| Acked), [0, 1]);
}

#[test]
fn nothing_overtakes_a_batch_that_must_be_split() {
    let mut partition = Partition::new(LIMITS, Instant::now());
    let _refused = push(&mut partition, 0..1, 10);
    fly(&mut partition, |_| Failed(Code::MessageSizeTooLarge));
    let later = push(&mut partition, 10..11, 10);
    assert_eq!(later.now_or_never(), Some(vec![Err(Refusal::Resend)]));
    let _halves = push(&mut partition, [0, 5].into_iter(), 5);
    assert_eq!(fly(&mut partition, |_| Acked), [0, 5]);
}
