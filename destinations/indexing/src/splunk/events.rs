//! Points as the body of a request.

use std::io::Write;

use crate::point::Point;

/// About what an event has beside its point and its metadata.
const ENVELOPE_BYTES: usize = 96;

pub struct Events {
    /// The members that every event has, each with its comma.
    pub metadata: String,
}

impl Events {
    pub fn envelope_bytes(&self) -> usize {
        ENVELOPE_BYTES + self.metadata.len()
    }

    pub fn body(&self, points: &[Point<'_>]) -> Vec<u8> {
        let each_bytes = self.envelope_bytes();
        let mut body = Vec::with_capacity(points.iter().map(|it| it.json.len() + each_bytes).sum());
        for point in points {
            let (id, ms, metadata) = (point.id, point.micros.max(0) / 1000, &self.metadata);
            let _ = write!(
                body,
                r#"{{"time":{}.{:03},{metadata}"fields":{{"sdp_id":"{id}"}},"event":"#,
                ms / 1000,
                ms % 1000
            );
            body.extend_from_slice(point.json);
            body.extend_from_slice(b"}\n");
        }
        body
    }
}
