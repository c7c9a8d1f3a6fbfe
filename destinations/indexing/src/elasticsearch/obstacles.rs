//! Telling an obstacle that only a few points meet from one that is in the way of all.
//!
//! A server gives the same answer to one late point for an old, blocked index as to every point
//! when today's index is blocked. The first must become a dead letter, since whatever waits holds
//! up the queue in the end, and the others must wait. So a point is given up only on evidence that
//! the points which matter more are not affected:
//!
//! | Obstacle | Evidence |
//! |---|---|
//! | An index other than today's takes no points | A later index, or today's, has stored a point since |
//! | The same, because it was blocked or closed on purpose | That, or the server shows such an index as open, or lacks today's while the queue is still at an earlier day |
//! | An index has no room for the point's new fields | It has stored another point since |

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::index_name::IndexName;
use super::item::{Item, Obstacle};
use super::write_index::{Lookup, WriteIndex};
use crate::Client;
use crate::point::Point;
use crate::verdict::{Verdict, Verdicts};

/// It outlasts delivery's longest backoff, so the next try of a point that waits finds it.
const EVIDENCE_LASTS: Duration = Duration::from_secs(10);
/// The points have been answered, so this must not take the request past its timeout.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// Each has a cause, which is far larger than a point. The points of any more go again.
const MAX_PER_REQUEST: usize = 64;
const DAY_MICROS: i64 = 86_400_000_000;
const MAX_REMEMBERED: usize = 1024;

/// An obstacle, and the index that has it.
type Place = (String, Obstacle);

/// What one request has met with.
pub struct Encounters {
    topic: IndexName,
    began: Instant,
    /// When the points that have met an obstacle came into the queue.
    arrived_micros: i64,
    /// The indices that have stored a point, each with that point's time.
    stored: BTreeMap<String, i64>,
    met: BTreeMap<Place, Encounter>,
}

struct Encounter {
    cause: String,
    /// The time of one of its points.
    micros: i64,
    /// Their places in the request.
    points: Vec<usize>,
}

impl Encounters {
    pub fn new(topic: &IndexName) -> Self {
        Self {
            topic: topic.clone(),
            began: Instant::now(),
            arrived_micros: 0,
            stored: BTreeMap::new(),
            met: BTreeMap::new(),
        }
    }

    /// Returns the point's verdict, which [`Obstacles::judge`] gives later if it has met one.
    pub fn note(&mut self, at: usize, point: &Point<'_>, item: &Item) -> Verdict {
        match (item.verdict(point.json), item.obstacle()) {
            (Verdict::Again(cause) | Verdict::Busy(cause), Some(obstacle)) => {
                self.note_met(at, point, obstacle, cause)
            }
            (verdict @ (Verdict::Stored | Verdict::WasThere), _) => {
                self.note_stored(point);
                verdict
            }
            (verdict, _) => verdict,
        }
    }

    fn note_stored(&mut self, point: &Point<'_>) {
        let index = self.topic.at(point.micros);
        if !self.stored.contains_key(index) {
            self.stored.insert(index.into(), point.micros);
        }
    }

    fn note_met(
        &mut self,
        at: usize,
        point: &Point<'_>,
        obstacle: Obstacle,
        cause: String,
    ) -> Verdict {
        let place = (self.topic.at(point.micros).to_owned(), obstacle);
        if self.met.len() == MAX_PER_REQUEST && !self.met.contains_key(&place) {
            return Verdict::Again(cause);
        }
        self.arrived_micros = point.arrived_micros;
        let encounter = self.met.entry(place).or_insert(Encounter {
            cause,
            micros: point.micros,
            points: Vec::new(),
        });
        encounter.points.push(at);
        Verdict::Unsettled
    }
}

/// What the requests of one connection have shown.
#[derive(Default)]
pub struct Obstacles(Mutex<Known>);

#[derive(Default)]
struct Known {
    all: BTreeMap<Place, Record>,
    /// The latest time of a stored point, those from the future aside.
    newest_stored_micros: Option<i64>,
}

struct Record {
    micros: i64,
    /// What was stored by a request that began earlier may have slipped in ahead of the obstacle.
    first_met_at: Instant,
    evidence_at: Option<Instant>,
}

/// Which index is the current one.
struct Today {
    index: String,
    micros: i64,
}

impl Obstacles {
    /// Gives a verdict to each point that has met an obstacle.
    pub async fn judge(&self, client: &Client, mut request: Encounters, verdicts: &mut Verdicts) {
        let micros = sdp_destination::clock::now_ms() as i64 * 1000;
        let index = request.topic.at(micros).to_owned();
        let today = Today { index, micros };
        self.0.lock().learn(&request, &today);
        let is_shut_and_doubtful = |place: &Place| {
            place.1 == Obstacle::Shut
                && place.0 != today.index
                && !self.0.lock().has_evidence(place)
        };
        let open = match request.met.keys().any(is_shut_and_doubtful) {
            true => self.find_open_index(client, &request, &today).await,
            false => None,
        };
        for (place, encounter) in request.met {
            let (is_todays, obstacle) = (place.0 == today.index, place.1);
            let is_outranked = open.as_ref().is_some_and(|(index, micros)| {
                *index != place.0 && today.outranks((index, *micros), encounter.micros)
            });
            let is_their_own =
                is_shut_and_doubtful(&place) && is_outranked || self.0.lock().has_evidence(&place);
            let verdict = match obstacle {
                _ if is_their_own => Verdict::Rejected(encounter.cause),
                // Points behind these may be for a later index, and none passes a busy server's.
                Obstacle::DiskFull if is_todays => Verdict::Busy(encounter.cause),
                _ => Verdict::Again(encounter.cause),
            };
            (encounter.points.into_iter()).for_each(|at| verdicts.set(at, &verdict));
        }
    }

    /// Today's index, or else the newest that has stored a point or yesterday's, with a time in it.
    /// Many late points in a row let no other point through, so only the server can tell of one.
    async fn find_open_index(
        &self,
        client: &Client,
        request: &Encounters,
        today: &Today,
    ) -> Option<(String, i64)> {
        let (mut topic, newest) = (request.topic.clone(), self.0.lock().newest_stored_micros);
        let is_backlog = topic.at(request.arrived_micros) != today.index;
        let finding = async {
            for micros in [today.micros, newest.unwrap_or(today.micros - DAY_MICROS)] {
                let index = topic.at(micros).to_owned();
                match WriteIndex::of(client, &index).await {
                    Ok(Lookup::Found(found)) if found.obstacle().is_none() => {
                        return Some((index, micros));
                    }
                    // Only the points that wait behind these could create it.
                    Ok(Lookup::Absent) if is_backlog && index == today.index => {
                        return Some((index, micros));
                    }
                    Ok(Lookup::Absent) => {}
                    _ => break,
                }
            }
            None
        };
        tokio::time::timeout(LOOKUP_TIMEOUT, finding).await.ok()?
    }
}

impl Today {
    /// Whether an index that works, with a time that belongs in it, matters more than the other
    /// index that has the time `micros`. One wrong clock can make an index for any year, so an
    /// index of the future proves nothing.
    fn outranks(&self, (index, its_micros): (&str, i64), micros: i64) -> bool {
        index == self.index || micros < its_micros && its_micros <= self.micros
    }
}

impl Known {
    fn learn(&mut self, request: &Encounters, today: &Today) {
        let now = Instant::now();
        let times = request.stored.values().copied();
        let newest = times.filter(|micros| *micros <= today.micros).max();
        self.newest_stored_micros = self.newest_stored_micros.max(newest);
        // An index that has stored a point is no longer shut.
        (self.all).retain(|(index, it), _| {
            *it == Obstacle::FieldLimit || !request.stored.contains_key(index)
        });
        for (place, encounter) in &request.met {
            if self.all.len() == MAX_REMEMBERED {
                self.all.pop_first();
            }
            self.all.entry(place.clone()).or_insert(Record {
                micros: encounter.micros,
                first_met_at: now,
                evidence_at: None,
            });
        }
        for (place @ (index, obstacle), record) in &mut self.all {
            let is_in_time =
                request.began >= record.first_met_at || request.met.contains_key(place);
            let outranks = |(other, micros): (&String, &i64)| {
                other != index && today.outranks((other, *micros), record.micros)
            };
            let is_evidence = match obstacle {
                Obstacle::FieldLimit => request.stored.contains_key(index),
                _ => *index != today.index && request.stored.iter().any(outranks),
            };
            if is_in_time && is_evidence {
                record.evidence_at = Some(now);
            }
        }
    }

    fn has_evidence(&self, place: &Place) -> bool {
        let at = self.all.get(place).and_then(|record| record.evidence_at);
        at.is_some_and(|at| at.elapsed() < EVIDENCE_LASTS)
    }
}
