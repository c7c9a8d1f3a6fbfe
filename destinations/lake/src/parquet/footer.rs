//! What a file says of itself at its end.

use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

use super::columns::{Column, TIME};
use super::store::Store;
use crate::kind::Kind;

/// A JSON array of the text columns whose values are JSON.
pub(super) const JSON_COLUMNS_KEY: &str = "sdp.json_columns";
/// Which of a source's points, or of a stream's, the file holds.
pub(super) const KEYS_KEY: &str = "sdp.keys";
const USUAL_BYTES: u64 = 64 << 10;
const MAX_BYTES: u64 = 16 << 20;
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

/// Those of a type that we write, each with whether it has any value.
pub(super) fn columns(footer: &ParquetMetaData) -> Vec<(Column, bool)> {
    let listed = value(footer, JSON_COLUMNS_KEY).and_then(|it| serde_json::from_str(it).ok());
    let json_columns: Vec<String> = listed.unwrap_or_default();
    let all = footer
        .file_metadata()
        .schema_descr()
        .columns()
        .iter()
        .enumerate();
    let columns = all.filter_map(|(at, column)| {
        let [name] = column.path().parts() else {
            return None;
        };
        let kind = match (column.physical_type(), column.converted_type()) {
            _ if matches!(
                column.logical_type_ref(),
                Some(LogicalType::Timestamp { .. })
            ) =>
            {
                Kind::Timestamp
            }
            (Type::BOOLEAN, _) => Kind::Boolean,
            (Type::INT64, ConvertedType::UINT_64) => Kind::Unsigned,
            (Type::INT32 | Type::INT64, _) => Kind::Long,
            (Type::FLOAT | Type::DOUBLE, _) => Kind::Double,
            (Type::BYTE_ARRAY, _) if json_columns.contains(name) => Kind::Json,
            (Type::BYTE_ARRAY, _) => Kind::String,
            _ => return None,
        };
        let has_values = footer.row_groups().iter().any(|group| {
            let nulls = group
                .columns()
                .get(at)
                .and_then(|it| it.statistics()?.null_count_opt());
            nulls != Some(group.num_rows().cast_unsigned())
        });
        Some((
            Column {
                name: name.clone(),
                kind,
            },
            has_values,
        ))
    });
    columns.collect()
}

/// Whether its columns have the lake's types, and not ones that were chosen for it alone.
pub(super) fn has_claimed_types(columns: &[(Column, bool)]) -> bool {
    columns
        .iter()
        .any(|(it, _)| it.name == TIME && it.kind == Kind::Timestamp)
}
