//! The points of one sender and key first arrive in the order in which they were accepted.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use crate::ledger::{Arrival, Ledger};
use crate::report::{Check, Coverage};

/// With `backlog: fresh-first`, order holds until a point has waited this long.
const FRESH_FIRST_WAIT: Duration = Duration::from_secs(10);

pub fn check(ledger: &mut Ledger, at: usize, coverage: &mut Coverage) {
    if ledger.was_fresh_first[at] {
        excuse_backlogs(ledger, at);
    }
    // For each sender and key, the first arrival in each partition of the points after this one.
    let mut later = BTreeMap::<_, Vec<(usize, Arrival)>>::new();
    for serial in (0..ledger.points.len()).rev() {
        let (point, passage) = (&ledger.points[serial], &ledger.points[serial].passages[at]);
        if !passage.is_acknowledged {
            continue;
        }
        let reroutings =
            (passage.first_arrival).map_or(0, |it| it.reroutings - passage.reroutings_before);
        // After one change a key may go on in another partition, and after two it may meet its
        // older points again.
        let rerouted =
            (reroutings > 1).then_some("its key's partition changed twice while it waited");
        let keyless = point.key.is_none().then_some("it has no key");
        let excuse = passage.order_excuse.or(rerouted).or(keyless);
        coverage.count(Check::Order, excuse);
        let Some(arrival) = passage.first_arrival.filter(|_| excuse.is_none()) else {
            continue;
        };
        let firsts = (later.entry((point.sender, point.key, arrival.is_at_fallback))).or_default();
        for (other, its) in &*firsts {
            assert!(
                its.rank > arrival.rank || reroutings == 1 && its.partition != arrival.partition,
                "point {other} overtook point {serial} in queue {at}"
            );
        }
        firsts.retain(|(_, it)| it.partition != arrival.partition);
        firsts.push((serial, arrival));
    }
}

/// Names the points that waited while the queue had a backlog for new points to pass.
fn excuse_backlogs(ledger: &mut Ledger, at: usize) {
    let mut backlogs: Vec<Range<Duration>> = Vec::new();
    for point in ledger.points.iter().filter(|it| it.passages[at].copies > 0) {
        let passage = &point.passages[at];
        // A point that is never sent leaves at a time that the broker cannot see.
        let left_at = passage.last_seen_at.filter(|_| !passage.was_moved);
        let waited = point.offered_at + FRESH_FIRST_WAIT..left_at.unwrap_or(Duration::MAX);
        match backlogs.last_mut() {
            _ if waited.is_empty() => {}
            Some(last) if last.end >= waited.start => last.end = last.end.max(waited.end),
            _ => backlogs.push(waited),
        }
    }
    for point in &mut ledger.points {
        let passage = &mut point.passages[at];
        let arrived_at = passage.first_arrival.map_or(Duration::MAX, |it| it.at);
        if (backlogs.iter()).any(|it| it.start <= arrived_at && point.offered_at <= it.end) {
            passage.excuse_order("it waited while fresh-first had a backlog");
        }
    }
}
