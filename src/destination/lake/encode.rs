//! The second pass over a file's points, which makes the Parquet.

use std::sync::Arc;

use anyhow::bail;
use arrow_array::builder::{
    BooleanBuilder, Float64Builder, Int64Builder, StringBuilder, UInt64Builder,
};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Field, Schema};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;

use super::columns::{Kind, Names, REST_COLUMN, Survey};
use sdp_formats::json::{Scalar, members};

/// In the file's metadata: a JSON array of the text columns whose values are JSON.
pub(super) const JSON_COLUMNS_KEY: &str = "sdp.json_columns";
const STEP_ROWS: usize = 4096;
const ROW_GROUP_ROWS: usize = 250_000;
const ROW_GROUP_MEMORY_BYTES: usize = 32 << 20;

enum Column {
    Boolean(BooleanBuilder),
    Signed(Int64Builder),
    Unsigned(UInt64Builder),
    Double(Float64Builder),
    Text(StringBuilder),
    Json(StringBuilder),
}

impl Column {
    fn new(kind: Kind) -> Self {
        match kind {
            Kind::Boolean => Self::Boolean(BooleanBuilder::new()),
            Kind::Signed => Self::Signed(Int64Builder::new()),
            Kind::Unsigned => Self::Unsigned(UInt64Builder::new()),
            Kind::Double => Self::Double(Float64Builder::new()),
            Kind::Text => Self::Text(StringBuilder::new()),
            Kind::Json => Self::Json(StringBuilder::new()),
        }
    }

    #[inline]
    fn push(&mut self, json: &[u8]) -> anyhow::Result<()> {
        match (self, Scalar::of(json)) {
            (column, Scalar::Null) => column.push_null(),
            (Self::Boolean(column), Scalar::Boolean(value)) => column.append_value(value),
            (Self::Signed(column), Scalar::Integer(value)) => {
                column.append_value(value.try_into()?)
            }
            (Self::Unsigned(column), Scalar::Integer(value)) => {
                column.append_value(value.try_into()?);
            }
            (Self::Double(column), Scalar::Integer(value)) => column.append_value(value as f64),
            (Self::Double(column), Scalar::Double(value)) => column.append_value(value),
            (Self::Text(column), Scalar::Text(value)) => column.append_value(value),
            (Self::Json(column), _) => column.append_value(str::from_utf8(json)?),
            _ => bail!("a value does not fit the type chosen for its column"),
        }
        Ok(())
    }

    fn push_null(&mut self) {
        match self {
            Self::Boolean(column) => column.append_null(),
            Self::Signed(column) => column.append_null(),
            Self::Unsigned(column) => column.append_null(),
            Self::Double(column) => column.append_null(),
            Self::Text(column) | Self::Json(column) => column.append_null(),
        }
    }

    fn take(&mut self) -> ArrayRef {
        match self {
            Self::Boolean(column) => Arc::new(column.finish()),
            Self::Signed(column) => Arc::new(column.finish()),
            Self::Unsigned(column) => Arc::new(column.finish()),
            Self::Double(column) => Arc::new(column.finish()),
            Self::Text(column) | Self::Json(column) => Arc::new(column.finish()),
        }
    }
}

pub(super) struct Encoder {
    names: Names,
    columns: Vec<Column>,
    rest: Option<Column>,
    schema: Arc<Schema>,
    writer: ArrowWriter<Vec<u8>>,
    step_rows: usize,
    step_bytes: usize,
    row_group_bytes: usize,
}

impl Encoder {
    pub fn new(survey: Survey, memory_bytes: usize) -> anyhow::Result<Self> {
        let mut columns: Vec<Column> = survey.kinds().into_iter().map(Column::new).collect();
        // Rows need at least one column to be counted in.
        let mut rest = (survey.has_rest || columns.is_empty()).then(|| Column::new(Kind::Json));
        let names = survey.names.all.iter().map(String::as_str);
        let (mut fields, mut json_columns) = (Vec::new(), Vec::new());
        for (name, column) in (names.chain([REST_COLUMN])).zip(columns.iter_mut().chain(&mut rest))
        {
            fields.push(Field::new(name, column.take().data_type().clone(), true));
            if matches!(column, Column::Json(_)) {
                json_columns.push(name);
            }
        }
        let json_columns = serde_json::to_string(&json_columns)?;
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_key_value_metadata(Some(vec![KeyValue::new(
                JSON_COLUMNS_KEY.into(),
                json_columns,
            )]))
            .build();
        let schema = Arc::new(Schema::new(fields));
        Ok(Self {
            writer: ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties))?,
            names: survey.names,
            columns,
            rest,
            schema,
            step_rows: 0,
            step_bytes: 0,
            row_group_bytes: memory_bytes.min(ROW_GROUP_MEMORY_BYTES),
        })
    }

    pub fn add(&mut self, point: &[u8]) -> anyhow::Result<()> {
        self.names.next_row();
        let mut rest = Vec::new();
        for (position, member) in members(point).enumerate() {
            let column = self.names.claim(position, member.name);
            match column.and_then(|column| self.columns.get_mut(column)) {
                Some(column) => column.push(member.value)?,
                None => {
                    let opening = if rest.is_empty() { b"{\"" } else { b",\"" };
                    rest.extend([opening, member.name, b"\":", member.value].concat());
                }
            }
        }
        for (at, column) in self.columns.iter_mut().enumerate() {
            if !self.names.is_filled(at) {
                column.push_null();
            }
        }
        match &mut self.rest {
            Some(column) if rest.is_empty() => column.push_null(),
            Some(column) => column.push(&[&rest[..], b"}"].concat())?,
            None => {}
        }
        self.step_rows += 1;
        self.step_bytes += point.len();
        if self.step_rows == STEP_ROWS || self.step_bytes >= self.row_group_bytes / 8 {
            self.write_step()?;
        }
        Ok(())
    }

    fn write_step(&mut self) -> anyhow::Result<()> {
        let arrays = self
            .columns
            .iter_mut()
            .chain(&mut self.rest)
            .map(Column::take);
        let step = RecordBatch::try_new(self.schema.clone(), arrays.collect())?;
        self.writer.write(&step)?;
        (self.step_rows, self.step_bytes) = (0, 0);
        if self.writer.in_progress_rows() >= ROW_GROUP_ROWS
            || self.writer.memory_size() >= self.row_group_bytes
        {
            self.writer.flush()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> anyhow::Result<Vec<u8>> {
        self.write_step()?;
        Ok(self.writer.into_inner()?)
    }
}
