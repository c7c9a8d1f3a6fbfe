//! Splunk's HTTP Event Collector, with indexer acknowledgement.
//!
//! The `collector` sends events at the `pace` that Splunk allows, and notes in the `ledger` which of
//! them Splunk has taken. `acks` then polls until they are indexed.

mod acknowledgement;
mod acks;
mod channel;
mod collector;
mod events;
mod ledger;
mod pace;
mod reply;
mod settings;

pub use self::settings::{SplunkSettings, TYPE};
