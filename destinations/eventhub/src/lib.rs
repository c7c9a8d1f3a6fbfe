//! Azure Event Hubs over AMQP, which may travel in a WebSocket. No other module touches azeventhubs or the AMQP crates.
//!
//! - A message is acked only when the transfer that carried it was `accepted`.
//! - Each partition has a link, with one transfer in flight, and none follows a failed one.
//! - A connection is one thread and one socket, however many partitions it serves.

mod access;
mod amqp;
mod connection;
mod event;
mod hub;
mod listing;
mod login;
mod meter;
mod node;
mod partition;
mod partition_key;
mod publisher;
mod route;
mod runtime;
mod setback;
mod settings;
mod signature;
mod socket;
mod worker;

pub use self::publisher::TYPE;
pub use self::settings::{EventHubAuth, EventHubSettings};
