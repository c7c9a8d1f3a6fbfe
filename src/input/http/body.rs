//! Turns a request's body into points as it arrives.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderMap, header};
use futures::StreamExt;

use super::gzip::Inflater;
use super::refusal::Refusal;
use crate::input::clients::Client;
use crate::input::memory::{Claim, Shortage};
use sdp_formats::json::{self, Splitter};
use sdp_formats::point::{MAX_POINT_BYTES, MAX_REQUEST_BYTES, Points};

/// Gzip makes what it cannot compress slightly larger.
const MAX_GZIP_BYTES: usize = MAX_REQUEST_BYTES + MAX_REQUEST_BYTES / 64;
/// A body of this size is part of its connection's memory, and waits for no more.
pub const FREE_BYTES: usize = 16 * 1024;
/// The most of its buffer that the splitter fills.
const MAX_HELD_BYTES: usize = MAX_POINT_BYTES + MAX_POINT_BYTES / 8;
const MAX_MEMORY_WAIT: Duration = Duration::from_secs(30);

pub async fn read(
    headers: &HeaderMap,
    body: Body,
    client: &Client,
    claim: &mut Claim,
) -> Result<Points, Refusal> {
    let gzip = is_gzip(headers)?;
    let limit = if gzip {
        MAX_GZIP_BYTES
    } else {
        MAX_REQUEST_BYTES
    };
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if declared > limit {
        return Err(Refusal::BodyTooLarge);
    }
    let mut text = Text {
        claim,
        overhead: if gzip { Inflater::BYTES } else { 0 },
        declared: if gzip { 0 } else { declared },
        seen: 0,
        splitter: Splitter::default(),
        points: Ok(Points::with_capacity(0)),
    };
    let mut inflater = None;
    let mut received = 0;
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| Refusal::BodyCutShort)?;
        client.received(chunk.len());
        received += chunk.len();
        if received > limit {
            return Err(Refusal::BodyTooLarge);
        }
        if !gzip {
            text.take(&chunk).await?;
            continue;
        }
        text.make_room(0).await?;
        let inflater = inflater.get_or_insert_with(|| Box::new(Inflater::new()));
        let mut rest = &chunk[..];
        while !rest.is_empty() {
            text.take(inflater.step(&mut rest).map_err(Refusal::BadGzip)?)
                .await?;
            tokio::task::coop::consume_budget().await;
        }
    }
    if let Some(inflater) = &mut inflater {
        text.take(inflater.finish().map_err(Refusal::BadGzip)?)
            .await?;
    }
    text.splitter.finish(|item| keep(&mut text.points, item));
    text.points.map_err(Refusal::BadPoint)
}

fn is_gzip(headers: &HeaderMap) -> Result<bool, Refusal> {
    let encoding = headers.get(header::CONTENT_ENCODING);
    match encoding
        .map(|value| value.as_bytes().to_ascii_lowercase())
        .as_deref()
    {
        None | Some(b"" | b"identity") => Ok(false),
        Some(b"gzip" | b"x-gzip") => Ok(true),
        Some(_) => Err(Refusal::UnknownEncoding),
    }
}

/// The body after decompression.
struct Text<'a> {
    claim: &'a mut Claim,
    /// Memory that the request takes besides its points.
    overhead: usize,
    /// The length that the headers gave, or 0.
    declared: usize,
    seen: usize,
    splitter: Splitter,
    /// After a fault the rest is only counted: a body past the limit is refused as that.
    points: Result<Points, json::Error>,
}

impl Text<'_> {
    async fn take(&mut self, text: &[u8]) -> Result<(), Refusal> {
        if self.seen + text.len() > MAX_REQUEST_BYTES {
            return Err(Refusal::BodyTooLarge);
        }
        if self.points.is_ok() {
            self.make_room(text.len()).await?;
            self.splitter
                .feed(text, |item| keep(&mut self.points, item));
        }
        self.seen += text.len();
        Ok(())
    }

    /// Memory is claimed only once bytes come, so that a mere header claims nothing.
    async fn make_room(&mut self, incoming: usize) -> Result<(), Refusal> {
        let Ok(points) = &mut self.points else {
            return Ok(());
        };
        let held = self.splitter.held_bytes().min(MAX_HELD_BYTES);
        let needed = self.overhead + held + points.bytes() + incoming;
        if needed <= FREE_BYTES.max(self.claim.bytes()) {
            return Ok(());
        }
        let expected = match self.declared.checked_sub(self.seen + incoming) {
            Some(to_come) => needed + to_come + self.declared / 32,
            None => needed * 2,
        };
        let growing = async {
            self.claim.grow_toward(expected).await;
            self.claim.grow_to(needed).await
        };
        let grown = tokio::time::timeout(MAX_MEMORY_WAIT, growing).await;
        (grown.unwrap_or(Err(Shortage::Busy))).map_err(Refusal::Memory)?;
        points.reserve(self.claim.bytes() - self.overhead - points.bytes());
        Ok(())
    }
}

fn keep(points: &mut Result<Points, json::Error>, item: Result<&[u8], json::Error>) {
    match (&mut *points, item) {
        (Ok(points), Ok(point)) => points.push_json(point),
        (Ok(_), Err(error)) => *points = Err(error),
        (Err(_), _) => {}
    }
}
