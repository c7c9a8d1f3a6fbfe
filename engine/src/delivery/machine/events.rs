//! What the driver reports to the machine.

use std::time::{Duration, Instant};

use sdp_formats::avro::Decoders;
use sdp_storage::{Batch, Cursor, Position, Records};

use super::action::{Acked, Action, Notice, ScanId, SendId};
use super::held_batch::ReadBatch;
use super::link::Link;
use super::state::{Extent, Machine, Terms, Waiting};
use crate::connection::Answers;

const READ_RETRY: Duration = Duration::from_secs(1);

/// One step of a scan.
pub(crate) struct ScanStep {
    pub found: Found,
    /// Covers all that the scan has handed out or passed over, this step included. It is ignored
    /// while a schema is missing.
    pub cursor: Cursor,
}

impl ScanStep {
    pub fn new(found: Found, cursor: Cursor) -> Self {
        Self { found, cursor }
    }
}

pub(crate) enum Found {
    Batch {
        batch: Batch,
        avro: Decoders,
        /// How long ago its first point arrived.
        age: Duration,
    },
    /// The scan has passed over something that is not to be sent, such as damage.
    Nothing,
    /// The next batch cannot be checked against its schema yet. Until `more_is_sealed`, that is the
    /// scan's end, so what came before it is flushed and the destination is not blamed.
    SchemaMissing,
    /// All that is sealed has been read. If that is urgent, a flush does not wait for more.
    End { is_urgent: bool },
}

/// What the feed has made of a refused point.
pub(crate) enum Disposal {
    Done,
    /// This one record is to be sent in its place.
    Replace(Records),
    /// The point stays in its place for this reason, and its partition backs off.
    Wait(String),
}

impl Machine {
    pub fn connected(&mut self, terms: Terms, now: Instant) {
        (self.link, self.terms, self.watch_at) = (Link::Up, Some(terms), None);
        self.begin_connection_life(now);
        self.turn.wanted_at = Some(now);
    }

    pub fn set_terms(&mut self, terms: Terms) {
        self.terms = Some(terms);
    }

    /// The connection, or the attempt to make one, is over. All that it left unanswered goes again.
    pub fn connection_failed(&mut self, cause: String, now: Instant) {
        self.disconnect(now);
        self.link = Link::Down {
            retry_at: Some(now + self.backoff.next()),
        };
        self.fresh_first.next_split = None;
        self.report_failing(cause.clone(), Extent::Whole, now);
        self.notify(Notice::AttemptFailed {
            cause,
            points: None,
        });
    }

    pub(super) fn disconnect(&mut self, now: Instant) {
        self.drop_held_points(now);
        if let Some(tracks) = &mut self.tracks {
            let partitions = tracks.routing.count;
            (tracks.all.iter_mut()).for_each(|track| track.reset_for_new_connection(partitions));
        }
        (self.link, self.terms, self.watch_at) = (Link::Down { retry_at: None }, None, None);
        self.actions.push_back(Action::Disconnect);
        self.notify(Notice::Disconnected);
    }

    /// The feed has more to read.
    pub fn more_is_sealed(&mut self, now: Instant) {
        if let Some(tracks) = &mut self.tracks {
            tracks.more_is_sealed();
        }
        self.turn.wanted_at = Some(now);
    }

    pub fn read(&mut self, scan: ScanId, step: ScanStep, now: Instant) {
        self.read_retry_at[scan.part as usize] = None;
        if matches!(step.found, Found::End { is_urgent: true }) {
            self.unflushed.is_hurried = true;
        }
        let Some(tracks) = &mut self.tracks else {
            return;
        };
        match step.found {
            Found::Batch { batch, avro, age } => {
                let waiting = Waiting {
                    read_at: now,
                    waited: age,
                };
                self.unflushed.oldest.get_or_insert(waiting);
                let batch = ReadBatch {
                    batch,
                    avro,
                    read_at: now,
                    age,
                };
                tracks.share_out(scan, batch, &self.earlier, now);
                tracks.advance_scan(scan, step.cursor, &mut self.actions);
            }
            Found::Nothing => {
                tracks.advance_scan(scan, step.cursor, &mut self.actions);
                // Some points of a damaged block may be done with already, or still be held. So none
                // is taken off the count of queued points until the cursor passes the block.
                self.count_done(0);
            }
            Found::SchemaMissing => {
                tracks.pause_scan(scan);
                self.note_recovery(false, now);
            }
            Found::End { .. } => {
                tracks.end_scan(scan, step.cursor, &mut self.actions);
                if tracks.hold_nothing_of(scan.part) {
                    self.count_done(0);
                }
                self.note_recovery(false, now);
            }
        }
    }

    /// The scan's tracks start another from where they are, after a pause.
    pub fn read_failed(&mut self, scan: ScanId, cause: String, now: Instant) {
        if let Some(tracks) = &mut self.tracks {
            tracks.abandon_scan(scan, &mut self.actions);
        }
        self.read_retry_at[scan.part as usize] = Some(now + READ_RETRY);
        self.report_failing(cause, Extent::Whole, now);
    }

    /// The server has all of this send, and will ack it later.
    pub fn handed_over(&mut self, send: SendId, now: Instant) {
        let (Some(tracks), Some(publisher)) = (&mut self.tracks, &self.publisher) else {
            return;
        };
        if let Some(track) = tracks.all.get_mut(send.partition as usize) {
            let timeout = publisher.settings.send_timeout;
            track.handed_over(send.number, &mut self.speed, timeout, now);
        }
        if let Some(wanted_at) = &mut self.turn.wanted_at {
            *wanted_at = now;
        }
    }

    pub fn answered(&mut self, send: SendId, answers: Answers, now: Instant) {
        let (Some(tracks), Some(publisher)) = (&mut self.tracks, &self.publisher) else {
            return;
        };
        let Some(track) = tracks.all.get_mut(send.partition as usize) else {
            return;
        };
        let (had_fault, timeout) = (track.fault.is_some(), publisher.settings.send_timeout);
        let outcome = track.answered(send.number, answers, &mut self.speed, timeout, now);
        let failed = outcome.passed.map(|cause| {
            track.set_fault(cause.clone(), false, now);
            let points = Some(track.unfinished_runs());
            Notice::AttemptFailed { cause, points }
        });
        let has_recovered = had_fault && track.fault.is_none();
        if outcome.is_from_broker || outcome.is_throttled {
            (self.heard_at, self.renewal.fruitless_since) = (Some(now), None);
        } else if outcome.has_failed {
            self.renewal.fruitless_since.get_or_insert(now);
        }
        self.renewal.was_used = true;
        if let Some(wanted_at) = &mut self.turn.wanted_at {
            *wanted_at = now;
        }
        if let Some(cause) = outcome
            .timed_out
            .filter(|_| self.has_timed_out_everywhere(now))
        {
            return self.connection_failed(cause, now);
        }
        if let Some(cause) = outcome.too_large {
            self.notify(Notice::Split(Some(cause)));
        }
        if let Some(failed) = failed {
            self.notify(failed);
            self.report_partition_faults(now);
        }
        if let Some(wait) = outcome.live_wait {
            self.note_live_wait(wait, now);
        }
        let is_acked = !outcome.acked.messages.is_empty();
        self.has_refusal |= outcome.is_from_broker && !is_acked;
        if is_acked {
            let of_flush = self.unflushed.flushing_since.map(|since| now - since);
            self.answer_time = Some(of_flush.unwrap_or(self.speed.latest_latency()));
            self.note_round_trip(now);
            self.count_done(outcome.acked.point_count());
            self.notify(Notice::Acked(outcome.acked));
            self.note_recovery(true, now);
        }
        if has_recovered || is_acked && self.failing == Some(Extent::Whole) {
            self.report_partition_faults(now);
        }
    }

    pub fn disposed(&mut self, partition: u32, disposal: Disposal) {
        let Some(track) = (self.tracks.as_mut()).and_then(|it| it.all.get_mut(partition as usize))
        else {
            return;
        };
        match disposal {
            Disposal::Done => {
                track.finish_refused();
                self.count_done(1);
            }
            Disposal::Replace(record) => track.replace_refused(&record),
            Disposal::Wait(obstacle) => track.keep_refused(&obstacle),
        }
    }

    /// The `points` undelivered points before `end` are given up, or are held elsewhere. Those in
    /// flight may arrive all the same.
    pub fn discard_before(&mut self, end: Position, points: u64, now: Instant) {
        self.earlier.advance(&Cursor::at(end));
        if let Some(tracks) = &mut self.tracks {
            tracks.skip_done(&self.earlier, &mut self.actions);
        }
        self.count_done(points);
        self.release(now);
    }

    /// An earlier connection's last transaction has delivered these points too. It must come before
    /// [`Self::connected`].
    pub fn skip_committed(&mut self, committed: &Cursor, acked: Acked, now: Instant) {
        self.drop_tracks();
        self.earlier.advance(committed);
        self.count_done(acked.point_count());
        self.notify(Notice::Acked(acked));
        self.release(now);
    }
}
