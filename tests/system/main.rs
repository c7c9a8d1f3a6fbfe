//! The real binary against real brokers. One test binary, so that its modules share one Kafka.
