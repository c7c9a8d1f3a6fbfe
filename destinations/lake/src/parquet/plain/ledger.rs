//! How writers of the same stream keep from adding the same rows.
//!
//! 1. A writer makes sure that the file of the stream's last claim exists. If it does not, the
//!    writer creates it without rows, so that the claim's own writer, be it dead or only slow, can
//!    no longer add any.
//! 2. It finds out which of its rows the lake holds.
//! 3. It makes the next claim, for the path of a file, and creates that file.
//!
//! If either is there already, another writer has come between, and it starts again.

use sdp_destination::clock::now_ms;
use serde::{Deserialize, Serialize};

use crate::parquet::claims::{Claims, next_after};
use crate::parquet::encode::{Encoded, Layout};
use crate::parquet::flush::Flush;
use crate::parquet::store::Store;

#[derive(Serialize, Deserialize)]
struct Claim {
    /// Below the topic's folder.
    file: String,
    /// The lake has no row of the stream from this number on.
    fresh_from: u64,
    /// When the stream's first claim was made.
    began_ms: u64,
}

/// The end of a stream's ledger, with no file in doubt.
#[derive(Clone, Copy)]
pub struct Ledger {
    pub next_claim: u64,
    /// `None` if there is no claim.
    pub fresh_from: Option<u64>,
    /// When its first claim was made, or else now.
    pub began_ms: u64,
}

fn claims<'a>(store: &'a Store, stream: &str) -> Claims<'a> {
    Claims::new(store, &format!("streams/{stream}"))
}

impl Ledger {
    /// Step 1. `known` is where this writer left the ledger, which spares a listing.
    pub async fn settle(
        flush: &Flush<'_>,
        layout: &Layout,
        stream: &str,
        known: Option<Self>,
    ) -> anyhow::Result<Self> {
        let (store, claims) = (flush.store, claims(flush.store, stream));
        if let Some(known) = known
            && let Some(last) = known.next_claim.checked_sub(1)
            && claims.has(last).await?
            && !claims.has(known.next_claim).await?
        {
            return Ok(known);
        }
        let next_claim = next_after(&claims.numbers().await?);
        let last: Option<Claim> = match next_claim.checked_sub(1) {
            Some(last) => claims.read(last).await?,
            None => None,
        };
        if let Some(path) = last.as_ref().and_then(|it| store.path_within(&it.file))
            && store.size(&path).await?.is_none()
        {
            let empty = Encoded::without_rows(layout, flush.limits)?;
            store.create(&path, &empty.contents).await?;
        }
        Ok(Self {
            next_claim,
            began_ms: last.as_ref().map_or_else(now_ms, |it| it.began_ms),
            fresh_from: last.map(|it| it.fresh_from),
        })
    }

    /// Step 3, for the file at `inner` below the topic's folder. Returns false if it was outrun.
    pub async fn add(
        &mut self,
        store: &Store,
        stream: &str,
        (inner, file): (&str, &Encoded),
        fresh_from: u64,
    ) -> anyhow::Result<bool> {
        let claim = Claim {
            file: inner.to_owned(),
            began_ms: self.began_ms,
            fresh_from,
        };
        let is_added = claims(store, stream).make(self.next_claim, &claim).await?
            && store.create(&store.path(inner), &file.contents).await?;
        if is_added {
            (self.next_claim, self.fresh_from) = (self.next_claim + 1, Some(fresh_from));
        }
        Ok(is_added)
    }
}
