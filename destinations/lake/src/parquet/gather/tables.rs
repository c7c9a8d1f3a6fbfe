//! Taking points in, until memory or `flush-max-bytes` allows no more.

use std::collections::BTreeMap;
use std::io;

use sdp_engine::Schemas;
use sdp_engine::settings::TOPIC_PLACEHOLDER;
use sdp_formats::message::{Line, Message};
use sdp_formats::point_time::{self, Day};

use super::rows::{Origin, Part, StreamRows, TableRows};
use super::spool::{Entry, Overflow, Spool};
use super::stretches::Stretches;
use crate::parquet::columns::{CHECKSUM, KEY, KEY_HEX, OFFSET, PARTITION, TOPIC};
use crate::parquet::ids::StreamId;
use crate::parquet::limits::Limits;

/// A file system takes 255 bytes, and Kafka's longest name has 249.
const MAX_FOLDER_BYTES: usize = 255;

/// The settings that say where a point belongs.
pub struct Sorting {
    /// The publisher's `topic`.
    pub topic: String,
    /// Stands for the topic of a point that came on none.
    pub publisher: String,
    pub time_fields: Vec<String>,
    pub schemas: Schemas,
}

/// Whether a publisher's `topic` names a table for each topic that points come on.
pub fn is_template(topic: &str) -> bool {
    topic.contains(TOPIC_PLACEHOLDER)
}

impl Sorting {
    /// The folder for the points that came on `topic`. No topic's name leads out of the lake, or
    /// gives another's folder.
    pub fn folder_of(&self, topic: &str) -> String {
        let escape = |(at, byte): (usize, u8)| match byte {
            b'.' if at == 0 => "~2e".into(),
            b'.' | b'-' | b'_' => char::from(byte).to_string(),
            _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
            _ => format!("~{byte:02x}"),
        };
        let escaped: String = topic.bytes().enumerate().map(escape).collect();
        let mut folder = self.topic.replace(TOPIC_PLACEHOLDER, &escaped);
        if folder.is_empty() || folder.len() > MAX_FOLDER_BYTES {
            let checksum = format!("~{:08x}", crc32fast::hash(topic.as_bytes()));
            folder.truncate(folder.floor_char_boundary(MAX_FOLDER_BYTES - checksum.len()));
            folder += &checksum;
        }
        folder
    }
}

#[derive(Default)]
pub struct Gathered {
    /// By the topic that their points came on, which is empty if all go to one table.
    pub tables: BTreeMap<String, TableRows>,
    pub sent: Stretches,
    pub overflow: Overflow,
    pub is_full: bool,
    rows: usize,
    memory_bytes: usize,
    compressed_in_memory: usize,
}

impl Gathered {
    pub fn add(&mut self, message: &Message, sorting: &Sorting, limits: &Limits) -> io::Result<()> {
        self.sent.add(message.id);
        let (is_split, details) = (is_template(&sorting.topic), message.details.as_deref());
        let mut lines = message.lines().peekable();
        let topic_of = |line: &Line<'_>| -> String {
            let topic = line.provenance.topic().unwrap_or(&sorting.publisher);
            (if is_split { topic } else { "" }).to_owned()
        };
        while let Some(first) = lines.peek() {
            let came_on = first.provenance.topic();
            let table = self.tables.entry(topic_of(first)).or_default();
            if !is_split {
                let all = details.iter().flat_map(|it| it.avro.all());
                all.for_each(|schema| table.add_avro(schema));
            }
            while let Some(line) = lines.next_if(|it| !is_split || it.provenance.topic() == came_on)
            {
                if let Some(schema) = line.avro.and_then(|id| details?.avro.get(id)) {
                    table.add_avro(schema);
                }
                let (spool, entry) = place(table, &line, message, sorting, &mut self.memory_bytes);
                self.memory_bytes -= spool.memory_bytes();
                self.compressed_in_memory -= spool.compressed_bytes();
                spool.push(entry)?;
                self.memory_bytes += spool.memory_bytes();
                self.compressed_in_memory += spool.compressed_bytes();
            }
        }
        self.rows += message.id.count;
        if self.memory_bytes >= limits.in_memory_bytes() && !self.is_full {
            self.make_room(limits)?;
        }
        // The margin keeps the send that fills it from making a second, tiny file.
        let compressed = self.overflow.bytes + self.compressed_in_memory as u64;
        self.is_full |= self.rows >= limits.rows() || compressed >= limits.flush_bytes / 16 * 15;
        Ok(())
    }

    fn make_room(&mut self, limits: &Limits) -> io::Result<()> {
        let streams = (self.tables.values_mut()).flat_map(|it| it.streams.values_mut());
        // The file that is made of them needs room too.
        let mut has_disk = limits.has_disk_for(self.memory_bytes as u64 + limits.flush_bytes);
        (self.memory_bytes, self.compressed_in_memory) = (0, 0);
        for spool in streams.flat_map(|it| it.spools.values_mut()) {
            spool.shrink()?;
            // A disk that fails only brings the flush forward.
            has_disk = has_disk && (spool.move_to(&mut self.overflow, &limits.scratch_dir)).is_ok();
            self.memory_bytes += spool.memory_bytes();
            self.compressed_in_memory += spool.compressed_bytes();
        }
        self.is_full |= self.memory_bytes >= limits.in_memory_bytes() / 8 * 7;
        Ok(())
    }
}

/// Notes the point's id and needs in `table`, and returns its spool and its entry for that.
#[inline]
fn place<'t, 'l>(
    table: &'t mut TableRows,
    line: &Line<'l>,
    message: &Message,
    sorting: &Sorting,
    memory_bytes: &mut usize,
) -> (&'t mut Spool, Entry<'l>) {
    let (read, sent_ms) = (line.provenance.read.as_ref(), line.provenance.sent_ms);
    let sent_micros = sent_ms.and_then(|ms| i64::try_from(ms).ok()?.checked_mul(1000));
    let own_micros = point_time::of_point(line.point, &sorting.time_fields).or(sent_micros);
    let micros = own_micros.unwrap_or(message.arrived_ms.cast_signed() * 1000);
    let (stream, key) = StreamId::of(line, message.id.stream);
    let origin = read.map(|read| {
        let known = (table.topics.iter()).position(|it| it.0 == read.topic && it.1 == read.source);
        let topic = known.unwrap_or_else(|| {
            table.add_rules(sorting.schemas.rules_for(Some(read)));
            table.generated.extend([TOPIC, PARTITION, OFFSET, KEY]);
            table.topics.push((read.topic.to_owned(), read.source));
            table.topics.len() - 1
        });
        let partition = read.partition;
        Origin { topic, partition }
    });
    if read.is_none() && !std::mem::replace(&mut table.has_own_points, true) {
        table.add_rules(sorting.schemas.rules_for(None));
    }
    let record_key = line.provenance.key.filter(|_| read.is_some());
    if record_key.is_some_and(|key| str::from_utf8(key).is_err()) {
        table.generated.insert(KEY_HEX);
    }
    let rows = table.streams.entry(stream).or_insert_with(|| {
        (table.generated).extend(matches!(stream, StreamId::Upstream(_)).then_some(CHECKSUM));
        StreamRows {
            keys: Vec::new(),
            spools: BTreeMap::new(),
            arrived_ms: message.arrived_ms,
        }
    });
    rows.arrived_ms = rows.arrived_ms.min(message.arrived_ms);
    rows.keys.push(key);
    let entry = Entry {
        ordinal: rows.keys.len() - 1,
        micros,
        is_undated: own_micros.is_none(),
        offset: read.map_or(0, |read| read.offset),
        record_key,
        point: line.point,
    };
    let day = Day::of(micros);
    let spool = rows.spools.entry(Part { origin, day }).or_insert_with(|| {
        let spool = Spool::default();
        *memory_bytes += spool.memory_bytes();
        spool
    });
    (spool, entry)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_topic_gets_a_folder_of_its_own_inside_the_lake() {
        let sorting = Sorting {
            topic: TOPIC_PLACEHOLDER.into(),
            publisher: "lake".into(),
            time_fields: Vec::new(),
            schemas: Schemas::default(),
        };
        let folders = ["events.a-b_c", ".sdp", "../x", "~2e", ""].map(|it| sorting.folder_of(it));
        assert_eq!(
            folders,
            ["events.a-b_c", "~2esdp", "~2e.~2fx", "~7e2e", "~00000000"]
        );
        let [one, other] = ["a", "b"].map(|end| sorting.folder_of(&("é".repeat(99) + end)));
        assert!(one != other && one.len() == MAX_FOLDER_BYTES);
    }
}
