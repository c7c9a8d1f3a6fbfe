//! Splunk's HTTP Event Collector, with indexer acknowledgement.

mod channel;
mod collector;
mod reply;
mod settings;

pub use self::settings::{SplunkSettings, TYPE};
