//! One `_bulk` request.

use std::io::Write;

use async_trait::async_trait;
use reqwest::StatusCode;
use sdp_formats::json::members;

use super::index_name::IndexName;
use super::item::{has_timestamp, reasons};
use super::items::ItemReader;
use crate::indexer::Indexer;
use crate::point::Point;
use crate::verdict::{Setback, Verdicts};
use crate::{Answer, Client};

const PATH: &str = "/_bulk?filter_path=error,items.*.status,items.*.error,items.*.failure_store";
/// A point's action line without the index's name, and its `@timestamp`.
const ACTION_BYTES: usize = 128;
/// The most that an item of the answer may have, beside the parts of its point that it quotes.
const ERROR_BYTES: usize = 64 << 10;

pub struct Bulk {
    pub index: IndexName,
    pub adds_timestamp: bool,
    pub time_fields: Vec<String>,
}

impl Bulk {
    /// Only `create` tells of an id that is there, and a data stream takes nothing else.
    fn body(&self, points: &[Point<'_>]) -> Vec<u8> {
        let each_bytes = self.envelope_bytes();
        let mut body = Vec::with_capacity(points.iter().map(|it| it.json.len() + each_bytes).sum());
        let mut index = self.index.clone();
        for point in points {
            let (index, id) = (index.at(point.micros), point.id);
            let _ = writeln!(body, r#"{{"create":{{"_index":"{index}","_id":"{id}"}}}}"#);
            let mut rest = point.json;
            if self.adds_timestamp
                && !has_timestamp(rest)
                && let Some(fields) = rest.strip_prefix(b"{")
            {
                let time = jiff::Timestamp::from_microsecond(point.micros).unwrap_or_default();
                let comma = if members(rest).next().is_some() {
                    ","
                } else {
                    ""
                };
                let _ = write!(body, r#"{{"@timestamp":"{time:.3}"{comma}"#);
                rest = fields;
            }
            body.extend_from_slice(rest);
            body.push(b'\n');
        }
        body
    }
}

pub fn setback(client: &Client, answer: &Answer) -> Setback {
    client.setback(answer.status, &reasons(&answer.json()["error"]))
}

#[async_trait]
impl Indexer for Bulk {
    const MAX_REQUESTS: usize = 8;

    fn envelope_bytes(&self) -> usize {
        ACTION_BYTES + self.index.clone().at(0).len()
    }

    async fn greet(&self, client: &Client) -> Result<(), Setback> {
        let answer = client.ask(client.get("/")).await?;
        match answer.status {
            // A key that may only write is known, and yet may not ask this.
            StatusCode::OK | StatusCode::FORBIDDEN => Ok(()),
            _ => Err(setback(client, &answer)),
        }
    }

    async fn index(&self, client: &Client, points: &[Point<'_>]) -> Result<Verdicts, Setback> {
        let request = client.post_points(PATH, "application/x-ndjson", self.body(points));
        let mut response = client.send(request).await?;
        if response.status() != StatusCode::OK {
            return Err(setback(client, &client.read_whole(response).await?));
        }
        let largest_point = points.iter().map(|it| it.json.len()).max().unwrap_or(0);
        let mut reader = ItemReader::new(ERROR_BYTES + 8 * largest_point);
        let (mut verdicts, mut unanswered) = (Verdicts::default(), points.iter());
        let unreadable = || client.setback(StatusCode::OK, "");
        client
            .read_chunks(&mut response, |mut chunk| {
                while let Some(item) = reader.next(&mut chunk).map_err(|_| unreadable())? {
                    let point = unanswered.next().ok_or_else(unreadable)?;
                    verdicts.push(item.verdict(point.json));
                }
                Ok(())
            })
            .await?;
        match reader.is_complete() && unanswered.next().is_none() {
            true => Ok(verdicts),
            false => Err(unreadable()),
        }
    }

    fn time_fields(&self) -> Option<&[String]> {
        (self.adds_timestamp || self.index.is_dated()).then_some(&self.time_fields)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::point::PointId;

    #[test]
    fn a_timestamp_goes_first_unless_the_point_has_one() {
        let bulk = Bulk {
            index: IndexName::new("a-%Y"),
            adds_timestamp: true,
            time_fields: Vec::new(),
        };
        let stream = sdp_storage::Stream { run: 1, lane: 0 };
        for (json, expected) in [
            ("{}", r#"{"@timestamp":"1970-01-01T00:00:01.500Z"}"#),
            (
                r#"{"a":1}"#,
                r#"{"@timestamp":"1970-01-01T00:00:01.500Z","a":1}"#,
            ),
            (r#"{"a":1,"@timestamp":2}"#, r#"{"a":1,"@timestamp":2}"#),
        ] {
            let point = Point {
                id: PointId {
                    stream,
                    number: 7,
                    checksum: None,
                },
                json: json.as_bytes(),
                micros: 1_500_000,
            };
            let action = format!(r#"{{"create":{{"_index":"a-1970","_id":"{stream}:7"}}}}"#);
            assert_eq!(
                String::from_utf8(bulk.body(&[point])).unwrap(),
                format!("{action}\n{expected}\n")
            );
        }
    }
}
