//! Keys under which compaction erases nothing.
//!
//! A compacted topic keeps only the last message of each key. That is what a sender asks for with
//! the key of a single point. But a lane's batches all hold different points, and dead letters are
//! not updates of each other, so each of those needs a key of its own.

use sdp_engine::settings::{Backlog, PublisherSettings};
use sdp_formats::message::Message;

/// Holds the key of a dead letter's record, where the copy has another.
const DEAD_KEY_HEADER: &str = "sdp-dead-key";

/// What `check` says of a publisher whose topic may be compacted, if that overrules its `backlog`.
pub fn order_warning(publisher: &PublisherSettings) -> Option<&'static str> {
    (publisher.backlog == Backlog::FreshFirst && !publisher.batching.enabled).then_some(
        "`backlog: fresh-first` is ignored and points are delivered in order, because the topic \
         may be compacted, and there an old point would overwrite a newer one; turn batching on to \
         let new points go first",
    )
}

/// What a topic is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    Points,
    DeadLetters,
}

impl Contents {
    pub fn of(is_dead_letter_topic: bool) -> Self {
        match is_dead_letter_topic {
            true => Self::DeadLetters,
            false => Self::Points,
        }
    }

    /// Prepares a message for a topic that is not known to be free of compaction, and returns
    /// whether its key is now its id. An id names the message's points, so it is the same on a
    /// resend, in a replay and in a probe, and differs for each part of a split batch.
    ///
    /// The partition must have been chosen before. A second call changes nothing.
    pub fn protect_from_compaction(self, message: &mut Message) -> bool {
        if self == Self::Points && !message.is_batch {
            return false;
        }
        let id = message.id.to_string();
        let former_key = message.key.replace(id.clone().into());
        if self == Self::DeadLetters {
            if let Some(key) = former_key.filter(|key| *key != id) {
                message.headers.push((DEAD_KEY_HEADER.into(), Some(key)));
            }
            // Kafka takes a null value for a deletion, and in time removes that too.
            message.body.get_or_insert_default();
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use sdp_formats::message::BatchId;

    use super::*;

    const ID: &str = "00000000000000ab-2:7:1";

    fn message(is_batch: bool) -> Message {
        Message {
            id: BatchId::parse(ID.as_bytes()).unwrap(),
            key: Some("shared".into()),
            body: None,
            headers: Vec::new(),
            timestamp_ms: None,
            slot: None,
            is_batch,
            arrived_ms: 0,
            details: None,
        }
    }

    #[test]
    fn a_batch_gets_its_id_and_a_single_point_keeps_its_key_and_its_null() {
        let [mut batch, mut single] = [true, false].map(message);
        assert!(Contents::Points.protect_from_compaction(&mut batch));
        assert_eq!((batch.key, batch.headers), (Some(ID.into()), Vec::new()));
        assert!(!Contents::Points.protect_from_compaction(&mut single));
        assert_eq!((single.key, single.body), (Some("shared".into()), None));
    }

    #[test]
    fn a_dead_letter_keeps_its_key_in_one_header_however_often_it_is_sent() {
        let mut letter = message(false);
        for _ in 0..2 {
            assert!(Contents::DeadLetters.protect_from_compaction(&mut letter));
        }
        assert_eq!(
            (letter.key, letter.body),
            (Some(ID.into()), Some("".into()))
        );
        let kept = (DEAD_KEY_HEADER.into(), Some("shared".into()));
        assert_eq!(letter.headers, [kept]);
    }
}
