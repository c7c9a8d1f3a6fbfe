//! A log line, as text or as one JSON object.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;
use std::{fmt, io};

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::{Format, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

static IS_JSON: AtomicBool = AtomicBool::new(false);

pub fn set_json(is_json: bool) {
    IS_JSON.store(is_json, Relaxed);
}

pub fn is_json() -> bool {
    IS_JSON.load(Relaxed)
}

pub struct Lines {
    /// The journal adds the time itself, and reads the priority from a prefix, which it removes.
    to_journal: bool,
    text: Format,
}

impl Lines {
    pub fn new() -> Self {
        let stream =
            rustix::fs::fstat(io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
        Self {
            to_journal: stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream)),
            text: Format::default().with_target(false),
        }
    }
}

impl<S, N> FormatEvent<S, N> for Lines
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
        if self.to_journal {
            let priority = match *event.metadata().level() {
                Level::ERROR => 3,
                Level::WARN => 4,
                Level::INFO => 6,
                _ => 7,
            };
            write!(out, "<{priority}>")?;
        }
        if is_json() {
            writeln!(out, "{}", object_of(event))
        } else if self.to_journal {
            context.format_fields(out.by_ref(), event)?;
            writeln!(out)
        } else {
            self.text.format_event(context, out, event)
        }
    }
}

fn object_of(event: &Event<'_>) -> Value {
    let time = humantime::format_rfc3339_micros(SystemTime::now());
    let mut fields = Fields(Map::new());
    fields.set("timestamp", time.to_string());
    fields.set("level", event.metadata().level().as_str());
    event.record(&mut fields);
    Value::Object(fields.0)
}

struct Fields(Map<String, Value>);

impl Fields {
    fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.to_owned(), value.into());
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field.name(), format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field.name(), value);
    }
}
