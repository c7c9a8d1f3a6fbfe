//! Reading the ids of a file's rows.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, RecordBatch};
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;

use super::wanted::Wanted;
use crate::parquet::columns::{CHECKSUM, NUMBER, STREAM};
use crate::parquet::footer;
use crate::parquet::ids::Key;
use crate::parquet::store::Store;

/// For one column of one row group. That of the largest usual group, ten million rows, has less.
const MAX_CHUNK_BYTES: u64 = 64 << 20;

/// A file, but for the rows that its table has deleted.
pub struct Rows<'a> {
    pub path: &'a str,
    pub footer: &'a Arc<ParquetMetaData>,
    /// Their indexes, ascending.
    pub deleted: &'a [u64],
}

/// Why a file's ids cannot be read, though the store works.
pub struct Undecodable(pub String);

pub fn has_ids(footer: &ParquetMetaData) -> bool {
    footer::leaf(footer, NUMBER).is_some()
}

impl Rows<'_> {
    /// Gives `take` each row of one of the streams, but for those in row groups whose statistics
    /// show that they do not matter.
    pub async fn for_each_id(
        &self,
        store: &Store,
        wanted: &mut [&mut Wanted<'_>],
        mut take: impl FnMut(&mut Wanted<'_>, Key) + Send,
    ) -> anyhow::Result<Result<(), Undecodable>> {
        let mut first_row = 0;
        for (group, metadata) in self.footer.row_groups().iter().enumerate() {
            let mut row = first_row;
            first_row += metadata.num_rows().cast_unsigned();
            if !wanted.iter().any(|it| self.may_matter(group, it)) {
                continue;
            }
            let mut decoder = match guarded(|| self.decoder(group)) {
                Ok(decoder) => decoder,
                Err(cause) => return Ok(Err(cause)),
            };
            loop {
                match guarded(|| decoder.try_decode()) {
                    Ok(DecodeResult::Finished) => break,
                    Ok(DecodeResult::Data(batch)) => {
                        if self.deal(&batch, row, wanted, &mut take).is_none() {
                            return Ok(Err(Undecodable(
                                "its id columns have unexpected types".into(),
                            )));
                        }
                        row += batch.num_rows() as u64;
                    }
                    Ok(DecodeResult::NeedsData(ranges)) => {
                        let file_bytes = store.size(self.path).await?;
                        for range in ranges {
                            let is_sound = file_bytes.is_none_or(|it| range.end <= it)
                                && (1..=MAX_CHUNK_BYTES)
                                    .contains(&range.end.saturating_sub(range.start));
                            if !is_sound {
                                return Ok(Err(Undecodable(
                                    "its id columns are too large, or lie outside the file".into(),
                                )));
                            }
                            let bytes = store.read_range(self.path, range.clone()).await?;
                            decoder.push_range(range, bytes)?;
                        }
                    }
                    Err(cause) => return Ok(Err(cause)),
                }
            }
        }
        Ok(Ok(()))
    }

    fn may_matter(&self, group: usize, wanted: &Wanted<'_>) -> bool {
        let leaves = footer::leaf(self.footer, STREAM).zip(footer::leaf(self.footer, NUMBER));
        let Some((stream, number)) = leaves else {
            return false;
        };
        let statistics = |leaf| footer::statistics(self.footer, group, leaf);
        let rows = self.footer.row_group(group).num_rows().cast_unsigned();
        let has_none = statistics(stream).and_then(Statistics::null_count_opt) == Some(rows);
        let streams =
            statistics(stream).and_then(|it| Some(it.min_bytes_opt()?..=it.max_bytes_opt()?));
        let numbers = match statistics(number) {
            Some(Statistics::Int64(it)) => it.min_opt().zip(it.max_opt()),
            _ => None,
        };
        let matters = |(&least, &greatest): (&i64, &i64)| {
            // Until it is known how far the stream goes, its later rows matter too.
            let least = if wanted.fresh_from.is_some() {
                least.max(0)
            } else {
                0
            };
            wanted.overlaps(&(least.cast_unsigned()..=greatest.cast_unsigned()))
        };
        !has_none
            && streams.is_none_or(|it| it.contains(&wanted.text.as_bytes()))
            && numbers.is_none_or(matters)
    }

    fn decoder(&self, group: usize) -> parquet::errors::Result<ParquetPushDecoder> {
        let leaves = [STREAM, NUMBER, CHECKSUM].map(|name| footer::leaf(self.footer, name));
        let schema = self.footer.file_metadata().schema_descr();
        // Another writer's note on its Arrow types would only bring more of them.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        ParquetPushDecoderBuilder::try_new_decoder_with_options(self.footer.clone(), options)?
            .with_projection(ProjectionMask::leaves(schema, leaves.into_iter().flatten()))
            .with_row_groups(vec![group])
            .build()
    }

    fn deal(
        &self,
        batch: &RecordBatch,
        first_row: u64,
        wanted: &mut [&mut Wanted<'_>],
        take: &mut impl FnMut(&mut Wanted<'_>, Key),
    ) -> Option<()> {
        let streams = batch.column_by_name(STREAM)?.as_string_opt::<i32>()?;
        let numbers = batch
            .column_by_name(NUMBER)?
            .as_primitive_opt::<Int64Type>()?;
        let checksums =
            (batch.column_by_name(CHECKSUM)).and_then(|it| it.as_primitive_opt::<Int64Type>());
        for (at, id) in streams.iter().zip(numbers).enumerate() {
            let is_deleted = || self.deleted.binary_search(&(first_row + at as u64)).is_ok();
            let (Some(stream), Some(number @ 0..)) = id else {
                continue;
            };
            let checksum = checksums
                .filter(|it| it.is_valid(at))
                .map(|it| it.value(at));
            let key = Key {
                number: number.cast_unsigned(),
                checksum: checksum.unwrap_or(0) as u32,
            };
            for wanted in wanted.iter_mut().filter(|it| it.text == stream) {
                wanted.meet(key.number);
                if !is_deleted() {
                    take(wanted, key);
                }
            }
        }
        Some(())
    }
}

/// The library panics on some damaged files.
fn guarded<T>(decode: impl FnOnce() -> parquet::errors::Result<T>) -> Result<T, Undecodable> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(decoded) => {
            decoded.map_err(|error| Undecodable(format!("its ids cannot be decoded: {error}")))
        }
        Err(_) => Err(Undecodable("its ids cannot be decoded".into())),
    }
}
