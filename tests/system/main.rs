//! The real binary against real brokers. One test binary, so that its modules share one Kafka.

mod admin;
mod batching;
mod broker_limits;
mod damage;
mod demo;
mod disk_space;
mod durability;
mod eventhub;
mod every_broker;
mod example_consumer;
mod file_input;
mod file_output;
mod harness;
mod http_input;
mod input_memory;
mod kafka;
mod kafka_security;
#[cfg(feature = "parquet")]
mod lake;
mod listener;
mod logs;
mod memory;
mod monitoring;
mod operations;
mod outages;
mod parity;
mod ports;
mod pulsar;
mod remote;
mod schema;
mod service;
mod source;
mod topic;
mod under_systemd;
mod upgrade;
