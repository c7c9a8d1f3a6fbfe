//! Which of a feed's points are done with.

mod ahead;
mod done;
mod routing;
mod saved;
#[cfg(test)]
mod tests;

pub(crate) use self::done::{Part, Progress};
pub(crate) use self::routing::{Point, Routing};
