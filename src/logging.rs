//! Logs on standard error, and keeping them readable.

mod format;
mod queue;

use std::io::{self, IsTerminal};

pub use sdp_engine::Throttle;
pub use sdp_formats::text::printable;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub use self::format::{is_json, set_json};
pub use self::queue::{Stderr, detach, dropped_lines, flush};

/// Only our own crates log: the brokers' clients flood, and some print credentials.
pub fn init(level: Level) {
    // A target is matched as a prefix, so this covers every crate of the workspace.
    let ours = Targets::new().with_target("sdp_", level);
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(|| Stderr)
        .with_ansi(io::stderr().is_terminal())
        .log_internal_errors(false)
        .event_format(format::Lines::new());
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(layer).with(ours),
    );
}
