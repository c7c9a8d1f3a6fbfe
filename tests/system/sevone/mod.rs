//! The forwarder at a real SevOne site: many peers, publishers that differ, and a disk and a bill
//! to size.

mod avro_fields;
mod backup;
mod central;
mod filters;
mod fleet;
mod habits;
mod plan;
mod shared_topic;
