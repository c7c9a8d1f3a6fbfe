//! A queue's delivering task, and the way to it.

mod commands;
mod dead_topics;
mod discarding;
mod fallback;
mod handle;
mod letter_turns;
mod probing;
mod task;

pub(crate) use self::commands::{Command, Discard};
pub(crate) use self::handle::Delivery;
