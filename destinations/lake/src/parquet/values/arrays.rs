//! Our types as Arrow's, and JSON values as arrays of them.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::bail;
use arrow_array::builder::StringBuilder;
use arrow_array::{
    ArrayRef, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array, ListArray,
    MapArray, StringArray, StructArray, TimestampMicrosecondArray, UInt64Array,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Fields, TimeUnit};
use sdp_formats::json::{elements, members, unescape};

use super::scalars;
use crate::kind::{Column, Kind};

const UTC: &str = "UTC";

pub fn field_of(name: &str, kind: &Kind) -> Field {
    let data_type = match kind {
        Kind::String | Kind::Json => DataType::Utf8,
        Kind::Long => DataType::Int64,
        Kind::Double => DataType::Float64,
        Kind::Boolean => DataType::Boolean,
        Kind::Unsigned => DataType::UInt64,
        Kind::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
        Kind::Date => DataType::Date32,
        Kind::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
        Kind::Struct(fields) => DataType::Struct(fields_of(fields)),
        Kind::List(element) => DataType::List(element_field(element)),
        Kind::Map(value) => DataType::Map(entries_field(value), false),
        Kind::Foreign => DataType::Null,
    };
    Field::new(name, data_type, true)
}

fn fields_of(fields: &[Column]) -> Fields {
    Fields::from_iter(fields.iter().map(|it| field_of(&it.name, &it.kind)))
}

/// The inner names are those that Parquet's specification gives.
fn element_field(element: &Kind) -> Arc<Field> {
    field_of("element", element).into()
}

fn entry_fields(value: &Kind) -> Fields {
    let key = field_of("key", &Kind::String).with_nullable(false);
    [key, field_of("value", value)].into_iter().collect()
}

fn entries_field(value: &Kind) -> Arc<Field> {
    Field::new_struct("key_value", entry_fields(value), false).into()
}

/// The nearest of our types to a file's, if there is one. Text may really be JSON.
pub fn kind_of(data_type: &DataType) -> Option<Kind> {
    Some(match data_type {
        DataType::Utf8 | DataType::Binary => Kind::String,
        DataType::Boolean => Kind::Boolean,
        DataType::UInt64 => Kind::Unsigned,
        integer if integer.is_integer() => Kind::Long,
        DataType::Float32 | DataType::Float64 => Kind::Double,
        DataType::Timestamp(..) => Kind::Timestamp,
        DataType::Date32 => Kind::Date,
        DataType::Decimal128(precision, scale) => {
            Kind::decimal((*precision).into(), (*scale).try_into().ok()?)?
        }
        DataType::Struct(fields) => {
            let field = |it: &Arc<Field>| Some(Column::new(it.name(), kind_of(it.data_type())?));
            Kind::Struct(fields.iter().map(field).collect::<Option<_>>()?)
        }
        DataType::List(element) => Kind::List(kind_of(element.data_type())?.into()),
        DataType::Map(entries, _) => match kind_of(entries.data_type())? {
            Kind::Struct(entry) if entry.first()?.kind == Kind::String => {
                Kind::Map(entry.get(1)?.kind.clone().into())
            }
            _ => return None,
        },
        _ => return None,
    })
}

/// A value, or a part of one, that does not fit is null.
pub fn array_of(kind: &Kind, values: &[Option<&[u8]>]) -> anyhow::Result<ArrayRef> {
    fn each<'a, T>(
        values: &'a [Option<&[u8]>],
        convert: impl Fn(&'a [u8]) -> Option<T>,
    ) -> impl Iterator<Item = Option<T>> {
        values.iter().map(move |value| convert((*value)?))
    }
    let opened_by = |sign: u8| {
        let is_valid = |value: &Option<&[u8]>| value.is_some_and(|it| it.first() == Some(&sign));
        Some(NullBuffer::from_iter(values.iter().map(is_valid)))
    };
    let inner = || values.iter().map(|value| value.unwrap_or_default());
    Ok(match kind {
        Kind::String => {
            let bytes = inner().map(<[u8]>::len).sum();
            let mut texts = StringBuilder::with_capacity(values.len(), bytes);
            texts.extend(each(values, |json| match json {
                [b'"', text @ .., b'"'] => unescape(text),
                _ => None,
            }));
            Arc::new(texts.finish())
        }
        Kind::Json => Arc::new(StringArray::from_iter(each(values, |json| {
            str::from_utf8(json).ok().filter(|&it| it != "null")
        }))),
        Kind::Boolean => Arc::new(BooleanArray::from_iter(each(values, |json| {
            str::from_utf8(json).ok()?.parse::<bool>().ok()
        }))),
        Kind::Long => Arc::new(Int64Array::from_iter(each(values, scalars::integer::<i64>))),
        Kind::Unsigned => Arc::new(UInt64Array::from_iter(each(
            values,
            scalars::integer::<u64>,
        ))),
        Kind::Double => Arc::new(Float64Array::from_iter(each(values, scalars::double))),
        Kind::Date => Arc::new(Date32Array::from_iter(each(values, scalars::date))),
        Kind::Timestamp => Arc::new(
            TimestampMicrosecondArray::from_iter(each(values, scalars::timestamp))
                .with_timezone(UTC),
        ),
        &Kind::Decimal { precision, scale } => Arc::new(
            Decimal128Array::from_iter(each(values, |it| scalars::decimal(it, precision, scale)))
                .with_precision_and_scale(precision, scale as i8)?,
        ),
        Kind::Struct(fields) => {
            let array = |field: &Column| {
                let own = Vec::from_iter(each(values, |json| member(json, &field.name)));
                array_of(&field.kind, &own)
            };
            let arrays = fields.iter().map(array).collect::<anyhow::Result<_>>()?;
            Arc::new(StructArray::try_new(
                fields_of(fields),
                arrays,
                opened_by(b'{'),
            )?)
        }
        Kind::List(element) => {
            let mut all = Vec::new();
            let offsets = OffsetBuffer::from_lengths(inner().map(|json| {
                let before = all.len();
                all.extend(elements(json).map(Some));
                all.len() - before
            }));
            let (field, all) = (element_field(element), array_of(element, &all)?);
            Arc::new(ListArray::try_new(field, offsets, all, opened_by(b'['))?)
        }
        Kind::Map(value) => {
            let (mut keys, mut all) = (StringBuilder::new(), Vec::new());
            let offsets = OffsetBuffer::from_lengths(inner().map(|json| {
                // Readers fail on a map that repeats a key.
                let mut known = HashSet::new();
                for member in members(json) {
                    if let Some(key) = unescape(member.name).filter(|it| known.insert(it.clone())) {
                        keys.append_value(key);
                        all.push(Some(member.value));
                    }
                }
                known.len()
            }));
            let arrays = vec![Arc::new(keys.finish()) as ArrayRef, array_of(value, &all)?];
            let entries = StructArray::try_new(entry_fields(value), arrays, None)?;
            let (field, nulls) = (entries_field(value), opened_by(b'{'));
            Arc::new(MapArray::try_new(field, offsets, entries, nulls, false)?)
        }
        Kind::Foreign => bail!("a column of another writer's type cannot be written"),
    })
}

/// The first value of that name which is not null.
fn member<'a>(object: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let has_name = |written: &[u8]| match written.contains(&b'\\') {
        true => unescape(written).is_some_and(|it| it == name),
        false => written == name.as_bytes(),
    };
    let found = members(object).find(|it| has_name(it.name) && it.value != b"null");
    found.map(|it| it.value)
}
