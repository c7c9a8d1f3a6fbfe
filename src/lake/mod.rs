//! The Parquet lake: `{topic}/year=YYYY/month=MM/day=DD/{stream}-{dating}-{first}-{last}.parquet`.
//!
//! Invariants:
//! - A file appears whole or not at all.
//! - A file's name says that the lake holds every point of that day and stream numbered from
//!   `first` to `last`. A resend leaves those out, however it cuts its files.
//! - That holds only for the `time-fields` that chose the days, so `dating` is their checksum.

mod columns;
mod day;
mod encode;
mod read;
mod spool;
mod store;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use sdp_storage::Stream;

pub(crate) use self::day::{Day, day_of};
pub(crate) use self::read::rows;
pub(crate) use self::spool::Spool;
pub(crate) use self::store::Store;

/// Writes the points of `spool` that the lake lacks, and returns the file's size.
/// `schema` is the text of a JSON Schema.
pub(crate) async fn write(
    store: &Store,
    (stream, day): (Stream, Day),
    time_fields: &[String],
    spool: &Spool,
    schema: Option<&str>,
) -> anyhow::Result<usize> {
    let dating = crc32fast::hash(time_fields.join("\n").as_bytes());
    let (folder, prefix) = (day.folder(), format!("{stream}-{dating:08x}-"));
    let names = store.list(&folder).await?;
    let held: Vec<_> = (names.iter().filter_map(|name| range_of(name, &prefix)))
        .filter(|range| spool.overlaps(range))
        .collect();
    let is_new = |number: u64| !held.iter().any(|range| range.contains(&number));

    let (mut survey, mut span) = (columns::Survey::new(schema), None);
    spool.for_each(|number, point| {
        if is_new(number) {
            survey.add(point);
            span.get_or_insert((number, number)).1 = number;
        }
        Ok(())
    })?;
    let Some((first, last)) = span else {
        return Ok(0);
    };
    let mut encoder = encode::Encoder::new(survey)?;
    spool.for_each(|number, point| match is_new(number) {
        true => encoder.add(point),
        false => Ok(()),
    })?;
    let file = encoder.finish()?;
    let bytes = file.len();
    let name = format!("{prefix}{first:012}-{last:012}.parquet");
    store
        .put(&folder, &name, &format!(".{stream}.tmp"), file)
        .await?;
    Ok(bytes)
}

fn range_of(name: &str, prefix: &str) -> Option<RangeInclusive<u64>> {
    let range = name.strip_prefix(prefix)?.strip_suffix(".parquet")?;
    let (first, last) = range.split_once('-')?;
    Some(first.parse().ok()?..=last.parse().ok()?)
}
