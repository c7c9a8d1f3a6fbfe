//! The second pass over a file's points, which makes the Parquet.

use std::sync::Arc;

use anyhow::bail;
use arrow_array::builder::{
    BooleanBuilder, Float64Builder, Int64Builder, StringBuilder, TimestampMicrosecondBuilder,
    UInt64Builder,
};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Field, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use sdp_engine::connection::Written;
use sdp_formats::json::{Scalar, members};
use sdp_formats::text::printable;

use super::checksum;
use super::columns::{self, Class, Columns, Fields};
use super::footer::{JSON_COLUMNS_KEY, KEYS_KEY};
use super::spool::Entry;
use crate::kind::Kind;

const STEP_ROWS: usize = 4096;
const ROW_GROUP_ROWS: usize = 250_000;
const ROW_GROUP_MEMORY_BYTES: usize = 32 << 20;

enum Values {
    Boolean(BooleanBuilder),
    Long(Int64Builder),
    Unsigned(UInt64Builder),
    Double(Float64Builder),
    String(StringBuilder),
    Json(StringBuilder),
    Timestamp(TimestampMicrosecondBuilder),
}

/// One column of a step. The nulls between its values are added when the next comes.
struct Builder {
    values: Values,
    rows: usize,
}

impl Builder {
    fn new(kind: Kind) -> Self {
        let values = match kind {
            Kind::Boolean => Values::Boolean(BooleanBuilder::new()),
            Kind::Long => Values::Long(Int64Builder::new()),
            Kind::Unsigned => Values::Unsigned(UInt64Builder::new()),
            Kind::Double => Values::Double(Float64Builder::new()),
            Kind::String => Values::String(StringBuilder::new()),
            Kind::Json => Values::Json(StringBuilder::new()),
            Kind::Timestamp => {
                Values::Timestamp(TimestampMicrosecondBuilder::new().with_timezone("UTC"))
            }
        };
        Self { values, rows: 0 }
    }

    /// `json` is `value` as it was written.
    #[inline]
    fn put(&mut self, row: usize, value: Scalar<'_>, json: &[u8]) -> anyhow::Result<()> {
        if self.rows < row {
            self.pad(row);
        }
        self.rows += 1;
        match (&mut self.values, value) {
            (Values::Boolean(it), Scalar::Boolean(value)) => it.append_value(value),
            (Values::Long(it), Scalar::Integer(value)) => it.append_value(value.try_into()?),
            (Values::Timestamp(it), Scalar::Integer(value)) => it.append_value(value.try_into()?),
            (Values::Unsigned(it), Scalar::Integer(value)) => it.append_value(value.try_into()?),
            (Values::Double(it), Scalar::Integer(value)) => it.append_value(value as f64),
            (Values::Double(it), Scalar::Double(value)) => it.append_value(value),
            (Values::String(it), Scalar::Text(value)) => it.append_value(value),
            (Values::Json(it), _) => it.append_value(str::from_utf8(json)?),
            _ => bail!("a value does not fit the type claimed for its column"),
        }
        Ok(())
    }

    fn pad(&mut self, rows: usize) {
        let nulls = rows - std::mem::replace(&mut self.rows, rows);
        match &mut self.values {
            Values::Boolean(it) => it.append_nulls(nulls),
            Values::Long(it) => it.append_nulls(nulls),
            Values::Unsigned(it) => it.append_nulls(nulls),
            Values::Double(it) => it.append_nulls(nulls),
            Values::String(it) | Values::Json(it) => it.append_nulls(nulls),
            Values::Timestamp(it) => it.append_nulls(nulls),
        }
    }

    fn take(&mut self, rows: usize) -> ArrayRef {
        self.pad(rows);
        self.rows = 0;
        match &mut self.values {
            Values::Boolean(it) => Arc::new(it.finish()),
            Values::Long(it) => Arc::new(it.finish()),
            Values::Unsigned(it) => Arc::new(it.finish()),
            Values::Double(it) => Arc::new(it.finish()),
            Values::String(it) | Values::Json(it) => Arc::new(it.finish()),
            Values::Timestamp(it) => Arc::new(it.finish()),
        }
    }
}

/// Where each value goes. Every file of a flush has all the lake's columns.
pub(super) struct Layout {
    columns: Columns,
    fields: Fields,
    /// For each field and class: a column, and whether it is a sibling.
    places: Vec<[Option<(usize, bool)>; Class::ALL.len()]>,
    /// Those of [`columns::GENERATED`].
    generated: [Option<usize>; 5],
    row_group_bytes: usize,
}

impl Layout {
    /// `memory_bytes` bounds a row group.
    pub fn new(columns: Columns, memory_bytes: usize) -> Self {
        let mut fields = Fields::default();
        for field in columns
            .all
            .iter()
            .filter_map(|it| columns::field_of(&it.name))
        {
            fields.add(field);
        }
        let places = fields
            .names
            .iter()
            .map(|field| Class::ALL.map(|class| columns.place_of(field, class)));
        Self {
            places: places.collect(),
            generated: columns::GENERATED.map(|(name, _)| Some(columns.find(name)?.0)),
            row_group_bytes: memory_bytes.min(ROW_GROUP_MEMORY_BYTES),
            fields,
            columns,
        }
    }
}

/// A file, and what is to be counted once it is in the lake.
pub(super) struct Encoded {
    pub contents: Bytes,
    pub rows: u64,
    pub written: Written,
}

pub(super) struct Encoder<'a> {
    layout: &'a mut Layout,
    /// The topic and partition that all its rows are from.
    source: Option<(&'a str, u32)>,
    builders: Vec<Builder>,
    schema: Arc<Schema>,
    writer: ArrowWriter<Vec<u8>>,
    step_rows: usize,
    step_bytes: usize,
    rows: u64,
    written: Written,
    /// Its field and its column.
    last_misfit: Option<(usize, usize)>,
}

impl<'a> Encoder<'a> {
    /// `keys` says which of a source's points the file holds.
    pub fn new(
        layout: &'a mut Layout,
        source: Option<(&'a str, u32)>,
        keys: Option<String>,
    ) -> anyhow::Result<Self> {
        let columns = &layout.columns.all;
        let mut builders: Vec<_> = columns.iter().map(|it| Builder::new(it.kind)).collect();
        let fields = (columns.iter().zip(&mut builders)).map(|(column, builder)| {
            Field::new(&column.name, builder.take(0).data_type().clone(), true)
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let json_columns = columns
            .iter()
            .filter(|it| it.kind == Kind::Json)
            .map(|it| &it.name);
        let json_columns = serde_json::to_string(&json_columns.collect::<Vec<_>>())?;
        let mut metadata = vec![KeyValue::new(JSON_COLUMNS_KEY.into(), json_columns)];
        metadata.extend(keys.map(|keys| KeyValue::new(KEYS_KEY.into(), keys)));
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_column_dictionary_enabled(columns::OFFSET.into(), false)
            .set_column_encoding(columns::OFFSET.into(), Encoding::DELTA_BINARY_PACKED)
            .set_key_value_metadata(Some(metadata))
            .build();
        Ok(Self {
            writer: ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties))?,
            layout,
            source,
            builders,
            schema,
            step_rows: 0,
            step_bytes: 0,
            rows: 0,
            written: Written::default(),
            last_misfit: None,
        })
    }

    /// For keys that are known only once its rows are.
    pub fn list_keys(&mut self, keys: String) {
        (self.writer).append_key_value_metadata(KeyValue::new(KEYS_KEY.into(), keys));
    }

    pub fn add(&mut self, entry: Entry<'_>) -> anyhow::Result<()> {
        let Layout { fields, places, .. } = &mut *self.layout;
        fields.next_row();
        let mut rest = Vec::new();
        for (position, member) in members(entry.point).enumerate() {
            let value = Scalar::of(member.value);
            let Some(class) = Class::of(&value) else {
                continue;
            };
            let field = fields.find(position, member.name, false);
            let Some((column, is_sibling)) = field.and_then(|field| places[field][class as usize])
            else {
                self.written.misfit_values += 1;
                self.written.last_misfit.get_or_insert_with(|| {
                    let name = printable(&String::from_utf8_lossy(member.name));
                    format!("{name} can have no column, and is in {}; if that is for their number, name it in `columns`", columns::REST)
                });
                let opening = if rest.is_empty() { b"{\"" } else { b",\"" };
                rest.extend([opening, member.name, b"\":", member.value].concat());
                continue;
            };
            self.builders[column].put(self.step_rows, value, member.value)?;
            if is_sibling {
                self.written.misfit_values += 1;
                self.last_misfit = field.map(|field| (field, column));
            }
        }
        let [in_rest, time, topic, partition, offset] = self.layout.generated;
        if !rest.is_empty() {
            rest.push(b'}');
            self.put(in_rest, Scalar::Other, &rest)?;
        }
        self.put(time, Scalar::Integer(entry.micros.into()), b"")?;
        if let Some((name, number)) = self.source {
            self.put(topic, Scalar::Text(name.into()), b"")?;
            self.put(partition, Scalar::Integer(number.into()), b"")?;
            self.put(offset, Scalar::Integer(entry.offset.into()), b"")?;
        }
        self.written.undated_points += u64::from(entry.is_undated);
        self.rows += 1;
        self.step_rows += 1;
        self.step_bytes += entry.point.len() + 8 * self.builders.len();
        if self.step_rows == STEP_ROWS || self.step_bytes >= self.layout.row_group_bytes / 8 {
            self.write_step()?;
        }
        Ok(())
    }

    #[inline]
    fn put(
        &mut self,
        generated: Option<usize>,
        value: Scalar<'_>,
        json: &[u8],
    ) -> anyhow::Result<()> {
        match generated {
            Some(column) => self.builders[column].put(self.step_rows, value, json),
            None => bail!("a generated column was not claimed"),
        }
    }

    fn write_step(&mut self) -> anyhow::Result<()> {
        let arrays = self.builders.iter_mut().map(|it| it.take(self.step_rows));
        let step = RecordBatch::try_new(self.schema.clone(), arrays.collect())?;
        self.writer.write(&step)?;
        (self.step_rows, self.step_bytes) = (0, 0);
        if self.writer.in_progress_rows() >= ROW_GROUP_ROWS
            || self.writer.memory_size() >= self.layout.row_group_bytes
        {
            self.writer.flush()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> anyhow::Result<Encoded> {
        self.write_step()?;
        let blank = KeyValue::new(checksum::KEY.into(), checksum::BLANK.to_owned());
        self.writer.append_key_value_metadata(blank);
        let (mut contents, layout) = (self.writer.into_inner()?, self.layout);
        checksum::fill_in(&mut contents);
        let last_misfit = self.last_misfit.map(|(field, column)| {
            let (field, column) = (
                &layout.fields.names[field],
                &layout.columns.all[column].name,
            );
            format!("a value of {field} does not fit its column's type, and is in {column}")
        });
        Ok(Encoded {
            written: Written {
                files: 1,
                bytes: contents.len() as u64,
                last_misfit: last_misfit.or(self.written.last_misfit),
                ..self.written
            },
            contents: contents.into(),
            rows: self.rows,
        })
    }
}
