//! The real binary against real brokers. One test binary, so that its modules share one Kafka.

mod batching;
mod broker_limits;
mod damage;
mod disk_space;
mod durability;
mod eventhub;
mod every_broker;
mod harness;
mod kafka_security;
mod listener;
mod outages;
mod pulsar;
mod topic;
