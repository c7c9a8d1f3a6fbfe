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
mod health;
mod host;
mod human;
mod input;
mod kafka_client;
mod left_behind;
mod logging;
mod metrics;
mod oauth;
mod process;
mod schema;
mod service;
mod status;
mod yaml;

pub use cli::main;
