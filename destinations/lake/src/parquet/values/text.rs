//! What a column holds, as JSON again.

use std::io::Write;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_schema::{DataType, TimeUnit};
use sdp_formats::time::{date_text, time_text};

use super::arrays::array_of;
use super::fit::{Fit, fit};
use crate::kind::Kind;

/// Appends a value as a column of this type gives it back, or as it is if that keeps less.
pub fn write_as_stored(kind: &Kind, json: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    let stored = || array_of(kind, &[Some(json)]).ok();
    let is_changed = match kind {
        Kind::String | Kind::Json | Kind::Boolean => false,
        Kind::Long => !json.iter().all(u8::is_ascii_digit),
        _ => true,
    };
    let stored = (is_changed && fit(kind, json) == Fit::Whole).then(stored);
    if (stored.flatten()).is_none_or(|it| write_cell(&it, 0, Some(kind), out).is_none()) {
        out.truncate(start);
        out.extend_from_slice(json);
    }
}

/// `kind` says which of its texts are JSON. Other writers' files may hold values that JSON has no
/// form for: then it returns `None`, and leaves part of the value in `out`.
pub fn write_cell(
    array: &dyn Array,
    row: usize,
    kind: Option<&Kind>,
    out: &mut Vec<u8>,
) -> Option<()> {
    fn value<T: ArrowPrimitiveType>(array: &dyn Array, row: usize) -> T::Native {
        array.as_primitive::<T>().value(row)
    }
    let inner = match kind {
        Some(Kind::List(inner) | Kind::Map(inner)) => Some(&**inner),
        _ => None,
    };
    let text = match array.data_type() {
        _ if is_null(array, row) => "null".into(),
        DataType::Utf8 if kind == Some(&Kind::Json) => array.as_string::<i32>().value(row).into(),
        DataType::Utf8 => {
            return serde_json::to_writer(out, array.as_string::<i32>().value(row)).ok();
        }
        DataType::Boolean => array.as_boolean().value(row).to_string(),
        DataType::Int8 => value::<Int8Type>(array, row).to_string(),
        DataType::Int16 => value::<Int16Type>(array, row).to_string(),
        DataType::Int32 => value::<Int32Type>(array, row).to_string(),
        DataType::Int64 => value::<Int64Type>(array, row).to_string(),
        DataType::UInt8 => value::<UInt8Type>(array, row).to_string(),
        DataType::UInt16 => value::<UInt16Type>(array, row).to_string(),
        DataType::UInt32 => value::<UInt32Type>(array, row).to_string(),
        DataType::UInt64 => value::<UInt64Type>(array, row).to_string(),
        DataType::Float32 => {
            let float = Some(value::<Float32Type>(array, row)).filter(|it| it.is_finite())?;
            serde_json::to_string(&float).ok()?
        }
        DataType::Float64 => match value::<Float64Type>(array, row) {
            // With all its digits, a whole number is the integer that was sent.
            whole if whole.fract() == 0.0 && whole.abs() < 1e20 => format!("{whole:.0}"),
            other => serde_json::Number::from_f64(other)?.to_string(),
        },
        DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().value_as_string(row),
        DataType::Date32 => format!("\"{}\"", date_text(value::<Date32Type>(array, row))?),
        DataType::Timestamp(unit, _) => {
            let (count, digits) = match unit {
                TimeUnit::Second => (value::<TimestampSecondType>(array, row), 0),
                TimeUnit::Millisecond => (value::<TimestampMillisecondType>(array, row), 3),
                TimeUnit::Microsecond => (value::<TimestampMicrosecondType>(array, row), 6),
                TimeUnit::Nanosecond => (value::<TimestampNanosecondType>(array, row), 9),
            };
            format!("\"{}Z\"", time_text(count, digits)?)
        }
        DataType::List(_) => {
            let elements = array.as_list::<i32>().value(row);
            return write_all(*b"[]", 0..elements.len(), out, |at, out| {
                write_cell(&elements, at, inner, out)
            });
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let keys = entries.column(0).as_string_opt::<i32>()?;
            return write_all(*b"{}", 0..entries.len(), out, |at, out| {
                write_name(keys.value(at), out)?;
                write_cell(entries.column(1), at, inner, out)
            });
        }
        DataType::Struct(fields) => {
            let fields = fields.iter().zip(array.as_struct().columns());
            let fields = fields.filter(|(_, values)| !is_null(values, row));
            return write_all(*b"{}", fields, out, |(field, values), out| {
                let own = match kind {
                    Some(Kind::Struct(all)) => all.iter().find(|it| it.name == *field.name()),
                    _ => None,
                };
                write_name(field.name(), out)?;
                write_cell(values, row, own.map(|it| &it.kind), out)
            });
        }
        _ => return None,
    };
    out.write_all(text.as_bytes()).ok()
}

/// An array of the type that has only nulls keeps no list of them.
pub fn is_null(array: &dyn Array, row: usize) -> bool {
    array.is_null(row) || *array.data_type() == DataType::Null
}

fn write_name(name: &str, out: &mut Vec<u8>) -> Option<()> {
    serde_json::to_writer(&mut *out, name).ok()?;
    out.write_all(b":").ok()
}

fn write_all<T>(
    [open, close]: [u8; 2],
    items: impl Iterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>) -> Option<()>,
) -> Option<()> {
    out.push(open);
    for (at, item) in items.enumerate() {
        out.extend((at > 0).then_some(b','));
        write(item, out)?;
    }
    out.write_all(&[close]).ok()
}
