//! Whether a file's rows can still be read. Only then may its points be left out of a resend.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use crc32fast::Hasher;
use parquet::basic::Compression;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::checksum;
use super::footer::{self, Found};
use super::store::Store;

const READ_BYTES: u64 = 1 << 20;
/// Another tool that rewrites a file may keep its metadata, and with that a checksum of other bytes.
const OUR_WRITER: &str = "parquet-rs";

/// As [`footer::read`], but reads the whole file, and finds it damaged if any of it is.
pub(super) async fn footer_if_sound(store: &Store, path: &str) -> anyhow::Result<Found> {
    let footer = match footer::read(store, path).await? {
        Found::Footer(footer) => footer,
        other => return Ok(other),
    };
    let tail = store.read_end(path, checksum::TAIL_BYTES as u64).await?;
    let (Some(tail), Some(size)) = (tail, store.size(path).await?) else {
        return Ok(Found::Absent);
    };
    let writer = footer.file_metadata().created_by();
    let is_ours = writer.is_some_and(|name| name.starts_with(OUR_WRITER));
    let is_sound = match checksum::place_in(&tail).filter(|_| is_ours) {
        Some(place) => {
            let hasher = hash_start(store, path, size.saturating_sub(tail.len() as u64)).await?;
            checksum::matches(hasher, &tail, place)
        }
        None => can_read_pages(store, path, &footer, size).await?,
    };
    Ok(match is_sound {
        true => Found::Footer(footer),
        false => Found::Damaged,
    })
}

async fn hash_start(store: &Store, path: &str, bytes: u64) -> anyhow::Result<Hasher> {
    let mut hasher = Hasher::new();
    for start in (0..bytes).step_by(READ_BYTES as usize) {
        let end = bytes.min(start + READ_BYTES);
        hasher.update(&store.read_range(path, start..end).await?);
    }
    Ok(hasher)
}

/// For a file without a checksum: whether each of its pages can be found and decompressed.
async fn can_read_pages(
    store: &Store,
    path: &str,
    footer: &ParquetMetaData,
    file_bytes: u64,
) -> anyhow::Result<bool> {
    let columns = footer.row_groups().iter().flat_map(|it| it.columns());
    // We have no other codec, and must not take a file for damaged because of that.
    let columns: Vec<_> = columns
        .filter(|it| matches!(it.compression(), Compression::ZSTD(_)))
        .collect();
    for column in columns {
        let Some(range) = range_of(column).filter(|range| range.end <= file_bytes) else {
            return Ok(false);
        };
        if !range.is_empty() && decompress(column, store.read_range(path, range).await?).is_err() {
            return Ok(false);
        }
    }
    Ok(true)
}

fn range_of(column: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let start = (column.dictionary_page_offset()).unwrap_or(column.data_page_offset());
    let end = start.checked_add(column.compressed_size())?;
    Some(start.try_into().ok()?..end.try_into().ok()?)
}

fn decompress(column: &ColumnChunkMetaData, pages: Bytes) -> parquet::errors::Result<()> {
    let from_start = (column.clone().into_builder())
        .set_dictionary_page_offset(None)
        .set_data_page_offset(0)
        .build()?;
    SerializedPageReader::new(Arc::new(pages), &from_start, 0, None)?
        .try_for_each(|page| page.map(drop))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use arrow_array::{ArrayRef, RecordBatch, StringArray};
    use futures::FutureExt;
    use parquet::arrow::ArrowWriter;
    use parquet::file::metadata::KeyValue;
    use parquet::file::properties::WriterProperties;

    use super::*;
    use crate::LakePlace;

    fn file(has_checksum: bool) -> Vec<u8> {
        let values = StringArray::from_iter_values((0..50).map(|at| format!("value {}", at % 9)));
        let rows = RecordBatch::try_from_iter([("a", Arc::new(values) as ArrayRef)]).unwrap();
        let zstd =
            WriterProperties::builder().set_compression(Compression::ZSTD(Default::default()));
        let mut writer =
            ArrowWriter::try_new(Vec::new(), rows.schema(), Some(zstd.build())).unwrap();
        writer.write(&rows).unwrap();
        if has_checksum {
            let blank = KeyValue::new(checksum::KEY.into(), checksum::BLANK.to_owned());
            writer.append_key_value_metadata(blank);
        }
        let mut file = writer.into_inner().unwrap();
        checksum::fill_in(&mut file);
        file
    }

    fn is_sound(file: &[u8]) -> bool {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("file"), file).unwrap();
        let place = LakePlace::Folder(folder.path().into());
        let store = Store::open(&place, "topic", Duration::ZERO).unwrap();
        let found = footer_if_sound(&store, "file").now_or_never().unwrap();
        matches!(found.unwrap(), Found::Footer(_))
    }

    #[test]
    fn the_checksum_shows_a_changed_byte_among_the_rows() {
        let sound = file(true);
        assert!(is_sound(&sound));
        for at in (0..150).step_by(7) {
            let mut damaged = sound.clone();
            damaged[at] ^= 1;
            assert!(!is_sound(&damaged), "byte {at}");
        }
    }

    #[test]
    fn a_file_without_a_checksum_is_sound_unless_a_page_cannot_be_read() {
        let mut file = file(false);
        assert!(is_sound(&file));
        file[10..60].fill(0);
        assert!(!is_sound(&file));
    }
}
