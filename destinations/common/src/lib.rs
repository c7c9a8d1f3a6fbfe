//! What every destination implements, and what several of them share.
//!
//! A destination's crate exports a [`Type`], which reads a publisher's entry in the configuration
//! into [`Settings`]. Those make the connections that the engine sends on.

pub mod clock;
mod connector;
mod destination;
mod entry;
pub mod keys;
pub mod outbox;
mod request;
pub mod table;

pub use self::connector::Connector;
pub use self::destination::{Destination, ReadBack, ReadSettings, Settings, Type};
pub use self::entry::{DEFAULT_TIME_FIELDS, Entry, time_fields};
pub use self::request::Request;
