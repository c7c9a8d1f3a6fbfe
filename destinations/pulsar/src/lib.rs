//! Apache Pulsar, in the pulsar crate's protocol messages.
//!
//! The crate supplies only the messages and their framing. Its own producer resends by itself,
//! shares a socket among partitions and leaves Nagle's algorithm on, so the producer here is ours.
//!
//! - A message is acked only by a receipt that names where it is stored.
//! - Each partition has a producer and a socket of its own, which end at its first failure.
//! - A topic's shape is read for each producer, and only a point creates a topic.
//! - Every producer has a new name, so deduplication never discards a message.
//! - A message goes out under a schema only once it is known to fit, as the broker never looks.

mod access;
mod cluster;
mod connection;
mod convert;
mod failure;
mod history;
mod newer_fields;
mod producer;
mod publisher;
mod pulse;
mod schema;
mod sending;
mod settings;
mod shape;
mod socket;
mod topic;

pub use self::publisher::TYPE;
pub use self::settings::*;
