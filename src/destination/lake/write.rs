//! One file, of the points that the lake lacks.

use std::ops::RangeInclusive;

use sdp_storage::Stream;

use super::day::Day;
use super::spool::Spool;
use super::store::Store;
use super::{columns, encode};

/// Writes the points of `spool` that the lake lacks, and returns the file's size.
/// `schema` is the text of a JSON Schema, and `memory_bytes` bounds a row group.
pub(crate) async fn write(
    store: &Store,
    (stream, day): (Stream, Day),
    time_fields: &[String],
    spool: &Spool,
    (schema, memory_bytes): (Option<&str>, usize),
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
    let mut encoder = encode::Encoder::new(survey, memory_bytes)?;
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
