//! Reading a message back into its points, and checking that they are as they were sent.

use sdp_formats::message::Message;
use sdp_formats::provenance::SOURCE_HEADER;

use super::{Ledger, serial_in};
use crate::plan::SOURCE_TOPIC;

/// A Kafka record carries its serial number here, as its value may be Avro or unreadable.
pub const SERIAL_HEADER: &[u8] = b"n";

fn header<'a>(message: &'a Message, wanted: &[u8]) -> Option<&'a [u8]> {
    let (_, value) = message.headers.iter().find(|(name, _)| name == wanted)?;
    value.as_deref()
}

impl Ledger {
    /// The serial numbers of a message's points.
    pub(super) fn read_points(&self, message: &Message) -> Vec<usize> {
        let serials = match message.is_batch {
            true => self.read_batch(message),
            false => vec![self.read_single(message, 0)],
        };
        assert_eq!(serials.len(), message.id.count);
        let points = || serials.iter().map(|&serial| &self.points[serial]);
        assert!(
            !points().any(|it| it.breaks_schema),
            "one of {serials:?} is sent though it breaks its schema"
        );
        assert_eq!(
            header(message, SOURCE_HEADER.as_bytes()).is_some(),
            points().any(|it| it.is_from_source),
            "the source's header of {serials:?} is wrong"
        );
        serials
    }

    /// The serial number of a dead letter's point. `None` if the message is only a notice of it.
    pub(super) fn read_letter(&self, message: &Message) -> Option<usize> {
        let ours = ["sdp-dead-cause", "sdp-dead-origin", "sdp-dead-time"];
        for name in ours {
            let value = header(message, name.as_bytes());
            assert!(
                value.is_some_and(|it| !it.is_empty()),
                "a letter lacks {name}"
            );
        }
        if header(message, b"sdp-dead-omitted").is_some() {
            return None;
        }
        let serial = self.read_single(message, ours.len());
        assert!(
            self.points[serial].may_be_refused(),
            "point {serial} is on a dead-letter topic through no fault of its own"
        );
        Some(serial)
    }

    fn read_batch(&self, message: &Message) -> Vec<usize> {
        let body = message.body();
        let read = |json: &[u8]| {
            let json = json.strip_prefix(b",").unwrap_or(json);
            let serial = serial_in(json);
            let is_same = self.points.get(serial).is_some_and(|it| it.json == json);
            assert!(is_same, "{} is not what was sent", json.escape_ascii());
            serial
        };
        let points = body[1..body.len() - 1].split_inclusive(|&byte| byte == b'}');
        points.map(read).collect()
    }

    fn read_single(&self, message: &Message, added_headers: usize) -> usize {
        let numbered = header(message, SERIAL_HEADER);
        let serial = serial_in(numbered.unwrap_or(message.body()));
        let point = &self.points[serial];
        assert_eq!(message.body(), point.raw);
        if point.is_from_source {
            let place = format!("{SOURCE_TOPIC}:0:{serial}");
            assert_eq!(
                header(message, SOURCE_HEADER.as_bytes()),
                Some(place.as_bytes())
            );
        }
        assert_eq!(
            message.headers.len(),
            added_headers + usize::from(numbered.is_some()) + usize::from(point.is_from_source),
            "{message:?} has a header too many"
        );
        serial
    }
}
