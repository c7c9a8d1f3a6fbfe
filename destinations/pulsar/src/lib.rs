//! Apache Pulsar, in the pulsar crate's protocol messages.
//!
//! - A message is acked only by a receipt that names where it is stored.
//! - Each partition has a producer and a socket of its own, which end at its first failure.
//! - A topic's shape is read for each producer, and only a point creates a topic.
//! - Every producer has a new name, so deduplication never discards a message.

mod access;
mod cluster;
mod connection;
mod convert;
mod newer_fields;
mod producer;
mod publisher;
mod settings;
mod shape;
mod socket;

pub use self::publisher::TYPE;
pub use self::settings::*;
