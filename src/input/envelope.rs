//! The forwarder's own envelopes, in a file or a request: each gives its points.

use sdp_formats::batching::Envelope;
use sdp_formats::json::{self, Cause};
use sdp_formats::point::{MAX_POINT_BYTES, Points};
use sdp_formats::provenance::Provenance;

/// The most that a point takes beside its text once it carries its envelope's time.
const BYTES_PER_EVENT: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The splitter let it be this large, as it starts like an envelope.
    #[error(
        "a point that starts with Timestamp is larger than the limit of {MAX_POINT_BYTES} bytes"
    )]
    LargePoint,
    #[error("event {index} of an envelope: {cause}")]
    Event { index: usize, cause: Cause },
}

/// Adds an object from the splitter, which is a point or an envelope of them.
#[inline]
pub fn add(object: &[u8], points: &mut Points, mut report: impl FnMut(Fault)) {
    let Some(envelope) = Envelope::parse(object) else {
        return match object.len() {
            ..=MAX_POINT_BYTES => points.push_json(object),
            _ => report(Fault::LargePoint),
        };
    };
    points.set_provenance(Some(&Provenance {
        sent_ms: envelope.sent_ms,
        ..Provenance::default()
    }));
    for (index, event) in envelope.events().enumerate() {
        match json::check_point(event) {
            Ok(point) => points.push_json(&point),
            Err(json::Error { cause, .. }) => report(Fault::Event { index, cause }),
        }
    }
    points.set_provenance(None);
}

/// How many bytes [`add`] can add beyond the object's own. `None` if it would add it as it is.
#[inline]
pub fn growth_bytes(object: &[u8]) -> Option<usize> {
    match Envelope::parse(object) {
        Some(envelope) => Some(envelope.events().count() * BYTES_PER_EVENT),
        None => (object.len() > MAX_POINT_BYTES).then_some(0),
    }
}

#[cfg(test)]
mod tests {
    use sdp_formats::point::provenance_bytes;

    use super::*;

    #[test]
    fn events_get_the_envelopes_time_and_take_no_more_than_is_claimed_for_them() {
        let events = vec!["{}"; 1000].join(",");
        let text = format!(r#"{{"Timestamp":"2026-09-21T14:13:20Z","Events":[{events}]}}"#);
        let mut points = Points::default();
        add(text.as_bytes(), &mut points, |fault| panic!("{fault}"));
        assert!(points.bytes() <= text.len() + growth_bytes(text.as_bytes()).unwrap());
        add(b"{}", &mut points, |fault| panic!("{fault}"));
        let sent_ms = |record| Provenance::parse(provenance_bytes(record))?.sent_ms;
        let expected = [vec![Some(1_790_000_000_000); 1000], vec![None]].concat();
        assert_eq!(Vec::from_iter(points.records().map(sent_ms)), expected);
    }
}
