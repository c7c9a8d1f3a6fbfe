//! Files of a source's points, and the ledger by which writers agree on who writes which.
//!
//! A writer claims its points for a path, and then creates the file there. The file alone counts,
//! by the keys in its footer. Whoever has some points of a claim whose file is absent creates it
//! with those, so the claim's writer, be it dead or only slow, can no longer add them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use serde::{Deserialize, Serialize};

use super::damaged;
use super::flush::Flush;
use super::keys::Keys;
use super::series::ReadSeries;
use crate::parquet::claims::{Claims, MAX_RACES, OUTRUN, next_after};
use crate::parquet::encode::{Encoded, Encoder};
use crate::parquet::footer;
use crate::parquet::footer::{Found, KEYS_KEY};
use crate::parquet::spool::Spool;
use crate::parquet::store::{Denied, Store};
use crate::parquet::verify;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Claim {
    /// Below the topic's folder.
    file: String,
    /// Only their ids, which take far less room.
    keys: String,
    first: u64,
    last: u64,
    /// The greatest key of this claim and all before it, so that new points need look no further.
    reach: u64,
}

/// A day's points of one series, and that day's folder.
type Part<'a> = (ReadSeries, &'a str, &'a Spool);

pub struct Ledger<'a> {
    pub name: String,
    claims: Claims<'a>,
    known: BTreeMap<u64, Claim>,
}

impl<'a> Ledger<'a> {
    pub fn new(store: &'a Store, name: String) -> Self {
        Self {
            claims: Claims::new(store, &name),
            name,
            known: BTreeMap::new(),
        }
    }

    /// Returns how many rows it added.
    pub async fn write(&mut self, flush: &mut Flush<'_>, part: Part<'_>) -> anyhow::Result<u64> {
        let (mut all, mut rows) = (Vec::new(), 0);
        part.2.for_each(|entry| {
            all.push(entry.key);
            Ok(())
        })?;
        let mut lacking = Keys::new(all);
        if flush.denied.is_none() {
            match self
                .write_claimed(flush, part, &mut lacking, &mut rows)
                .await
            {
                Ok(()) => return Ok(rows),
                Err(error) => flush.denied = Some(error.downcast::<Denied>()?),
            }
        }
        // The same points get the same name, so at least a plain resend adds no row.
        let (file, stem) = encode(flush, part, &lacking)?;
        let path = format!(
            "{stem}-{:016x}.parquet",
            digest(&(self.name.clone() + &lacking.encode()?))
        );
        flush.store.put(&path, file.contents.clone()).await?;
        Ok(rows + flush.count(file))
    }

    async fn write_claimed(
        &mut self,
        flush: &mut Flush<'_>,
        part: Part<'_>,
        lacking: &mut Keys,
        rows: &mut u64,
    ) -> anyhow::Result<()> {
        let (mut settled, series) = (BTreeSet::new(), part.0);
        let span_of = |keys: &Keys| {
            let (first, last) = keys.span()?;
            Some((series.id_of(first), series.id_of(last)))
        };
        for _ in 0..MAX_RACES {
            let (numbers, mut reach) = (self.claims.numbers().await?, 0);
            // The newest go first: an older claim's points may have moved to one of them.
            for &number in numbers.iter().rev() {
                let (Some((first, last)), Some(claim)) =
                    (span_of(lacking), self.claim(number).await?)
                else {
                    continue;
                };
                reach = reach.max(claim.reach);
                if claim.reach < first {
                    break;
                }
                if claim.first <= last && first <= claim.last && settled.insert(number) {
                    *rows += settle(flush, part, claim, lacking).await?;
                }
            }
            let Some((first, last)) = span_of(lacking) else {
                return Ok(());
            };
            let (number, (file, stem)) = (next_after(&numbers), encode(flush, part, lacking)?);
            let path = format!("{stem}-{:016x}-{number}.parquet", digest(&self.name));
            let claim = Claim {
                file: path[flush.store.topic.len() + 1..].to_owned(),
                keys: lacking.ids(series).encode()?,
                first,
                last,
                reach: reach.max(last),
            };
            if self.claims.make(number, &claim).await?
                && flush.store.create(&path, file.contents.clone()).await?
            {
                *rows += flush.count(file);
                self.known.insert(number, claim);
                return Ok(());
            }
        }
        bail!(OUTRUN)
    }

    async fn claim(&mut self, number: u64) -> anyhow::Result<Option<&Claim>> {
        if !self.known.contains_key(&number) {
            let claim: Option<Claim> = self.claims.read(number).await?;
            // Its path must not lead out of the lake.
            let is_inside = |it: &Claim| {
                it.file
                    .split('/')
                    .all(|part| !matches!(part, "" | "." | ".."))
            };
            self.known
                .extend(claim.filter(is_inside).map(|claim| (number, claim)));
        }
        Ok(self.known.get(&number))
    }
}

/// Takes those out of `lacking` that the claim's file holds, once it is there. Returns the rows
/// that were added for that.
async fn settle(
    flush: &mut Flush<'_>,
    part: Part<'_>,
    claim: &Claim,
    lacking: &mut Keys,
) -> anyhow::Result<u64> {
    let series = part.0;
    let mut shared = lacking.shared_with(&Keys::decode(&claim.keys), series);
    if shared.span().is_none() {
        return Ok(0);
    }
    let path = format!("{}/{}", flush.store.topic, claim.file);
    // Points that are dated by their arrival may belong to another day now.
    if !path.starts_with(&stem_of(part)) {
        shared = Keys::default();
    }
    for _ in 0..MAX_RACES {
        match verify::footer_if_sound(flush.store, &path).await? {
            Found::Footer(footer) => {
                let held = footer::value(&footer, KEYS_KEY).unwrap_or_default();
                lacking.remove(&Keys::decode(held), series);
                return Ok(0);
            }
            Found::Damaged => return damaged::replace_with_empty(flush, &path).await.map(|()| 0),
            Found::Unreadable(reason) => {
                damaged::warn_of_unreadable(&path, &reason);
                return Ok(0);
            }
            Found::Absent => {
                let (file, _) = encode(flush, part, &shared)?;
                if flush.store.create(&path, file.contents.clone()).await? {
                    lacking.remove(&shared, series);
                    return Ok(flush.count(file));
                }
            }
        }
    }
    bail!(OUTRUN)
}

fn stem_of((series, folder, _): Part<'_>) -> String {
    format!("{folder}/p{}-", series.partition)
}

/// The file of the points with these keys, and its path as far as their offsets.
fn encode(flush: &mut Flush<'_>, part: Part<'_>, keys: &Keys) -> anyhow::Result<(Encoded, String)> {
    let (series, _, spool) = part;
    let source = (series.topic(&flush.topics), series.partition);
    let mut encoder = Encoder::new(&mut flush.layout, Some(source), Some(keys.encode()?))?;
    let (mut is_taken, mut first, mut last) = (vec![false; keys.len()], u64::MAX, 0);
    spool.for_each(|entry| match keys.index_of(entry.key) {
        Some(at) if !std::mem::replace(&mut is_taken[at], true) => {
            (first, last) = (first.min(entry.offset), last.max(entry.offset));
            encoder.add(entry)
        }
        _ => Ok(()),
    })?;
    Ok((
        encoder.finish()?,
        format!("{}{first:012}-{last:012}", stem_of(part)),
    ))
}

fn digest(text: &str) -> u64 {
    let hash = openssl::sha::sha256(text.as_bytes());
    u64::from_be_bytes(std::array::from_fn(|at| hash[at]))
}
