//! Whether a file's rows can still be read. Only then may its points be left out of a resend.

use std::ops::Range;
use std::sync::Arc;

use anyhow::ensure;
use bytes::Bytes;
use crc32fast::Hasher;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::serialized_reader::SerializedPageReader;
use sdp_formats::text::printable;

use super::checksum;
use super::footer::{self, Found};
use super::store::Store;

const READ_BYTES: u64 = 1 << 20;
/// A chunk is held whole while its pages are checked, so a larger one is taken on trust.
const MAX_CHUNK_BYTES: u64 = 16 << 20;
const OUR_WRITER: &[u8] = b"parquet-rs";
/// Each part of an encrypted column has at least its nonce.
const NONCE_BYTES: usize = 12;

/// As [`footer::read`], but reads the whole file, and finds it damaged if any of it is. A sound
/// one is durable too.
pub(super) async fn footer_if_sound(store: &Store, path: &str) -> anyhow::Result<Found> {
    let read_tail = || store.read_end(path, checksum::TAIL_BYTES as u64);
    let (Some(tail), Some(size)) = (read_tail().await?, store.size(path).await?) else {
        return Ok(Found::Absent);
    };
    let found = footer::read(store, path).await?;
    let is_damaged = match (&found, place_of_our_checksum(&tail)) {
        (Found::Absent, _) | (Found::Unreadable(_), None) => false,
        (Found::Damaged, _) => true,
        (_, Some(place)) => {
            let hasher = hash_start(store, path, size.saturating_sub(tail.len() as u64)).await?;
            !checksum::matches(hasher, &tail, place)
        }
        (Found::Footer(footer), None) => has_damaged_page(store, path, footer, size).await?,
    };
    if !is_damaged {
        store.make_durable(path.rsplit_once('/').unwrap_or_default().0)?;
        return Ok(found);
    }
    // Parts of two sound files do not fit together either.
    ensure!(
        read_tail().await? == Some(tail),
        "{} in the lake was replaced while it was read, and will be read again",
        printable(path)
    );
    Ok(Found::Damaged)
}

/// Another tool that rewrites a file may keep its metadata, and with that a checksum of other
/// bytes. In our files the checksum is the last entry, and our writer's name follows it. This goes
/// by the bytes, so that it also serves where the footer cannot be decoded.
fn place_of_our_checksum(tail: &[u8]) -> Option<Range<usize>> {
    checksum::place_in(tail).filter(|place| match &tail[place.end..] {
        // In Thrift's compact form: the entry ends, and the next field is binary.
        [0, 0x18, _length, writer @ ..] => writer.starts_with(OUR_WRITER),
        _ => false,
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

/// For a file without a checksum: whether one of its pages cannot be found or decompressed.
async fn has_damaged_page(
    store: &Store,
    path: &str,
    footer: &ParquetMetaData,
    file_bytes: u64,
) -> anyhow::Result<bool> {
    let columns = footer.row_groups().iter().flat_map(|it| it.columns());
    // We write no other codec, and no column that lies in another file, so we judge neither.
    let columns: Vec<_> = columns
        .filter(|it| matches!(it.compression(), Compression::ZSTD(_)) && it.file_path().is_none())
        .collect();
    for column in columns {
        let Some(range) = range_of(column).filter(|range| range.end <= file_bytes) else {
            return Ok(true);
        };
        if range.is_empty() || range.end - range.start > MAX_CHUNK_BYTES {
            continue;
        }
        let pages = store.read_range(path, range).await?;
        match decompress(column, pages.clone()) {
            Ok(()) | Err(ParquetError::NYI(_)) => {}
            Err(_) if is_encrypted(&pages) => {}
            Err(_) => return Ok(true),
        }
    }
    Ok(false)
}

/// A plain footer may describe encrypted columns. Such a column is a row of parts, each of which
/// begins with its length.
fn is_encrypted(mut pages: &[u8]) -> bool {
    while let Some((length, rest)) = pages.split_first_chunk() {
        match rest.split_at_checked(u32::from_le_bytes(*length) as usize) {
            Some((part, rest)) if part.len() >= NONCE_BYTES => pages = rest,
            _ => return false,
        }
    }
    pages.is_empty()
}

fn range_of(column: &ColumnChunkMetaData) -> Option<Range<u64>> {
    // Some writers give the offset 0 for a dictionary that is not there.
    let dictionary = column.dictionary_page_offset().filter(|&at| at != 0);
    let start = dictionary.unwrap_or(column.data_page_offset());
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
        let entries = has_checksum.then_some((checksum::KEY, checksum::BLANK));
        let mut file = file_with(entries.as_slice());
        checksum::fill_in(&mut std::io::Cursor::new(&mut file)).unwrap();
        file
    }

    fn file_with(entries: &[(&str, &str)]) -> Vec<u8> {
        let values = StringArray::from_iter_values((0..50).map(|at| format!("value {}", at % 9)));
        let rows = RecordBatch::try_from_iter([("a", Arc::new(values) as ArrayRef)]).unwrap();
        let zstd =
            WriterProperties::builder().set_compression(Compression::ZSTD(Default::default()));
        let mut writer =
            ArrowWriter::try_new(Vec::new(), rows.schema(), Some(zstd.build())).unwrap();
        writer.write(&rows).unwrap();
        for &(key, value) in entries {
            writer.append_key_value_metadata(KeyValue::new(key.into(), value.to_owned()));
        }
        writer.into_inner().unwrap()
    }

    fn footer_start(file: &[u8]) -> usize {
        let (before, length) = file[..file.len() - 4].split_last_chunk().unwrap();
        before.len() - u32::from_le_bytes(*length) as usize
    }

    fn is_sound(file: &[u8]) -> bool {
        matches!(judge(file), Found::Footer(_))
    }

    fn judge(file: &[u8]) -> Found {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("file"), file).unwrap();
        let place = LakePlace::Folder(folder.path().into());
        let store = Store::open(&place, Duration::ZERO).unwrap();
        let found = footer_if_sound(&store, "file").now_or_never().unwrap();
        found.unwrap()
    }

    #[test]
    fn a_footer_that_is_too_large_is_damage_only_if_the_file_cannot_hold_it() {
        let large = file_with(&[("note", &"x".repeat(17 << 20))]);
        assert!(matches!(judge(&large), Found::Unreadable(_)));
        assert!(matches!(judge(&large[1 << 20..]), Found::Damaged));
    }

    #[test]
    fn a_footer_that_cannot_be_decoded_is_damage_only_if_the_checksum_says_so() {
        let [unproven, proven] = [false, true].map(|has_checksum| {
            let mut file = file(has_checksum);
            let start = footer_start(&file);
            file[start] = 0;
            judge(&file)
        });
        assert!(matches!(unproven, Found::Unreadable(_)));
        assert!(matches!(proven, Found::Damaged));
    }

    #[test]
    fn encryption_is_no_damage() {
        let mut hidden_footer = file(false);
        *hidden_footer.last_mut().unwrap() = b'E';
        assert!(matches!(judge(&hidden_footer), Found::Unreadable(_)));

        let mut hidden_column = file(false);
        let Found::Footer(footer) = judge(&hidden_column) else {
            panic!("the file is sound");
        };
        let range = range_of(footer.row_group(0).column(0)).unwrap();
        let pages = &mut hidden_column[range.start as usize..range.end as usize];
        let (length, part) = pages.split_at_mut(4);
        length.copy_from_slice(&(part.len() as u32).to_le_bytes());
        part.fill(0xff);
        assert!(is_sound(&hidden_column));
    }

    #[test]
    fn a_checksum_that_another_tool_carried_over_is_no_damage() {
        let entries = [(checksum::KEY, "12345678"), ("added", "by the tool")];
        assert!(is_sound(&file_with(&entries)));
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
