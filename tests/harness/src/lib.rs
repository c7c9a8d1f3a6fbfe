//! Starts brokers and the real binary for the tests, the chaos suite and the benchmark.

mod broker;

pub use broker::{Broker, Message};
