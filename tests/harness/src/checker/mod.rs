//! Compares what was acknowledged with what arrived. It shares no code with the product.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::io::Read;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Message;

/// What was sent. Points are known by their bytes, so no two may be alike.
#[derive(Default)]
pub struct Checker {
    sent: HashMap<Vec<u8>, Sent>,
}

struct Sent {
    order: usize,
    key: Key,
    acknowledged: bool,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Eq, Hash)]
#[serde(default, rename_all = "camelCase")]
struct Key {
    device_id: u64,
    object_id: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub acknowledged: usize,
    /// Different points that arrived, acknowledged or not.
    pub arrived: usize,
    /// Further copies under the same id, which a consumer can drop. The rest are violations.
    pub duplicates: usize,
    /// Acknowledged, and never arrived.
    pub lost: usize,
    /// Arrived with bytes that nobody sent.
    pub altered: usize,
    /// First arrived after a later point of its key, or on another partition than its key's.
    pub out_of_order: usize,
    /// A missing or wrong `sdp-batch-id`, one number for two points, or two numbers for one.
    pub bad_ids: usize,
}

impl Checker {
    /// A checker for points that were all acknowledged, in this order.
    pub fn of(points: &[String]) -> Self {
        let mut checker = Self::default();
        checker.acknowledged(points);
        checker
    }

    /// These must arrive, after those of their keys that were acknowledged earlier.
    pub fn acknowledged(&mut self, points: &[String]) {
        self.record(points, true);
    }

    /// These got an error or no answer, so they may arrive or not.
    pub fn unacknowledged(&mut self, points: &[String]) {
        self.record(points, false);
    }

    fn record(&mut self, points: &[String], acknowledged: bool) {
        for point in points {
            let key = serde_json::from_str(point).unwrap_or_default();
            let sent = Sent {
                order: self.sent.len(),
                key,
                acknowledged,
            };
            let earlier = self.sent.insert(point.clone().into_bytes(), sent);
            assert!(earlier.is_none(), "the test sent a point twice: {point}");
        }
    }

    /// `messages` are each partition's in stored order.
    pub fn check(&self, messages: &[Message]) -> Report {
        self.check_excusing(messages, &[])
    }

    /// As [`Checker::check`], when the test itself destroyed some points on the disk.
    pub fn check_excusing(&self, messages: &[Message], destroyed: &[String]) -> Report {
        let destroyed: HashSet<_> = destroyed.iter().map(String::as_bytes).collect();
        let mut report = Report::default();
        let mut point_of_id = HashMap::new();
        let mut id_of_point = HashMap::new();
        let mut latest_of_key = HashMap::new();
        for message in messages {
            let points = points_in(message);
            let batch_id = parse_id(message).filter(|(_, _, count)| *count == points.len());
            report.bad_ids += usize::from(batch_id.is_none());
            for (index, point) in points.iter().enumerate() {
                let Some(sent) = self.sent.get(point.as_bytes()) else {
                    report.altered += 1;
                    continue;
                };
                let id = batch_id.map(|(stream, first, _)| (stream, first + index));
                if id.is_some() && *point_of_id.entry(id).or_insert(sent.order) != sent.order {
                    report.bad_ids += 1;
                }
                match id_of_point.get(&sent.order) {
                    Some(first_id) if *first_id == id => report.duplicates += 1,
                    Some(_) => report.bad_ids += 1,
                    None => {
                        id_of_point.insert(sent.order, id);
                        // A request that got no answer may have been stored at any later time.
                        if sent.acknowledged {
                            let here = (message.partition, sent.order);
                            let latest = latest_of_key.entry(sent.key).or_insert(here);
                            if latest.0 == here.0 && latest.1 <= here.1 {
                                *latest = here;
                            } else {
                                report.out_of_order += 1;
                            }
                        }
                    }
                }
            }
        }
        report.arrived = id_of_point.len();
        for (point, sent) in self.sent.iter().filter(|(_, sent)| sent.acknowledged) {
            report.acknowledged += 1;
            let missing = !id_of_point.contains_key(&sent.order);
            report.lost += usize::from(missing && !destroyed.contains(point.as_slice()));
        }
        report
    }
}

impl Report {
    pub fn violations(&self) -> usize {
        self.lost + self.altered + self.out_of_order + self.bad_ids
    }

    /// Nothing lost, altered, out of order or wrongly numbered. Duplicates are allowed.
    #[track_caller]
    pub fn assert_at_least_once(&self) {
        assert!(
            self.acknowledged > 0,
            "nothing was acknowledged, so nothing is shown"
        );
        assert_eq!(self.violations(), 0, "{self:?}");
    }

    #[track_caller]
    pub fn assert_exactly_once(&self) {
        self.assert_at_least_once();
        assert_eq!(self.duplicates, 0, "{self:?}");
    }
}

/// The points of an array or an envelope, gzipped or not. Any other body is one point.
pub fn points_in(message: &Message) -> Vec<String> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        #[serde(borrow, rename = "Events")]
        events: Vec<&'a RawValue>,
    }
    let mut body = String::new();
    if flate2::read::GzDecoder::new(message.body())
        .read_to_string(&mut body)
        .is_err()
    {
        body = String::from_utf8_lossy(message.body()).into_owned();
    }
    let batch = serde_json::from_str::<Vec<&RawValue>>(&body)
        .or_else(|_| serde_json::from_str(&body).map(|envelope: Envelope| envelope.events));
    match batch {
        Ok(points) => points.iter().map(|point| point.get().to_owned()).collect(),
        Err(_) => vec![body],
    }
}

fn parse_id(message: &Message) -> Option<(&str, usize, usize)> {
    let (rest, count) = message.batch_id()?.rsplit_once(':')?;
    let (stream, first) = rest.rsplit_once(':')?;
    Some((stream, first.parse().ok()?, count.parse().ok()?))
}
