//! The only sender: a state machine that decides what to read, send, retry, split and give up.
//!
//! It does no I/O and reads no clock, and it does not know which feed its points come from.
//! [`Machine`] describes how to drive it.
//!
//! Each partition has a [`track`], with its own progress, window and backoff. [`scans`] of the feed
//! fill the tracks.
//!
//! Invariants:
//! - A point is done with only once it is acked, the feed has accepted its refusal, or it is
//!   discarded by order.
//! - A point counts as refused only if its partition had nothing else in flight, because a broker
//!   can refuse several messages for the fault of one.
//! - A partition that fails forgets what it holds, and reads it again when it retries.
//! - A point that was stored unchecked is sent only once it has met its schema.

mod action;
mod control;
mod detour;
mod events;
mod faults;
mod flushing;
mod fresh_first;
mod held;
mod held_batch;
mod link;
mod polling;
mod rate;
mod renewal;
mod scans;
mod sending;
mod sharing;
mod size_limits;
mod state;
#[cfg(test)]
mod tests;
mod track;
mod tracks;
mod turns;
mod watch;
mod window;

pub(crate) use self::action::{Acked, Action, Count, Notice, Refused, ScanId, SendId};
pub(crate) use self::events::{Disposal, Found, ScanStep};
pub(crate) use self::state::{Hold, Machine, Terms};
