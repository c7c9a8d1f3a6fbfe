//! Reading certificates, keys and secrets again when their files change.
//!
//! 1. `watch` reads the files every second, and lets a change settle.
//! 2. `trial` works the configuration in force out again with the new contents. What fails there is
//!    left out, and fails health until it is fixed.
//! 3. `adopt` hands the result to the listeners, destinations, sources and registries that it
//!    changes. No other notices anything.

mod adopt;
mod trial;
mod watch;

pub(super) use self::adopt::adopt;
pub(super) use self::watch::Watch;
