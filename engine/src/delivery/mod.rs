//! From a queue to its destination. Retries, splitting and dead letters are written here, once.
//!
//! [`machine`] decides and does no I/O; [`driver`] does what it says. Each partition has a
//! [`track`] with its own progress, window and backoff, which [`scans`] of the log feed.
//!
//! Invariants:
//! - A point is done with only once it is acked, a durable dead letter, moved or dropped by order.
//! - It becomes a dead letter only if it was refused while its partition had nothing else in
//!   flight, because a broker can refuse several messages for the fault of one.
//! - A partition that fails forgets what it holds, and reads it again from disk when it retries.
//! - A point that was stored unchecked is sent only once it has met its schema.
//! - Only this task moves the queue's cursor.

mod action;
mod caution;
pub(crate) mod copies;
mod dead_topic;
mod driver;
mod link;
mod machine;
mod rate;
mod release;
mod scans;
mod slot;
mod track;
mod tracks;
pub(crate) mod unconfirmed;
mod window;

pub(crate) use driver::{Command, Delivery, Discard};
pub(crate) use link::Backoff;
pub(crate) use machine::Hold;
pub(crate) use rate::RateLimit;
