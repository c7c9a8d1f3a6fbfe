//! librdkafka as publishers, sources and `admin parity` all use it.
//!
//! Every call to its C interface is in this crate, behind a safe function. Some rely on behaviour
//! that it does not document, so its version is pinned, and `tests/` tries each such behaviour.

pub mod consumer;
pub mod describe;
mod dialling;
pub mod errors;
mod login;
pub mod offsets;
pub mod partition;
pub mod producer;
pub mod settings;
#[cfg(test)]
mod tests;
pub mod wording;

// It is a dependency only so that its version, which is librdkafka's too, can be pinned.
use rdkafka_sys as _;

pub use self::settings::KafkaSettings;
