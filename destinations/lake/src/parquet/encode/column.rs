//! One column of a row group: its values as they came, and then as Parquet.

use std::io;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, StringArray, TimestampMicrosecondArray, new_null_array};
use arrow_schema::{Field, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::SerializedFileWriter;
use sdp_storage::wire;

use crate::kind::{Column, Kind};
use crate::parquet::values::{array_of, field_of};

const STEP_ROWS: usize = 4096;
const STEP_BYTES: usize = 128 << 10;
/// How many of a nested column's leaves are encoded together, at most.
const LEAVES_AT_ONCE: usize = 16;
/// What a leaf's encoder takes by itself.
const ENCODER_BYTES: usize = 2 << 20;
/// What it takes for each byte of JSON in a step, if that is all tiny values.
const EXPANSION: usize = 16;

/// Values, each after the number of nulls that come before it.
#[derive(Default)]
pub struct Sparse {
    bytes: Vec<u8>,
    next_row: usize,
    longest: usize,
}

impl Sparse {
    /// Returns the bytes that it takes.
    #[inline]
    pub fn put(&mut self, row: usize, value: &[u8]) -> usize {
        wire::put_varint(&mut self.bytes, (row - self.next_row) as u64);
        wire::put_bytes(&mut self.bytes, value);
        (self.next_row, self.longest) = (row + 1, self.longest.max(value.len()));
        value.len() + 2
    }

    /// One for each row, without end.
    fn values(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let mut rest = self.bytes.as_slice();
        let mut nulls = wire::take_varint(&mut rest);
        std::iter::repeat_with(move || match &mut nulls {
            Some(0) => {
                let value = wire::take_bytes(&mut rest);
                nulls = wire::take_varint(&mut rest);
                value
            }
            Some(more) => {
                *more -= 1;
                None
            }
            None => None,
        })
    }
}

pub enum Cells<'a> {
    Json(Sparse),
    /// Plain text, without quotes or escapes.
    Text(Sparse),
    /// One for each row.
    Integers(Vec<i64>),
    /// Every row has this text.
    Same(&'a str),
}

impl Cells<'_> {
    /// Returns a chunk for each of the column's leaves.
    pub fn encode(
        &self,
        column: &Column,
        rows: usize,
        properties: &WriterPropertiesPtr,
        memory_bytes: usize,
    ) -> anyhow::Result<Vec<ArrowColumnChunk>> {
        let longest = match self {
            Self::Json(values) => values.longest,
            _ => 0,
        };
        let leaf_bytes = ENCODER_BYTES + longest * EXPANSION;
        let at_once = (memory_bytes / 2 / leaf_bytes).clamp(1, LEAVES_AT_ONCE);
        let (mut chunks, mut leaves_done) = (Vec::new(), Vec::new());
        for kind in pieces(&column.kind, at_once) {
            let field = field_of(&column.name, &kind);
            // The library makes encoders for a whole file, so each piece poses as one.
            let schema = Arc::new(Schema::new([Arc::new(field.clone())]));
            let leaves = ArrowSchemaConverter::new().convert(&schema)?;
            let file = SerializedFileWriter::new(
                io::sink(),
                leaves.root_schema_ptr(),
                properties.clone(),
            )?;
            let mut writers =
                ArrowRowGroupWriterFactory::try_new(&file, schema)?.create_column_writers(0)?;
            self.for_each_step(&field, &kind, rows, |array| {
                for (writer, leaf) in writers.iter_mut().zip(compute_leaves(&field, &array)?) {
                    writer.write(&leaf)?;
                }
                Ok(())
            })?;
            for (writer, leaf) in writers.into_iter().zip(leaves.columns()) {
                // Each piece of a map has its keys.
                if !leaves_done.contains(leaf.path()) {
                    leaves_done.push(leaf.path().clone());
                    chunks.push(writer.close()?);
                }
            }
        }
        Ok(chunks)
    }

    fn for_each_step(
        &self,
        field: &Field,
        kind: &Kind,
        rows: usize,
        mut take: impl FnMut(ArrayRef) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut lengths = (0..rows)
            .step_by(STEP_ROWS)
            .map(|start| STEP_ROWS.min(rows - start));
        match self {
            Self::Json(values) | Self::Text(values) if values.bytes.is_empty() => {
                lengths.try_for_each(|length| take(new_null_array(field.data_type(), length)))
            }
            Self::Same(text) => lengths.try_for_each(|length| {
                take(Arc::new(StringArray::from_iter_values(
                    std::iter::repeat_n(text, length),
                )))
            }),
            Self::Integers(all) => all.chunks(STEP_ROWS).try_for_each(|step| match kind {
                Kind::Timestamp => take(Arc::new(
                    TimestampMicrosecondArray::from(step.to_vec())
                        .with_data_type(field.data_type().clone()),
                )),
                _ => take(Arc::new(Int64Array::from(step.to_vec()))),
            }),
            Self::Json(values) | Self::Text(values) => {
                let (mut step, mut bytes) = (Vec::new(), 0);
                for (row, value) in (1..=rows).zip(values.values()) {
                    step.push(value);
                    bytes += value.map_or(0, <[u8]>::len);
                    if step.len() == STEP_ROWS || bytes >= STEP_BYTES || row == rows {
                        let texts = step.iter().map(|it| str::from_utf8((*it)?).ok());
                        take(match self {
                            Self::Text(_) => Arc::new(StringArray::from_iter(texts)),
                            _ => array_of(kind, &step)?,
                        })?;
                        step.clear();
                        bytes = 0;
                    }
                }
                Ok(())
            }
        }
    }
}

/// Types that together have the leaves of `kind`, in order, and each no more than about `leaves`.
fn pieces(kind: &Kind, leaves: usize) -> Vec<Kind> {
    let wrapped = |inner: &Kind, wrap: fn(Box<Kind>) -> Kind| {
        let pieces = pieces(inner, leaves).into_iter();
        pieces.map(|it| wrap(it.into())).collect()
    };
    match kind {
        Kind::List(element) if kind.leaves() > leaves => wrapped(element, Kind::List),
        Kind::Map(value) if kind.leaves() > leaves => wrapped(value, Kind::Map),
        Kind::Struct(fields) if kind.leaves() > leaves => {
            let (mut all, mut room): (Vec<Vec<Column>>, _) = (Vec::new(), 0);
            for field in fields {
                for (at, piece) in pieces(&field.kind, leaves).into_iter().enumerate() {
                    if at > 0 || piece.leaves() > room {
                        all.push(Vec::new());
                        room = leaves;
                    }
                    room = room.saturating_sub(piece.leaves());
                    if let Some(last) = all.last_mut() {
                        last.push(Column::new(&*field.name, piece));
                    }
                }
            }
            all.into_iter().map(Kind::Struct).collect()
        }
        _ => vec![kind.clone()],
    }
}
