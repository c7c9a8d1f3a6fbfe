//! A Parquet file's rows as points again.

use std::fs::File;
use std::io::Write;

use parquet::basic::ConvertedType;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use sdp_formats::provenance::{Provenance, Read};

use super::columns::{OFFSET, PARTITION, REST, TIME, TOPIC, field_of};
use super::footer;
use crate::kind::Kind;

pub struct Row<'a> {
    /// A JSON object, without its nulls.
    pub point: &'a [u8],
    /// What the generated columns say.
    pub provenance: Provenance<'a>,
    /// A column whose value JSON has no form for, so that `point` only describes it.
    pub inexact: Option<&'a str>,
}

pub fn rows(
    file: File,
    mut take: impl FnMut(Row<'_>) -> std::io::Result<()>,
) -> anyhow::Result<()> {
    let reader = SerializedFileReader::new(file)?;
    let schema = reader.metadata().file_metadata().schema_descr();
    // The library's reader would panic.
    if let Some(column) = schema
        .columns()
        .iter()
        .find(|it| it.converted_type() == ConvertedType::INTERVAL)
    {
        anyhow::bail!(
            "the column {:?} holds intervals; cast it to text",
            column.name()
        );
    }
    let columns = footer::columns(reader.metadata());
    let has_generated = footer::has_claimed_types(&columns);
    let is_json = |name: &str| {
        columns
            .iter()
            .any(|(it, _)| it.kind == Kind::Json && it.name == name)
    };
    let mut point = Vec::new();
    for row in reader.get_row_iter(None)? {
        let (row, mut provenance, mut inexact) = (row?, Provenance::default(), None);
        point.clear();
        for (name, value) in row
            .get_column_iter()
            .filter(|it| !matches!(it.1, Field::Null))
        {
            let separator = if point.is_empty() { b'{' } else { b',' };
            if let Field::Str(rest) = value
                && name == REST
                && let [b'{', members @ .., b'}'] = rest.as_bytes()
            {
                point.push(separator);
                point.extend_from_slice(members);
            } else if let Some(field) = if has_generated {
                field_of(name)
            } else {
                Some(&**name)
            } {
                point.push(separator);
                serde_json::to_writer(&mut point, field)?;
                point.push(b':');
                if !write_value(value, is_json(name), &mut point)? {
                    inexact = Some(&**name);
                }
            } else {
                note(&mut provenance, name, value);
            }
        }
        point.extend_from_slice(if point.is_empty() { b"{}" } else { b"}" });
        take(Row {
            point: &point,
            provenance,
            inexact,
        })?;
    }
    Ok(())
}

fn note<'a>(provenance: &mut Provenance<'a>, column: &str, value: &'a Field) {
    match (column, value, &mut provenance.read) {
        (TIME, Field::TimestampMicros(micros), _) => {
            provenance.sent_ms = (micros / 1000).try_into().ok()
        }
        (TOPIC, Field::Str(topic), read) if topic.len() < 256 => {
            *read = Some(Read {
                topic,
                ..Read::default()
            })
        }
        (PARTITION, Field::Long(partition), Some(read)) => read.partition = *partition as u32,
        (OFFSET, Field::Long(offset), Some(read)) => read.offset = offset.cast_unsigned(),
        _ => {}
    }
}

/// Other writers' files may hold types that ours never do. Returns whether it is exact.
fn write_value(field: &Field, is_json: bool, out: &mut Vec<u8>) -> anyhow::Result<bool> {
    use Field::{Bool, Byte, Int, Long, Short, UByte, UInt, ULong, UShort};
    match field {
        Field::Str(json) if is_json => out.extend_from_slice(json.as_bytes()),
        Field::Str(text) => serde_json::to_writer(out, text)?,
        Field::Double(value) if value.is_finite() => serde_json::to_writer(out, value)?,
        Field::Float(value) if value.is_finite() => serde_json::to_writer(out, value)?,
        Bool(_) | Byte(_) | Short(_) | Int(_) | Long(_) | UByte(_) | UShort(_) | UInt(_)
        | ULong(_) => write!(out, "{field}")?,
        other => return Ok(serde_json::to_writer(out, &other.to_string()).map(|()| false)?),
    }
    Ok(true)
}
