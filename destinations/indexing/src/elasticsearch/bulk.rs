//! One `_bulk` request.

use std::io::Write;

use async_trait::async_trait;
use sdp_net::http::StatusCode;

use super::api::setback;
use super::guard::{Guard, Targets};
use super::index_name::IndexName;
use super::item::Item;
use super::items::ItemReader;
use super::obstacles::{Encounters, Obstacles};
use super::timestamp::write_stamped;
use crate::Client;
use crate::client::wait_asked_in;
use crate::indexer::Indexer;
use crate::point::Point;
use crate::verdict::{Setback, Verdict, Verdicts};

pub const PATH: &str =
    "/_bulk?filter_path=error,items.*.status,items.*.error,items.*.failure_store";
pub const CONTENT_TYPE: &str = "application/x-ndjson";
/// A point's action line without the index's name, and its `@timestamp`.
const ACTION_BYTES: usize = 128;
/// The most that an item of the answer may have, beside the parts of its point that it quotes.
const ERROR_BYTES: usize = 64 << 10;

pub struct Bulk {
    pub index: IndexName,
    pub adds_timestamp: bool,
    pub time_fields: Vec<String>,
    /// `None` with `manage-template: false`.
    pub guard: Option<Guard>,
    pub obstacles: Obstacles,
}

impl Bulk {
    /// Also tells for each point whether it has our `@timestamp`.
    fn body(&self, points: &[Point<'_>], adds_timestamp: bool) -> (Vec<u8>, Vec<bool>) {
        let each_bytes = self.envelope_bytes();
        let mut body = Vec::with_capacity(points.iter().map(|it| it.json.len() + each_bytes).sum());
        let (mut index, mut are_stamped) = (self.index.clone(), vec![false; points.len()]);
        for (point, is_stamped) in points.iter().zip(&mut are_stamped) {
            let (index, id) = (index.at(point.micros), point.id);
            // Only `create` tells of an id that is there, and a data stream takes nothing else.
            let _ = writeln!(body, r#"{{"create":{{"_index":"{index}","_id":"{id}"}}}}"#);
            match adds_timestamp {
                true => *is_stamped = write_stamped(&mut body, point),
                false => body.extend_from_slice(point.json),
            }
            body.push(b'\n');
        }
        (body, are_stamped)
    }

    /// Our `@timestamp` must not make a dead letter of a sound point, as it would under a strict
    /// mapping that lacks the field. A point that is refused for it goes again as it came.
    async fn store(&self, client: &Client, points: &[Point<'_>]) -> Result<Verdicts, Setback> {
        let (body, are_stamped) = self.body(points, self.adds_timestamp);
        let (mut refused, mut encounters) = (Vec::new(), Encounters::new(&self.index));
        let judge = |at: usize, item: Item| match are_stamped[at] && item.refuses_timestamp() {
            true => {
                refused.push(at);
                Verdict::Unsettled
            }
            false => encounters.note(at, &points[at], &item),
        };
        let mut verdicts = post(client, body, points, judge).await?;
        if !refused.is_empty() {
            let again = Vec::from_iter(refused.iter().map(|&at| points[at]));
            let judge = |at: usize, item: Item| encounters.note(refused[at], &again[at], &item);
            let second = post(client, self.body(&again, false).0, &again, judge).await?;
            for (at, verdict) in refused.into_iter().zip(second.each) {
                verdicts.set(at, &verdict);
            }
            verdicts.wait = verdicts.wait.max(second.wait);
        }
        (self.obstacles)
            .judge(client, encounters, &mut verdicts)
            .await;
        Ok(verdicts)
    }
}

/// `judge` gets each item of the answer, with the place of its point.
async fn post(
    client: &Client,
    body: Vec<u8>,
    points: &[Point<'_>],
    mut judge: impl FnMut(usize, Item) -> Verdict,
) -> Result<Verdicts, Setback> {
    let mut response = client
        .send(client.post_points(PATH, CONTENT_TYPE, body))
        .await?;
    if response.status != StatusCode::OK {
        return Err(setback(client, &client.read_whole(response).await?));
    }
    let largest_point = points.iter().map(|it| it.json.len()).max().unwrap_or(0);
    let mut reader = ItemReader::new(ERROR_BYTES + 8 * largest_point);
    let (mut verdicts, mut unanswered) = (Verdicts::default(), 0..points.len());
    verdicts.wait = wait_asked_in(&response.headers);
    let unreadable = || client.setback(StatusCode::OK, "", None);
    client
        .read_chunks(&mut response, |mut chunk| {
            while let Some(item) = reader.next(&mut chunk).map_err(|_| unreadable())? {
                verdicts.push(judge(unanswered.next().ok_or_else(unreadable)?, item));
            }
            Ok(())
        })
        .await?;
    match reader.is_complete() && unanswered.is_empty() {
        true => Ok(verdicts),
        false => Err(unreadable()),
    }
}

#[async_trait]
impl Indexer for Bulk {
    const MAX_REQUESTS: usize = 8;

    fn envelope_bytes(&self) -> usize {
        ACTION_BYTES + self.index.clone().at(0).len()
    }

    async fn greet(&self, client: &Client) -> Result<(), Setback> {
        let answer = client.ask(client.get("/")).await?;
        match answer.status.as_u16() {
            // A key that may only write is known, and yet may not ask this.
            200 | 403 => return Ok(()),
            401 | 429 | 500.. => return Err(setback(client, &answer)),
            _ => {}
        }
        // A gateway may pass nothing but `_bulk`. An empty one stores nothing, and is a bad request.
        let empty = client.post_points(PATH, CONTENT_TYPE, Vec::new());
        let answer = client.ask(empty).await?;
        match answer.status.as_u16() {
            200 | 400 | 403 | 411 => Ok(()),
            _ => Err(setback(client, &answer)),
        }
    }

    async fn index(&self, client: &Client, points: &[Point<'_>]) -> Result<Verdicts, Setback> {
        let Some(guard) = &self.guard else {
            return self.store(client, points).await;
        };
        let targets = Targets::of(&self.index, points);
        guard.admit(client, &self.index, &targets).await?;
        let verdicts = self.store(client, points).await;
        match &verdicts {
            Ok(verdicts) if verdicts.each.contains(&Verdict::Stored) => {
                guard.note_stored(client, &self.index, &targets).await;
            }
            Err(
                Setback::Unreachable(_)
                | Setback::NodeFailed(_)
                | Setback::Refused(_)
                | Setback::Busy { .. },
            ) => {
                guard.note_setback();
            }
            _ => {}
        }
        verdicts
    }

    fn time_fields(&self) -> Option<&[String]> {
        (self.adds_timestamp || self.index.is_dated()).then_some(&self.time_fields)
    }

    fn unconfirmed(&self, _: &Client) -> Option<String> {
        self.guard.as_ref()?.tolerated_fault()
    }
}
