//! Logs on standard error, and keeping them readable.

use std::fmt;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

const MAX_PRINTABLE_CHARS: usize = 600;

/// Only our own crates log: the brokers' clients flood, and some print credentials.
pub fn init(level: Level) {
    let ours = Targets::new()
        .with_target("sdp_forwarder", level)
        .with_target("sdp_storage", level);
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .log_internal_errors(false);
    let layer = match stderr_is_the_journal() {
        true => layer.event_format(Journal).boxed(),
        false => layer.with_target(false).boxed(),
    };
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(layer).with(ours),
    );
}

fn stderr_is_the_journal() -> bool {
    let stream =
        rustix::fs::fstat(io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

/// The journal adds the time itself, and reads the priority from a prefix.
struct Journal;

impl<S, N> FormatEvent<S, N> for Journal
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        write!(out, "<{priority}>")?;
        context.format_fields(out.by_ref(), event)?;
        writeln!(out)
    }
}

/// Someone else's text, made safe for a log line or a terminal.
pub fn printable(text: &str) -> String {
    let mut out = String::new();
    for (count, c) in text.chars().enumerate() {
        match c {
            _ if count == MAX_PRINTABLE_CHARS => return out + "…",
            '"' | '\'' | '\\' => out.push(c),
            _ => out.extend(c.escape_debug()),
        }
    }
    out
}

/// Lets a repeating message through once a period.
#[derive(Debug)]
pub struct Throttle {
    period: Duration,
    /// When it was last let through, and how many were held back since.
    last: Mutex<Option<(Instant, u64)>>,
}

impl Throttle {
    pub const fn new(period: Duration) -> Self {
        Self {
            period,
            last: Mutex::new(None),
        }
    }

    /// `Some(held back since the last time)` when the message should be logged.
    pub fn ready(&self) -> Option<u64> {
        match &mut *self.last.lock() {
            Some((at, held_back)) if at.elapsed() < self.period => {
                *held_back += 1;
                None
            }
            last => Some(
                last.replace((Instant::now(), 0))
                    .map_or(0, |(_, held_back)| held_back),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_cannot_forge_a_line_or_drive_a_terminal() {
        assert_eq!(
            printable("a\n\u{1b}[2J\u{202e}\"é\""),
            "a\\n\\u{1b}[2J\\u{202e}\"é\""
        );
        assert_eq!(
            printable(&"x".repeat(5000)).chars().count(),
            MAX_PRINTABLE_CHARS + 1
        );
    }

    #[test]
    fn a_throttle_passes_the_first_message_of_a_period() {
        let throttle = Throttle::new(Duration::from_secs(3600));
        assert_eq!([throttle.ready(), throttle.ready()], [Some(0), None]);
    }
}
