//! From a queue to its destination. Retries, splitting and timeouts are written here, once.
//!
//! - [`machine`] is the only sender. It decides, and does no I/O.
//! - [`driver`] runs one machine for one feed and one connection.
//! - A [`feed`] is where a machine's points come from, and says what "done" means for them. There
//!   are four: the queue, a replay, the dead letters and a probe.
//! - [`failover`] chooses between a publisher's two destinations.
//! - [`live`] is a queue's delivering task, which runs all of a queue's drivers but a replay's.
//!   Only that task moves the queue's cursor.

mod driver;
mod failover;
mod feed;
mod live;
mod machine;
pub(crate) mod unconfirmed;

pub(crate) use self::driver::Driver;
pub(crate) use self::feed::RetainedFeed;
pub(crate) use self::live::{Command, Delivery, Discard};
pub(crate) use self::machine::Hold;
