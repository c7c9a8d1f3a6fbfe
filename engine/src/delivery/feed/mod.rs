//! Where a machine's points come from, and what "done" means for them.
//!
//! | Feed | Reads | Saves | A refused point |
//! |---|---|---|---|
//! | [`queue`] | The log | The queue's cursor | Becomes a dead letter |
//! | [`retained`] | Delivered points, for a replay | The replay's progress | Is counted |
//! | [`dead`] | The dead letters, for their topic | That topic's progress | Goes without its record |
//! | [`probe`] | One sample at a time | Nothing | Shows that the destination answers |

mod checking;
mod contract;
mod dead;
mod pieces;
mod probe;
mod queue;
mod release;
mod retained;
mod sample;

pub(crate) use self::contract::Feed;
pub(super) use self::dead::{DeadFeed, DeadTopic};
pub(super) use self::probe::ProbeFeed;
pub(super) use self::queue::{QueueFeed, Snapshot};
pub(crate) use self::retained::RetainedFeed;
pub(super) use self::sample::{Sample, Sampler};
