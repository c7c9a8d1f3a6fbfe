//! Bounds the memory of all requests together. A request is all or nothing, so it is held whole.
//!
//! Small bodies need no permit, middling ones share a pool, and large ones take turns. Whoever
//! has the turn waits for nothing else, so requests that each hold a part cannot deadlock.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::clients::{Seat, Share};
use super::refusal::Refusal;

/// The limit on connections bounds the sum of these.
const FREE_BYTES: usize = 16 * 1024;
const POOL_BYTES: usize = 12 << 20;
const MAX_POOLED_BYTES: usize = 6 << 20;
const MAX_WAIT: Duration = Duration::from_secs(30);

pub struct Memory {
    pool: Semaphore,
    turn: Semaphore,
}

pub struct Allowance<'a> {
    memory: &'a Memory,
    seat: &'a Seat,
    pooled: Option<SemaphorePermit<'a>>,
    turn: Option<SemaphorePermit<'a>>,
}

impl Memory {
    pub fn new() -> Self {
        Self {
            pool: Semaphore::new(POOL_BYTES),
            turn: Semaphore::new(1),
        }
    }

    pub fn allowance<'a>(&'a self, seat: &'a Seat) -> Allowance<'a> {
        Allowance {
            memory: self,
            seat,
            pooled: None,
            turn: None,
        }
    }
}

impl Allowance<'_> {
    pub fn covers(&self, bytes: usize) -> bool {
        self.turn.is_some() || bytes <= FREE_BYTES + self.pooled_bytes()
    }

    pub async fn grow_to(&mut self, bytes: usize) -> Result<(), Refusal> {
        let Seat { clients, client } = self.seat;
        let more = bytes.saturating_sub(self.pooled_bytes());
        let poolable = bytes <= MAX_POOLED_BYTES;
        client.our_move();
        tokio::select! {
            biased;
            Ok(permit) = self.memory.pool.acquire_many(more as u32), if poolable => {
                match &mut self.pooled {
                    Some(pooled) => pooled.merge(permit),
                    None => self.pooled = Some(permit),
                }
                client.set_share(Share::PooledMemory);
            }
            Ok(permit) = self.memory.turn.acquire() => {
                (self.turn, self.pooled) = (Some(permit), None);
                client.set_share(Share::LargeBodyTurn);
            }
            never = clients.press_for(Share::PooledMemory), if poolable => match never {},
            never = clients.press_for(Share::LargeBodyTurn) => match never {},
            () = tokio::time::sleep(MAX_WAIT) => return Err(Refusal::Busy),
        }
        client.their_move();
        Ok(())
    }

    pub fn release(&mut self) {
        (self.turn, self.pooled) = (None, None);
        self.seat.client.set_share(Share::Connection);
    }

    fn pooled_bytes(&self) -> usize {
        self.pooled.as_ref().map_or(0, SemaphorePermit::num_permits)
    }
}

impl Drop for Allowance<'_> {
    fn drop(&mut self) {
        self.release();
    }
}
