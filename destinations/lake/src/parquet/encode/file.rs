//! One file, of as many of a spool's rows as its size allows.

use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

use arrow_schema::Schema;
use crc32fast::Hasher;
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::{KeyValue, ParquetMetaData};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use sdp_engine::connection::Written;
use tempfile::SpooledTempFile;

use super::group::{Common, Group, Layout};
use crate::parquet::gather::{Overflow, Spool};
use crate::parquet::ids::Key;
use crate::parquet::limits::Limits;
use crate::parquet::store::Contents;
use crate::parquet::values::field_of;
use crate::parquet::{checksum, columns, footer};

const ROW_GROUP_ROWS: usize = 250_000;
/// Generous guesses at what the footer takes for each chunk and for each page.
const CHUNK_FOOTER_BYTES: u64 = 600;
const PAGE_FOOTER_BYTES: u64 = 200;

/// Which rows to encode.
pub struct Job<'a> {
    pub spool: &'a Spool,
    pub overflow: &'a Overflow,
    /// By the rows' ordinals.
    pub keys: &'a [Key],
    pub is_wanted: &'a (dyn Fn(usize) -> bool + Sync),
    pub first_ordinal: usize,
    pub stream: &'a str,
    /// The topic and partition that a source read the rows from.
    pub source: Option<(&'a str, u32)>,
}

pub enum Outcome {
    File(Box<Encoded>),
    NoRows,
    /// A value has no column. The lake must get one, and the job be done again.
    ColumnLacking,
}

pub struct Encoded {
    pub contents: Contents,
    pub footer: ParquetMetaData,
    pub extent: Extent,
    /// What is to be counted once it is in the lake.
    pub written: Written,
    /// Where the next file starts, if this one had no room for all.
    pub next_ordinal: Option<usize>,
}

/// Which rows a file or a row group has.
#[derive(Clone)]
pub struct Extent {
    pub rows: u64,
    pub numbers: RangeInclusive<u64>,
    pub offsets: RangeInclusive<u64>,
    /// Of their ids.
    hasher: Hasher,
}

impl Extent {
    fn new() -> Self {
        let none = RangeInclusive::new(u64::MAX, 0);
        Self {
            rows: 0,
            numbers: none.clone(),
            offsets: none,
            hasher: Hasher::new(),
        }
    }

    #[inline]
    fn add(&mut self, key: Key, offset: u64) {
        let widen = |it: &RangeInclusive<u64>, to: u64| to.min(*it.start())..=to.max(*it.end());
        self.numbers = widen(&self.numbers, key.number);
        self.offsets = widen(&self.offsets, offset);
        self.hasher.update(&key.number.to_le_bytes());
        self.hasher.update(&key.checksum.to_le_bytes());
        self.rows += 1;
    }

    /// The same for the same rows.
    pub fn checksum(&self) -> u32 {
        self.hasher.clone().finalize()
    }
}

enum Stop {
    FullAt(usize),
    ColumnLacking,
}

pub fn encode(job: &Job<'_>, layout: &mut Layout, limits: &Limits) -> anyhow::Result<Outcome> {
    let common = Common {
        stream: job.stream,
        has_checksums: job.keys.first().is_some_and(|key| key.checksum != 0),
        source: job.source,
    };
    let (mut file, mut group) = (File::new(layout, limits)?, Group::new(layout, common));
    // With room for several row groups, a file ends near its limit.
    let group_bytes = limits.row_group_bytes().min(file.max_bytes as usize / 4);
    let (mut extent, mut group_start) = (Extent::new(), job.first_ordinal);
    let stop = job
        .spool
        .for_each(job.overflow, job.first_ordinal, |entry| {
            if !(job.is_wanted)(entry.ordinal) {
                return Ok(ControlFlow::Continue(()));
            }
            if group.rows >= ROW_GROUP_ROWS || group.bytes >= group_bytes {
                let full = std::mem::replace(&mut group, Group::new(layout, common));
                if !file.add(full, &extent, layout)? {
                    return Ok(ControlFlow::Break(Stop::FullAt(group_start)));
                }
                group_start = entry.ordinal;
            }
            let key = job.keys[entry.ordinal];
            extent.add(key, entry.offset);
            Ok(match group.add(layout, entry, key) {
                Ok(()) => ControlFlow::Continue(()),
                Err(_) => ControlFlow::Break(Stop::ColumnLacking),
            })
        })?;
    let next_ordinal = match stop {
        Some(Stop::ColumnLacking) => return Ok(Outcome::ColumnLacking),
        Some(Stop::FullAt(ordinal)) => Some(ordinal),
        None if group.rows == 0 => return Ok(Outcome::NoRows),
        None => (!file.add(group, &extent, layout)?).then_some(group_start),
    };
    Ok(Outcome::File(file.finish(next_ordinal)?.into()))
}

impl Encoded {
    pub fn without_rows(layout: &Layout, limits: &Limits) -> anyhow::Result<Self> {
        File::new(layout, limits)?.finish(None)
    }
}

struct File {
    writer: SerializedFileWriter<SpooledTempFile>,
    max_bytes: u64,
    memory_bytes: usize,
    footer_bytes: u64,
    extent: Extent,
    written: Written,
}

impl File {
    fn new(layout: &Layout, limits: &Limits) -> anyhow::Result<Self> {
        let fields = layout.columns.iter().map(|it| field_of(&it.name, &it.kind));
        let schema = ArrowSchemaConverter::new().convert(&Schema::new(Vec::from_iter(fields)))?;
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_key_value_metadata(Some(footer::notes_on(&layout.columns)?));
        for counter in [columns::NUMBER, columns::OFFSET] {
            properties = properties
                .set_column_dictionary_enabled(counter.into(), false)
                .set_column_encoding(counter.into(), Encoding::DELTA_BINARY_PACKED);
        }
        let out = SpooledTempFile::new_in(limits.in_memory_bytes(), &limits.scratch_dir);
        let properties = Arc::new(properties.build());
        Ok(Self {
            footer_bytes: CHUNK_FOOTER_BYTES * schema.num_columns() as u64,
            writer: SerializedFileWriter::new(out, schema.root_schema_ptr(), properties)?,
            max_bytes: limits.file_bytes(),
            memory_bytes: limits.row_group_bytes(),
            extent: Extent::new(),
            written: Written::default(),
        })
    }

    /// Returns false if there is no room for the group. `extent` is the file's with it.
    fn add(&mut self, group: Group<'_>, extent: &Extent, layout: &Layout) -> anyhow::Result<bool> {
        let (mut chunks, properties) = (Vec::new(), self.writer.properties());
        for (cells, column) in group.cells.into_iter().zip(&layout.columns) {
            chunks.extend(cells.encode(column, group.rows, properties, self.memory_bytes)?);
        }
        let (mut bytes, mut footer_bytes) = (self.writer.bytes_written() as u64, self.footer_bytes);
        for chunk in chunks.iter().map(|it| it.close()) {
            let pages = chunk
                .offset_index
                .as_ref()
                .map_or(0, |it| it.page_locations().len());
            bytes += chunk.bytes_written;
            footer_bytes += CHUNK_FOOTER_BYTES + PAGE_FOOTER_BYTES * pages as u64;
        }
        // The footer is held in memory, where it takes a few times its size, and must be read whole.
        let max_footer_bytes = footer::MAX_BYTES.min(self.memory_bytes as u64) / 2;
        let is_too_large = bytes + footer_bytes > self.max_bytes || footer_bytes > max_footer_bytes;
        if self.extent.rows > 0 && is_too_large {
            return Ok(false);
        }
        let mut writer = self.writer.next_row_group()?;
        for chunk in chunks {
            chunk.append_to_row_group(&mut writer)?;
        }
        writer.close()?;
        (self.extent, self.footer_bytes) = (extent.clone(), footer_bytes);
        self.written.add(group.written);
        Ok(true)
    }

    fn finish(mut self, next_ordinal: Option<usize>) -> anyhow::Result<Encoded> {
        let blank = KeyValue::new(checksum::KEY.into(), checksum::BLANK.to_owned());
        self.writer.append_key_value_metadata(blank);
        let footer = self.writer.finish()?;
        let mut out = std::mem::replace(self.writer.inner_mut(), SpooledTempFile::new(0));
        checksum::fill_in(&mut out)?;
        let contents = Contents::of(out)?;
        Ok(Encoded {
            written: Written {
                files: 1,
                bytes: contents.bytes(),
                ..self.written
            },
            contents,
            footer,
            extent: self.extent,
            next_ordinal,
        })
    }
}
