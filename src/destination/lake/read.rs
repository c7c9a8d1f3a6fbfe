//! A Parquet file's rows as points again.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;

use super::columns::REST_COLUMN;
use super::encode::JSON_COLUMNS_KEY;

/// Gives `take` each row as a JSON object, without its nulls.
pub fn rows(path: &Path, mut take: impl FnMut(&[u8])) -> anyhow::Result<()> {
    let reader = SerializedFileReader::new(File::open(path)?)?;
    let metadata = reader.metadata().file_metadata().key_value_metadata();
    let listed = (metadata.into_iter().flatten()).find(|entry| entry.key == JSON_COLUMNS_KEY);
    let listed = listed.and_then(|entry| entry.value.as_deref());
    let json_columns: Vec<String> = serde_json::from_str(listed.unwrap_or("[]"))?;
    let mut point = Vec::new();
    for row in reader.get_row_iter(None)? {
        point.clear();
        for (name, field) in row?.get_column_iter() {
            if matches!(field, Field::Null) {
                continue;
            }
            point.push(if point.is_empty() { b'{' } else { b',' });
            if let Field::Str(rest) = field
                && name == REST_COLUMN
                && let [b'{', members @ .., b'}'] = rest.as_bytes()
            {
                point.extend_from_slice(members);
                continue;
            }
            serde_json::to_writer(&mut point, name)?;
            point.push(b':');
            write_value(field, json_columns.contains(name), &mut point)?;
        }
        point.extend_from_slice(if point.is_empty() { b"{}" } else { b"}" });
        take(&point);
    }
    Ok(())
}

/// Other writers' files may hold types that ours never do.
fn write_value(field: &Field, is_json: bool, out: &mut Vec<u8>) -> anyhow::Result<()> {
    use Field::{Bool, Byte, Int, Long, Short, UByte, UInt, ULong, UShort};
    match field {
        Field::Str(json) if is_json => out.extend_from_slice(json.as_bytes()),
        Field::Str(text) => serde_json::to_writer(out, text)?,
        Field::Double(value) => serde_json::to_writer(out, value)?,
        Field::Float(value) => serde_json::to_writer(out, value)?,
        Bool(_) | Byte(_) | Short(_) | Int(_) | Long(_) | UByte(_) | UShort(_) | UInt(_)
        | ULong(_) => write!(out, "{field}")?,
        other => serde_json::to_writer(out, &other.to_string())?,
    }
    Ok(())
}
