//! The real binary against real brokers. One test binary, so that its modules share one Kafka.

mod admin;
mod batching;
mod broker_limits;
mod credentials;
mod damage;
mod delivery;
mod demo;
mod disk_space;
mod durability;
mod elasticsearch;
mod eventhub;
mod every_broker;
mod exactly_once;
mod example_consumer;
mod fallback;
mod file_input;
mod file_output;
mod fresh_first;
mod harness;
mod http_input;
mod input_memory;
mod kafka;
mod kafka_security;
#[cfg(feature = "parquet")]
mod lake;
#[allow(dead_code, reason = "the log's own simulation uses the rest")]
#[path = "../../storage/tests/simulation/layout.rs"]
mod layout;
mod listener;
mod logs;
mod manual;
mod memory;
mod monitoring;
mod operations;
mod outages;
mod parity;
mod placement;
mod ports;
mod pulsar;
mod remote;
mod replay;
mod retention;
mod schema;
mod service;
mod sevone;
mod small_files;
mod source;
mod splunk;
mod stops;
mod tiny_points;
mod topic;
mod under_systemd;
mod upgrade;
