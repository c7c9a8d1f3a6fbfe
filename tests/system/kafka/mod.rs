//! The Kafka publisher against clusters that fail in part, poor links and fussy topics.

mod login;
