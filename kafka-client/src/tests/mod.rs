//! What we rely on in librdkafka that it does not document, tried against its mock cluster.
//!
//! If one of these fails after an upgrade, the code that it names must be changed to match.

mod cluster;
mod producing;
mod wording;
