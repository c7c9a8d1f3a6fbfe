//! What a file says of itself at its end.

use parquet::arrow::parquet_to_arrow_schema;
use parquet::file::metadata::{KeyValue, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::statistics::Statistics;

use super::columns::TIME;
use super::store::Store;
use super::values::kind_of;
use crate::kind::{Column, Kind};

/// A JSON array of the text columns whose values are JSON.
const JSON_COLUMNS_KEY: &str = "sdp.json_columns";
/// The nested columns with their types, which say where their text is JSON.
const NESTED_COLUMNS_KEY: &str = "sdp.nested_columns";
const USUAL_BYTES: u64 = 64 << 10;
pub(super) const MAX_BYTES: u64 = 16 << 20;
/// A file begins with `PAR1`, and ends with its footer's length and `PAR1` again.
const HEADER_BYTES: u64 = 4;
const TRAILER_BYTES: usize = 8;

pub(super) enum Found {
    Absent,
    /// It is proven to be no Parquet file, or no longer. Nothing less lets a file be emptied.
    Damaged,
    /// We cannot read its footer, for this reason, but other readers may.
    Unreadable(String),
    Footer(Box<ParquetMetaData>),
}

pub(super) async fn read(store: &Store, path: &str) -> anyhow::Result<Found> {
    let Some(mut end) = store.read_end(path, USUAL_BYTES).await? else {
        return Ok(Found::Absent);
    };
    let bytes = match end.last_chunk() {
        Some(&[a, b, c, d, b'P', b'A', b'R', b'1']) => {
            u64::from(u32::from_le_bytes([a, b, c, d])) + TRAILER_BYTES as u64
        }
        Some([.., b'P', b'A', b'R', b'E']) => {
            return Ok(Found::Unreadable("its footer is encrypted".to_owned()));
        }
        _ => return Ok(Found::Damaged),
    };
    if bytes > MAX_BYTES {
        return Ok(match store.size(path).await? {
            None => Found::Absent,
            Some(file_bytes) if file_bytes < HEADER_BYTES + bytes => Found::Damaged,
            Some(_) => Found::Unreadable(format!("its footer is over {} MiB", MAX_BYTES >> 20)),
        });
    }
    if bytes > USUAL_BYTES {
        let Some(longer) = store.read_end(path, bytes).await? else {
            return Ok(Found::Absent);
        };
        end = longer;
    }
    let Some(start) = end.len().checked_sub(bytes as usize) else {
        return Ok(Found::Damaged);
    };
    // The decoder's errors do not tell damage from a type, an encoding or a codec that it lacks.
    let decoded = ParquetMetaDataReader::decode_metadata(&end[start..end.len() - TRAILER_BYTES]);
    Ok(match decoded {
        Ok(footer) => Found::Footer(footer.into()),
        Err(error) => Found::Unreadable(format!("its footer cannot be decoded: {error}")),
    })
}

pub(super) fn value<'a>(footer: &'a ParquetMetaData, key: &str) -> Option<&'a str> {
    let entries = footer.file_metadata().key_value_metadata()?;
    entries
        .iter()
        .find(|entry| entry.key == key)?
        .value
        .as_deref()
}

/// What a footer must say of its columns, beyond their types in Parquet.
pub(super) fn notes_on(columns: &[Column]) -> serde_json::Result<Vec<KeyValue>> {
    let json = columns.iter().filter(|it| it.kind == Kind::Json);
    let json = serde_json::to_string(&Vec::from_iter(json.map(|it| &it.name)))?;
    let mut notes = vec![KeyValue::new(JSON_COLUMNS_KEY.into(), json)];
    let nested = Vec::from_iter(columns.iter().filter(|it| it.kind.is_nested()));
    if !nested.is_empty() {
        let nested = serde_json::to_string(&nested)?;
        notes.push(KeyValue::new(NESTED_COLUMNS_KEY.into(), nested));
    }
    Ok(notes)
}

/// Those of a type that we write.
pub(super) fn columns(footer: &ParquetMetaData) -> Vec<Column> {
    let note = |key| value(footer, key).unwrap_or_default();
    let json: Vec<String> = serde_json::from_str(note(JSON_COLUMNS_KEY)).unwrap_or_default();
    let nested: Vec<Column> = serde_json::from_str(note(NESTED_COLUMNS_KEY)).unwrap_or_default();
    let schema = parquet_to_arrow_schema(footer.file_metadata().schema_descr(), None);
    let fields = schema.iter().flat_map(|it| it.fields());
    let columns = fields.filter_map(|field| {
        let noted = nested.iter().find(|it| it.name == *field.name());
        let kind = match (kind_of(field.data_type())?, noted) {
            (Kind::String, _) if json.contains(field.name()) => Kind::Json,
            // Another tool may have changed the column, and kept the note.
            (kind, Some(noted)) if kind == noted.kind.with_json_as_text() => noted.kind.clone(),
            (kind, _) => kind,
        };
        Some(Column::new(field.name(), kind))
    });
    columns.collect()
}

/// The index among Parquet's columns of a top-level one that is not nested.
pub(super) fn leaf(footer: &ParquetMetaData, name: &str) -> Option<usize> {
    let leaves = footer.file_metadata().schema_descr().columns();
    leaves.iter().position(|it| it.path().parts() == [name])
}

pub(super) fn statistics(
    footer: &ParquetMetaData,
    group: usize,
    leaf: usize,
) -> Option<&Statistics> {
    footer
        .row_groups()
        .get(group)?
        .columns()
        .get(leaf)?
        .statistics()
}

/// `None` if the footer does not say.
pub(super) fn nulls(footer: &ParquetMetaData, leaf: usize) -> Option<u64> {
    let nulls = |group| statistics(footer, group, leaf)?.null_count_opt();
    (0..footer.num_row_groups()).try_fold(0_u64, |sum, group| sum.checked_add(nulls(group)?))
}

pub(super) fn rows(footer: &ParquetMetaData) -> u64 {
    footer.file_metadata().num_rows().cast_unsigned()
}

/// Whether its columns have the lake's types, and not ones that were chosen for it alone.
pub(super) fn has_claimed_types(columns: &[Column]) -> bool {
    (columns.iter()).any(|it| it.name == TIME && it.kind == Kind::Timestamp)
}
