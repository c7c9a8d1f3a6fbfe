//! A durable, batching forwarder for IBM SevOne Data Publisher.
//!
//! Data flows one way: `input` → the engine → `destination`.
//! The product is the binary; its commands, settings and formats are what stays stable.

mod admin;
mod certificate;
mod check;
mod cli;
mod clock;
mod compressed;
mod config;
mod demo;
mod destination;
mod host;
mod input;
mod kafka_client;
mod logging;
mod metrics;
mod oauth;
mod process;
mod schema;
mod service;
mod yaml;

pub use cli::main;
