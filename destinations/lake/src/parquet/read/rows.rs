//! A Parquet file's rows as points again.

use std::fs::File;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, RecordBatch};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use sdp_formats::provenance::{Provenance, Read};

use crate::kind::Kind;
use crate::parquet::columns::{self, field_of, without_suffix};
use crate::parquet::values::{is_null, write_cell};
use crate::parquet::{footer, ids};

/// Few, as a row may have a megabyte.
const BATCH_ROWS: usize = 32;
/// Kafka's limit.
const MAX_TOPIC_BYTES: usize = 249;

pub struct Row<'a> {
    /// A JSON object, without its nulls.
    pub point: &'a [u8],
    /// What the generated columns say.
    pub provenance: Provenance<'a>,
    /// A column whose value JSON has no form for, and which `point` therefore lacks.
    pub inexact: Option<&'a str>,
}

/// A column that holds values of a field.
struct Source {
    index: usize,
    /// The field's name as JSON, and a colon.
    label: String,
    kind: Option<Kind>,
    /// The columns that have the original, where this one has a rounded value or a part.
    siblings: Vec<usize>,
}

pub fn rows(
    file: File,
    take: &mut dyn FnMut(Row<'_>) -> std::io::Result<()>,
) -> anyhow::Result<()> {
    // Another writer's note on its Arrow types would only bring more of them.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options)?;
    let (known, schema) = (footer::columns(reader.metadata()), reader.schema().clone());
    let is_ours = footer::has_claimed_types(&known);
    let names = || {
        schema
            .fields()
            .iter()
            .map(|it| it.name().as_str())
            .enumerate()
    };
    let source = |(index, name): (usize, &str)| {
        let field = if is_ours { field_of(name)? } else { name };
        let siblings = names().filter(|it| is_ours && without_suffix(it.1) == Some(name));
        Some(Source {
            index,
            label: format!("{}:", serde_json::Value::from(field)),
            kind: known
                .iter()
                .find(|it| it.name == name)
                .map(|it| it.kind.clone()),
            siblings: siblings.map(|it| it.0).collect(),
        })
    };
    let sources = Vec::from_iter(
        names()
            .filter(|it| it.1 != columns::REST)
            .filter_map(source),
    );
    let (mut point, mut key) = (Vec::new(), Vec::new());
    for batch in reader.with_batch_size(BATCH_ROWS).build()? {
        let batch = &batch?;
        for row in 0..batch.num_rows() {
            let (has_value, mut inexact) =
                (|index: usize| !is_null(batch.column(index), row), None);
            point.clear();
            for source in &sources {
                if !has_value(source.index) || source.siblings.iter().any(|&it| has_value(it)) {
                    continue;
                }
                let start = point.len();
                point.push(if start == 0 { b'{' } else { b',' });
                point.extend_from_slice(source.label.as_bytes());
                if write_cell(
                    batch.column(source.index),
                    row,
                    source.kind.as_ref(),
                    &mut point,
                )
                .is_none()
                {
                    point.truncate(start);
                    inexact = Some(&**schema.field(source.index).name());
                }
            }
            let cells = Cells { batch, row };
            if let Some([b'{', members @ .., b'}']) = cells.text(columns::REST).map(str::as_bytes) {
                point.push(if point.is_empty() { b'{' } else { b',' });
                point.extend_from_slice(members);
            }
            point.extend_from_slice(if point.is_empty() { b"{}" } else { b"}" });
            take(Row {
                point: &point,
                provenance: if is_ours {
                    cells.provenance(&mut key)
                } else {
                    Provenance::default()
                },
                inexact,
            })?;
        }
    }
    Ok(())
}

/// The generated columns of one row.
struct Cells<'a> {
    batch: &'a RecordBatch,
    row: usize,
}

impl<'a> Cells<'a> {
    fn column(&self, name: &str) -> Option<&'a dyn Array> {
        let column = self.batch.column_by_name(name)?;
        column.is_valid(self.row).then_some(column)
    }

    fn text(&self, name: &str) -> Option<&'a str> {
        Some(self.column(name)?.as_string_opt::<i32>()?.value(self.row))
    }

    fn count(&self, name: &str) -> Option<u64> {
        let counts = self.column(name)?.as_primitive_opt::<Int64Type>()?;
        counts.value(self.row).try_into().ok()
    }

    fn provenance(&self, binary_key: &'a mut Vec<u8>) -> Provenance<'a> {
        let times = self
            .column(columns::TIME)
            .and_then(|it| it.as_primitive_opt::<TimestampMicrosecondType>());
        let topic = self
            .text(columns::TOPIC)
            .filter(|it| it.len() <= MAX_TOPIC_BYTES);
        let read = topic.map(|topic| {
            let mut read = Read {
                topic,
                partition: self.count(columns::PARTITION).unwrap_or(0) as u32,
                offset: self.count(columns::OFFSET).unwrap_or(0),
                ..Read::default()
            };
            if let Some((stream, number)) =
                self.text(columns::STREAM).zip(self.count(columns::NUMBER))
            {
                ids::restore(&mut read, stream, number);
            }
            read
        });
        let from_hex = self.text(columns::KEY_HEX).and_then(|hex| {
            let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
            *binary_key = hex.as_bytes().chunks(2).map(byte).collect::<Option<_>>()?;
            Some(&**binary_key)
        });
        Provenance {
            sent_ms: times.and_then(|it| (it.value(self.row) / 1000).try_into().ok()),
            read,
            sent_to: None,
            key: self.text(columns::KEY).map(str::as_bytes).or(from_hex),
        }
    }
}
