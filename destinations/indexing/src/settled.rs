//! What is known of the points of messages that were not taken whole.
//!
//! Delivery sends such a message again, or halves it until a rejected point is alone. Only the
//! points that are not settled then go to the server. To forget one costs a resend and no more.

use std::collections::BTreeMap;

use sdp_engine::connection::Refusal;
use sdp_formats::message::BatchId;
use sdp_storage::Stream;

const MAX_BYTES: usize = 1 << 20;
const ENTRY_BYTES: usize = 64;

/// Stored, or why it never will be.
pub type Fate = Result<(), String>;

/// The answer for a message whose points have these fates. Some have none if there were more
/// causes of rejections than may be kept, and delivery then halves the message.
pub fn answer_for(fates: &[Option<Fate>]) -> Result<(), Refusal> {
    let rejection = |(at, fate): (usize, &Option<Fate>)| Some((at, fate.clone()?.err()?));
    let mut rejections = fates.iter().enumerate().filter_map(rejection).peekable();
    match rejections.peek() {
        None => Ok(()),
        Some((_, cause)) if fates.contains(&None) => Err(Refusal::Rejected(cause.clone())),
        Some(_) => Err(Refusal::RejectedPoints(rejections.collect())),
    }
}

#[derive(Default)]
pub struct Settled {
    fates: BTreeMap<(Stream, u64), Fate>,
    bytes: usize,
}

fn bytes_of(fate: &Fate) -> usize {
    ENTRY_BYTES + fate.as_ref().err().map_or(0, String::len)
}

impl Settled {
    /// One for each of its points.
    pub fn take(&mut self, id: BatchId) -> Vec<Option<Fate>> {
        let take = |number| {
            let fate = self.fates.remove(&(id.stream, number))?;
            self.bytes -= bytes_of(&fate);
            Some(fate)
        };
        (id.first..).take(id.count).map(take).collect()
    }

    pub fn keep(&mut self, id: BatchId, fates: Vec<Option<Fate>>) {
        // Points that were purged meanwhile never come for theirs.
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
        for (number, fate) in (id.first..).zip(fates) {
            if let Some(fate) = fate {
                self.bytes += bytes_of(&fate);
                self.fates.insert((id.stream, number), fate);
            }
        }
    }
}
