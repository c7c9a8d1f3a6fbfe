//! Turns a request's body into points as it arrives.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderMap, header};
use futures::StreamExt;

use super::gzip::Inflater;
use super::refusal::Refusal;
use crate::input::clients::Client;
use crate::input::envelope;
use crate::input::memory::{Claim, Shortage};
use sdp_formats::json::{self, Splitter};
use sdp_formats::point::{MAX_POINT_BYTES, MAX_REQUEST_BYTES, Points};

/// Gzip makes what it cannot compress slightly larger.
const MAX_GZIP_BYTES: usize = MAX_REQUEST_BYTES + MAX_REQUEST_BYTES / 64;
/// A body of this size is part of its connection's memory, and waits for no more.
pub const FREE_BYTES: usize = 16 * 1024;
/// The most of its buffer that the splitter fills, unless it holds an envelope.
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
        splitter: Splitter::with_envelopes_of(MAX_REQUEST_BYTES),
        most_held: 0,
        objects: Ok(Objects::default()),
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
    text.splitter.finish(|item| keep(&mut text.objects, item));
    drop((text.splitter, inflater));
    let objects = text.objects.map_err(Refusal::BadPoint)?;
    objects.into_points(text.claim).await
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
    /// The splitter's buffer keeps this size once it has had it.
    most_held: usize,
    /// After a fault the rest is only counted: a body past the limit is refused as that.
    objects: Result<Objects, json::Error>,
}

/// What the splitter has found. Envelopes stay closed until the body has ended, as the memory for
/// their points may have to be waited for.
#[derive(Default)]
struct Objects {
    all: Points,
    /// What opening them adds. `None` while all are points.
    growth_bytes: Option<usize>,
}

impl Objects {
    async fn into_points(self, claim: &mut Claim) -> Result<Points, Refusal> {
        let Some(growth_bytes) = self.growth_bytes else {
            return Ok(self.all);
        };
        let point_bytes = self.all.bytes() + growth_bytes;
        let needed = self.all.bytes() + point_bytes;
        if needed > FREE_BYTES {
            grow(claim, needed, needed).await?;
        }
        let (mut points, mut first_fault) = (Points::with_capacity(point_bytes), None);
        for object in self.all.records() {
            envelope::add(object.value, &mut points, |fault| {
                first_fault.get_or_insert(fault);
            });
        }
        first_fault.map_or(Ok(points), |fault| Err(Refusal::BadEnvelope(fault)))
    }
}

impl Text<'_> {
    async fn take(&mut self, text: &[u8]) -> Result<(), Refusal> {
        if self.seen + text.len() > MAX_REQUEST_BYTES {
            return Err(Refusal::BodyTooLarge);
        }
        if self.objects.is_ok() {
            self.make_room(text.len()).await?;
            self.splitter
                .feed(text, |item| keep(&mut self.objects, item));
        }
        self.seen += text.len();
        Ok(())
    }

    /// Memory is claimed only once bytes come, so that a mere header claims nothing.
    async fn make_room(&mut self, incoming: usize) -> Result<(), Refusal> {
        let Ok(Objects { all: points, .. }) = &mut self.objects else {
            return Ok(());
        };
        let unfinished = self.splitter.unfinished_bytes();
        self.most_held = self.most_held.max(unfinished);
        let held = (self.splitter.held_bytes().min(MAX_HELD_BYTES)).max(self.most_held);
        // A large envelope is copied out of the splitter all at once, when its end comes.
        let to_copy = if unfinished > MAX_HELD_BYTES {
            unfinished
        } else {
            0
        };
        let needed = self.overhead + held + points.bytes() + to_copy + incoming;
        if needed <= FREE_BYTES.max(self.claim.bytes()) {
            return Ok(());
        }
        let expected = match self.declared.checked_sub(self.seen + incoming) {
            Some(to_come) => needed + to_come + self.declared / 32,
            None => needed * 2,
        };
        grow(self.claim, needed, expected).await?;
        points.reserve(self.claim.bytes() - self.overhead - points.bytes());
        Ok(())
    }
}

/// Waits for the `needed` bytes, and takes as many of the `expected` as it can count on.
async fn grow(claim: &mut Claim, needed: usize, expected: usize) -> Result<(), Refusal> {
    let growing = async {
        claim.grow_toward(expected).await;
        claim.grow_to(needed).await
    };
    let grown = tokio::time::timeout(MAX_MEMORY_WAIT, growing).await;
    (grown.unwrap_or(Err(Shortage::Busy))).map_err(Refusal::Memory)
}

fn keep(objects: &mut Result<Objects, json::Error>, item: Result<&[u8], json::Error>) {
    match (&mut *objects, item) {
        (Ok(objects), Ok(object)) => {
            if let Some(bytes) = envelope::growth_bytes(object) {
                *objects.growth_bytes.get_or_insert(0) += bytes;
            }
            objects.all.push_json(object);
        }
        (Ok(_), Err(error)) => *objects = Err(error),
        (Err(_), _) => {}
    }
}
