//! librdkafka's producer, with the calls that the rdkafka crate lacks or makes too slow.
//!
//! One thread opens a [`Topic`] and sends records, and serves the [`Events`] that come back, which
//! go to the producer's [`Observer`]. The calls that block may come from other threads.

mod client;
mod context;
mod events;
mod topic;
mod topic_config;
mod transactions;

pub use self::client::Producer;
pub use self::context::Observer;
pub use self::events::Events;
pub use self::topic::{Headers, Record, Topic};
pub use self::transactions::{GroupOffset, TransactionError};
