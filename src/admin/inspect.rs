//! The commands that only read: `peek`, `export`, `verify`, `dead list` and `dead show`.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::ensure;
use sdp_engine::{AvroSchemas, Engine, Found, Letter, Queue, RetainedCheck, SetAsideLetter, Walk};
use sdp_formats::avro::{Decoder, SchemaId};
use sdp_formats::point::{Content, as_line, schema_id};
use sdp_formats::record_line::RecordLine;
use sdp_formats::time::rfc3339;
use sdp_formats::{advice, json};
use sdp_storage::Record;
use serde_json::json;

use super::output::Output;
use crate::logging::printable;

const PROGRESS_PERIOD: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub(super) enum View {
    /// At most this many.
    Points(u64),
    Records,
    Checksums,
    DeadList,
    DeadWhole,
}

/// It holds nothing of the engine, so the folder's lock can go before it runs.
pub(super) struct Inspection {
    view: View,
    queues: Vec<Inspected>,
    /// The dead letters that wait for room, which follow the others.
    set_aside: Vec<SetAsideLetter>,
    avro: Arc<AvroSchemas>,
}

/// A queue, and what there is to go through in it.
struct Inspected {
    queue: Weak<Queue>,
    name: String,
    walks: Vec<Walk>,
    retained: RetainedCheck,
    /// A sentence for each small file that cannot be used.
    unusable_files: Vec<String>,
}

impl Inspection {
    pub fn new(view: View, queues: &[Arc<Queue>], engine: &Engine) -> Self {
        let walks = |queue: &Queue| match view {
            View::Points(_) | View::Records => vec![queue.points()],
            View::DeadList | View::DeadWhole => vec![queue.dead_letters()],
            View::Checksums => queue.all_blocks().into(),
        };
        let unusable = match view {
            View::Checksums => engine.check_small_files(queues),
            _ => Vec::new(),
        };
        let unusable_in = |queue: &Arc<Queue>| {
            let its_own = unusable
                .iter()
                .filter(|(owner, _)| Arc::ptr_eq(owner, queue));
            its_own.map(|(_, message)| message.clone()).collect()
        };
        Self {
            view,
            queues: queues
                .iter()
                .map(|it| Inspected {
                    queue: Arc::downgrade(it),
                    name: printable(it.name()),
                    walks: walks(it),
                    retained: it.check_retained(),
                    unusable_files: unusable_in(it),
                })
                .collect(),
            set_aside: queues
                .iter()
                .flat_map(|it| it.set_aside_letters())
                .collect(),
            avro: engine.avro_schemas().clone(),
        }
    }

    pub fn run(mut self, out: &mut dyn Output) -> anyhow::Result<()> {
        let mut damaged = 0;
        for Inspected {
            queue,
            name,
            walks,
            retained,
            unusable_files,
        } in std::mem::take(&mut self.queues)
        {
            match self.view {
                View::Points(most) => print(walks, most, out, |record, line| {
                    self.put_point(record, line)
                })?,
                View::Records => {
                    let mut schemas_given = BTreeSet::new();
                    print(walks, u64::MAX, out, |record, line| {
                        self.put_record(record, &mut schemas_given, line)
                    })?
                }
                View::DeadList => self.print_letters(walks, out, put_summary)?,
                View::DeadWhole => {
                    self.print_letters(walks, out, |letter, line| self.put_letter(letter, line))?
                }
                View::Checksums => {
                    let found = verify(&name, walks, retained, &unusable_files, out)?;
                    if let Some(queue) = queue.upgrade().filter(|_| found > 0) {
                        queue.note_damage_found();
                    }
                    damaged += found;
                }
            }
        }
        ensure!(
            damaged == 0,
            "found damage in {damaged} place(s); check the disk. Delivery and replays skip the \
             damaged data, and delivery saves it in the queue's damaged/ folder"
        );
        Ok(())
    }

    fn print_letters(
        &self,
        walks: Vec<Walk>,
        out: &mut dyn Output,
        put: impl Fn(Letter<'_>, &mut Vec<u8>),
    ) -> anyhow::Result<()> {
        print(walks, u64::MAX, out, |stored, line| {
            put(Letter::parse(stored), line)
        })?;
        for letter in &self.set_aside {
            let records = letter.read()?;
            let Some(record) = records.as_ref().and_then(|it| it.iter().next()) else {
                out.warning(
                    "skipped a dead letter that is damaged or has just been moved to another file; \
                     run the command again",
                )?;
                continue;
            };
            let mut line = Vec::new();
            put(letter.with(record), &mut line);
            line.push(b'\n');
            out.result(&line)?;
        }
        Ok(())
    }

    fn schema_of(&self, record: Record<'_>) -> Option<Arc<Decoder>> {
        let is_avro = Content::of(record) == Content::Avro;
        is_avro.then(|| self.avro.get(schema_id(record)).ok()?)?
    }

    fn put_record(&self, record: Record<'_>, given: &mut BTreeSet<SchemaId>, line: &mut Vec<u8>) {
        let avro = self.schema_of(record);
        let mut whole = RecordLine::of(record, avro.as_deref());
        let new = avro.as_ref().filter(|avro| given.insert(avro.id()));
        whole.schema = new.map(|avro| avro.text().into());
        whole.write(line);
    }

    /// Avro has no lines, so it is shown as the JSON that would be sent.
    fn put_point(&self, record: Record<'_>, line: &mut Vec<u8>) {
        let avro = self.schema_of(record);
        if avro.is_none_or(|avro| avro.to_json(record.value, line).is_err()) {
            line.extend_from_slice(&as_line(record.value));
        }
    }

    fn put_letter(&self, letter: Letter<'_>, line: &mut Vec<u8>) {
        let (time, cause, origin) = (
            rfc3339(letter.time_ms),
            json!(advice::aimed(&letter.cause)),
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

fn put_summary(letter: Letter<'_>, line: &mut Vec<u8>) {
    let Letter {
        record,
        cause,
        origin,
        time_ms,
    } = letter;
    let (time, bytes) = (rfc3339(time_ms), record.value.len());
    let _ = write!(
        line,
        "{time}  {}  {bytes} bytes  {}",
        printable(&origin),
        printable(&advice::aimed(&cause))
    );
}

/// Shows progress, and goes on for as long as `visit` says so.
fn go_through(
    walks: Vec<Walk>,
    out: &mut dyn Output,
    mut visit: impl FnMut(Found<'_>, &mut dyn Output) -> std::io::Result<bool>,
) -> anyhow::Result<()> {
    let mut shown_at = Instant::now();
    for mut walk in walks {
        while let Some(found) = walk.step()? {
            if !visit(found, out)? {
                return Ok(());
            }
            if shown_at.elapsed() >= PROGRESS_PERIOD {
                let (points_done, points) = walk.progress();
                out.progress(points_done, points)?;
                shown_at = Instant::now();
            }
        }
    }
    Ok(())
}

fn print(
    walks: Vec<Walk>,
    most: u64,
    out: &mut dyn Output,
    mut put: impl FnMut(Record<'_>, &mut Vec<u8>),
) -> anyhow::Result<()> {
    let (mut left, mut lines) = (most, Vec::new());
    go_through(walks, out, |found, out| {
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
        Ok(left > 0)
    })
}

/// Returns in how many places the queue is damaged.
fn verify(
    name: &str,
    walks: Vec<Walk>,
    mut retained: RetainedCheck,
    unusable_files: &[String],
    out: &mut dyn Output,
) -> anyhow::Result<u64> {
    let (mut blocks, mut damaged) = (0, unusable_files.len() as u64);
    for message in unusable_files {
        out.line(&format!("{name}: {message}"))?;
    }
    go_through(walks, out, |found, out| {
        match found {
            Found::Records(_) => blocks += 1,
            Found::Damage(damage) => {
                damaged += 1;
                out.line(&format!("{name}: {}", printable(&damage.to_string())))?;
            }
        }
        Ok(true)
    })?;
    let mut missing_points = 0;
    while let Some(found) = retained.next_file()? {
        for damage in found {
            (damaged, missing_points) = (damaged + 1, missing_points + damage.points);
            out.line(&format!("{name}: {}", printable(&damage.to_string())))?;
        }
        let (points_done, points) = retained.progress();
        out.progress(points_done, points)?;
    }
    if missing_points > 0 {
        out.line(&format!(
            "{name}: {missing_points} retained points are missing, and cannot be replayed"
        ))?;
    }
    blocks += retained.sound_blocks();
    let verdict = if damaged == 0 { "ok" } else { "DAMAGED" };
    out.line(&format!("{name}: {verdict}, {blocks} intact blocks"))?;
    Ok(damaged)
}
