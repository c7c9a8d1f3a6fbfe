//! The commands that only read: `peek`, `export`, `verify`, `dead list` and `dead show`.

use std::io::Write;
use std::sync::Arc;

use anyhow::ensure;
use sdp_storage::{Log, Record};
use serde_json::json;

use super::output::Output;
use super::walk::{Found, Walk};
use crate::logging::printable;
use crate::pipeline::{Letter, Pipeline, Queue};
use crate::point::{Content, as_line};
use crate::{avro, clock, json};

#[derive(Clone, Copy)]
pub(super) enum View {
    /// At most this many.
    Points(u64),
    Checksums,
    DeadList,
    DeadWhole,
}

struct Logs {
    name: String,
    points: Arc<Log>,
    dead: Arc<Log>,
}

pub(super) struct Inspection {
    view: View,
    queues: Vec<Logs>,
    avro: Option<Arc<avro::Decoder>>,
}

impl Inspection {
    pub fn new(view: View, queues: &[Arc<Queue>], pipeline: &Pipeline) -> Self {
        let logs = |queue: &Arc<Queue>| Logs {
            name: printable(&queue.name),
            points: queue.log.clone(),
            dead: queue.dead.log.clone(),
        };
        let settings = pipeline.queues().iter().find_map(|queue| queue.settings());
        Self {
            view,
            queues: queues.iter().map(logs).collect(),
            avro: settings.map(|settings| settings.screen.avro.clone()),
        }
    }

    pub fn run(&self, out: &mut dyn Output) -> anyhow::Result<()> {
        let mut damaged = 0;
        for queue in &self.queues {
            match self.view {
                View::Points(most) => print(&queue.points, most, out, |record, line| {
                    self.put_point(record, line)
                })?,
                View::DeadList => print(&queue.dead, u64::MAX, out, put_summary)?,
                View::DeadWhole => print(&queue.dead, u64::MAX, out, |record, line| {
                    self.put_letter(record, line)
                })?,
                View::Checksums => damaged += verify(queue, out)?,
            }
        }
        ensure!(
            damaged == 0,
            "found damage in {damaged} place(s); delivery skips it, keeps the bytes in damaged/ and goes on; check the disk"
        );
        Ok(())
    }

    /// Avro has no lines, so it is shown as the JSON that would be sent.
    fn put_point(&self, record: Record<'_>, line: &mut Vec<u8>) {
        let avro = self
            .avro
            .as_ref()
            .filter(|_| Content::of(record) == Content::Avro);
        if avro.is_none_or(|avro| avro.to_json(record.value, line).is_err()) {
            line.extend_from_slice(&as_line(record.value));
        }
    }

    fn put_letter(&self, stored: Record<'_>, line: &mut Vec<u8>) {
        let letter = Letter::parse(stored);
        let (time, cause, origin) = (
            clock::rfc3339(letter.time_ms),
            json!(letter.cause),
            json!(letter.origin),
        );
        let _ = write!(
            line,
            r#"{{"time":"{time}","cause":{cause},"origin":{origin},"#
        );
        let mut shown = Vec::new();
        self.put_point(letter.record, &mut shown);
        let value = letter.record.value;
        let _ = match (json::check_point(&shown), str::from_utf8(value)) {
            (Ok(point), _) => line.write_all(&[br#""point":"#, &*point, b"}"].concat()),
            (_, Ok(text)) => write!(line, r#""text":{}}}"#, json!(text)),
            _ => write!(
                line,
                r#""base64":"{}"}}"#,
                openssl::base64::encode_block(value)
            ),
        };
    }
}

fn put_summary(stored: Record<'_>, line: &mut Vec<u8>) {
    let Letter {
        record,
        cause,
        origin,
        time_ms,
    } = Letter::parse(stored);
    let (time, bytes) = (clock::rfc3339(time_ms), record.value.len());
    let _ = write!(
        line,
        "{time}  {}  {bytes} bytes  {}",
        printable(&origin),
        printable(&cause)
    );
}

fn print(
    log: &Arc<Log>,
    most: u64,
    out: &mut dyn Output,
    put: impl Fn(Record<'_>, &mut Vec<u8>),
) -> anyhow::Result<()> {
    let (mut walk, mut left, mut lines) = (Walk::new(log), most, Vec::new());
    while left > 0
        && let Some(found) = walk.next(out)?
    {
        match found {
            Found::Records(records) => {
                lines.clear();
                for record in records
                    .into_iter()
                    .take(left.try_into().unwrap_or(usize::MAX))
                {
                    put(record, &mut lines);
                    lines.push(b'\n');
                    left -= 1;
                }
                out.result(&lines)?;
            }
            Found::Damage(damage) => {
                out.warning(&format!("skipped {}", printable(&damage.to_string())))?
            }
        }
    }
    Ok(())
}

/// Returns in how many places the queue is damaged.
fn verify(queue: &Logs, out: &mut dyn Output) -> anyhow::Result<u64> {
    let (mut blocks, mut damaged) = (0, 0);
    for log in [&queue.points, &queue.dead] {
        let mut walk = Walk::whole(log);
        while let Some(found) = walk.next(out)? {
            match found {
                Found::Records(_) => blocks += 1,
                Found::Damage(damage) => {
                    damaged += 1;
                    out.line(&format!(
                        "{}: {}",
                        queue.name,
                        printable(&damage.to_string())
                    ))?;
                }
            }
        }
    }
    let verdict = if damaged == 0 { "ok" } else { "DAMAGED" };
    out.line(&format!("{}: {verdict}, {blocks} sound blocks", queue.name))?;
    Ok(damaged)
}
