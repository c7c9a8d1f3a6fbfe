//! librdkafka as publishers, sources and `admin parity` all use it.

pub mod consumer;
pub mod describe;
pub mod errors;
pub mod login;
pub mod settings;

pub use self::settings::KafkaSettings;
