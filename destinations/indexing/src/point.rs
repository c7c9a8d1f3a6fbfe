//! A point as it goes to a server, with the id that makes a resend harmless.

use std::fmt;
use std::num::NonZeroU32;

use sdp_formats::message::Line;
use sdp_formats::resends::checksum;
use sdp_storage::Stream;

#[derive(Clone, Copy)]
pub struct Point<'a> {
    pub id: PointId,
    /// Its place in our own queue, which its id need not be.
    pub stream: Stream,
    pub number: u64,
    pub json: &'a [u8],
    /// Its own time, or else its envelope's, or else its arrival, since 1970.
    pub micros: i64,
    pub arrived_micros: i64,
}

/// What a server knows a point by when it comes again.
#[derive(Clone, Copy)]
pub struct PointId {
    pub stream: Stream,
    pub number: u64,
    /// With another forwarder's id, which a processor on the way may have copied to several points.
    pub checksum: Option<NonZeroU32>,
}

impl PointId {
    /// `own` is its stream in our queue. A point that a source has read from another forwarder keeps
    /// the id that it had there, since each resend or replay of it is a new point to our queue.
    pub fn of(line: &Line<'_>, own: Stream) -> Self {
        let upstream = line.provenance.read.and_then(|read| read.upstream);
        let (stream, number) = upstream.unwrap_or((own, line.number));
        Self {
            stream,
            number,
            checksum: upstream.map(|_| checksum(None, line.point)),
        }
    }
}

impl fmt::Display for PointId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.stream, self.number)?;
        (self.checksum).map_or(Ok(()), |checksum| write!(f, ":{checksum:08x}"))
    }
}
