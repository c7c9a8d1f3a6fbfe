//! One request's memory, from its first byte to its sync.

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::{Budget, Held, Part};
use crate::input::clients::{Client, Share};

/// Those who have the memory may be waiting for the borrower's turn, so this wait is short.
const BORROWING_WAIT: Duration = Duration::from_secs(1);

pub struct Claim {
    held: Held,
    turn: Option<OwnedSemaphorePermit>,
    client: Option<Arc<Client>>,
    /// What the client is known to have through this claim.
    noted: Option<Share>,
}

/// Only a request that needs more than the turn's own part can meet these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortage {
    #[error("too many large requests are in progress; try again")]
    Busy,
    #[error(
        "the request does not fit in the {} of memory reserved for inputs; send fewer points at a \
         time, or raise forwarder.max-memory",
        ByteSize(*.0 as u64)
    )]
    TooLarge(usize),
}

impl Budget {
    /// An empty claim. A slow `client` is dismissed if another needs what it has.
    pub fn claim(self: &Arc<Self>, client: Option<&Arc<Client>>) -> Claim {
        Claim {
            held: self.nothing(),
            turn: None,
            client: client.cloned(),
            noted: None,
        }
    }

    pub fn too_large(&self) -> Shortage {
        Shortage::TooLarge(self.total_bytes)
    }

    /// Some of the pool is left for small requests to pass.
    fn is_poolable(&self, bytes: usize) -> bool {
        bytes <= self.pool_bytes / 4 * 3
    }
}

impl Claim {
    pub fn bytes(&self) -> usize {
        self.held.bytes
    }

    /// Waits for `bytes`, or for as much of them as every request can count on.
    pub async fn grow_toward(&mut self, bytes: usize) {
        let budget = self.held.budget.clone();
        let bytes = bytes.min(budget.turn_bytes);
        if bytes <= self.bytes() {
            return;
        }
        if self.turn.is_none() && !self.try_pool(bytes) {
            match self.client.clone() {
                Some(client) => client.excused(self.wait_in_line(&budget, bytes)).await,
                None => self.wait_in_line(&budget, bytes).await,
            }
        }
        if self.turn.is_some() {
            // It is free at once, as the other parts cannot reach into this one.
            self.held.change_when_free(Part::Turn, bytes).await;
        }
        self.note();
    }

    /// Waits for all of `bytes`.
    pub async fn grow_to(&mut self, bytes: usize) -> Result<(), Shortage> {
        if bytes <= self.bytes() {
            return Ok(());
        }
        let budget = self.held.budget.clone();
        if bytes > budget.largest_claim() {
            return Err(budget.too_large());
        }
        self.grow_toward(bytes).await;
        if bytes <= self.bytes() {
            return Ok(());
        }
        let borrowing = self.held.change_when_free(self.held.part, bytes);
        (timeout(BORROWING_WAIT, borrowing).await).map_err(|_| Shortage::Busy)
    }

    /// Passes the turn on, if what is left fits in the pool.
    pub fn shrink_to(&mut self, bytes: usize) {
        let bytes = bytes.min(self.bytes());
        if self.try_pool(bytes) {
            self.turn = None;
        } else {
            self.held.try_change(self.held.part, bytes);
        }
        self.note();
    }

    fn try_pool(&mut self, bytes: usize) -> bool {
        self.held.budget.is_poolable(bytes) && self.held.try_change(Part::Pool, bytes)
    }

    /// Ends with `bytes` of the pool, or with the turn.
    async fn wait_in_line(&mut self, budget: &Budget, bytes: usize) {
        let is_poolable = budget.is_poolable(bytes);
        tokio::select! {
            biased;
            () = self.held.change_when_free(Part::Pool, bytes), if is_poolable => {}
            Ok(turn) = budget.turn.clone().acquire_owned() => self.turn = Some(turn),
            never = budget.clients.press_for(Share::PooledMemory), if is_poolable => match never {},
            never = budget.clients.press_for(Share::LargeRequestTurn) => match never {},
        }
    }

    fn note(&mut self) {
        let share = match self.turn {
            Some(_) => Some(Share::LargeRequestTurn),
            None => (self.bytes() > 0).then_some(Share::PooledMemory),
        };
        if let Some(client) = self.client.as_ref().filter(|_| share != self.noted) {
            client.exchange(self.noted, share);
        }
        self.noted = share;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
