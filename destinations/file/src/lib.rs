//! One message a line, in a file or on standard output. The ack is the sync.

mod connection;
mod lines;
mod note;
mod output;
mod settings;
mod tail;

pub use self::settings::{FileSettings, TYPE};
