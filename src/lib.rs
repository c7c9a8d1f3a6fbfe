//! A durable, batching forwarder for IBM SevOne Data Publisher.
//!
//! Data flows one way: `input` → `pipeline` (the queues) → `delivery` → `publisher`.
//! The product is the binary; its commands, settings and formats are what stays stable.

mod admin;
mod avro;
mod batching;
mod check;
mod cli;
mod clock;
mod config;
mod delivery;
mod demo;
mod input;
mod json;
#[cfg(feature = "parquet")]
mod lake;
mod logging;
mod metrics;
mod pipeline;
mod point;
mod publisher;
mod schema;
mod service;

pub use cli::main;
