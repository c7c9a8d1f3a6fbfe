//! Files of points that no source read: `{stream}-{dating}-{first}-{last}.parquet`.
//!
//! Such a name says that the lake holds every one of them of that day and stream numbered from
//! `first` to `last`, unless its footer lists them, as a replay may have gaps. So a resend leaves
//! those out, however it cuts its files. That holds only for the rules that chose the days, so `dating` is a checksum of `time-fields` and of those rules.

use std::ops::RangeInclusive;

use sdp_formats::json::{Scalar, members};
use sdp_formats::point_time::Day;
use sdp_storage::Stream;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::flush::Flush;
use super::keys::Keys;
use crate::parquet::encode::Encoder;
use crate::parquet::footer;
use crate::parquet::footer::{Found, KEYS_KEY};
use crate::parquet::spool::{Entry, Spool};
use crate::parquet::store::{Denied, Store};

/// Change it whenever some point gets another day than it did.
const RULES: &str = "\n\n2";

/// Returns how many rows it added.
pub async fn write(
    flush: &mut Flush<'_>,
    (stream, day, folder): (Stream, Day, &str),
    spool: &Spool,
) -> anyhow::Result<u64> {
    let fields = flush.time_fields;
    let prefix = |rules: &str| {
        format!(
            "{stream}-{:08x}-",
            crc32fast::hash((fields.join("\n") + rules).as_bytes())
        )
    };
    let names = flush.store.list(folder).await?;
    let (mut held, mut held_by_first_rules) = (Vec::new(), Vec::new());
    let (present, earlier) = (prefix(RULES), prefix(""));
    for name in &names {
        let overlap = |prefix| range_of(name, prefix).filter(|range| spool.overlaps(range));
        held_by_first_rules.extend(overlap(&earlier));
        if let Some(range) = overlap(&present) {
            held.push((
                range,
                listed_keys(flush.store, &format!("{folder}/{name}")).await?,
            ));
        }
    }
    let (mut encoder, mut added) = (Encoder::new(&mut flush.layout, None, None)?, Vec::new());
    spool.for_each(|entry| {
        let is_held = held.iter().any(|(range, keys)| {
            range.contains(&entry.key)
                && keys
                    .as_ref()
                    .is_none_or(|it| it.index_of(entry.key).is_some())
        });
        let was_held = held_by_first_rules.iter().any(|it| it.contains(&entry.key));
        if is_held || was_held && had_this_day(entry, fields, day) {
            return Ok(());
        }
        added.push(entry.key);
        encoder.add(entry)
    })?;
    let added = Keys::new(added);
    let Some((first, last)) = added.span() else {
        return Ok(0);
    };
    if last - first >= added.len() as u64 {
        encoder.list_keys(added.encode()?);
    }
    let (file, path) = (
        encoder.finish()?,
        format!("{folder}/{present}{first:012}-{last:012}.parquet"),
    );
    flush.store.put(&path, file.contents.clone()).await?;
    Ok(flush.count(file))
}

/// `None` if its name is all there is to go by.
async fn listed_keys(store: &Store, path: &str) -> anyhow::Result<Option<Keys>> {
    match footer::read(store, path).await {
        Ok(Found::Footer(footer)) => Ok(footer::value(&footer, KEYS_KEY).map(Keys::decode)),
        Ok(Found::Absent | Found::NoParquet) => Ok(Some(Keys::default())),
        Err(error) => error.downcast::<Denied>().map(|_| None),
    }
}

fn range_of(name: &str, prefix: &str) -> Option<RangeInclusive<u64>> {
    let range = name.strip_prefix(prefix)?.strip_suffix(".parquet")?;
    let (first, last) = range.split_once('-')?;
    Some(first.parse().ok()?..=last.parse().ok()?)
}

/// Whether the first rules are sure to have given it this day too. They knew no nested field, and
/// took every number for a count since 1970.
fn had_this_day(entry: Entry<'_>, fields: &[String], day: Day) -> bool {
    let named = |field: &String| members(entry.point).find(|it| it.name == field.as_bytes());
    let Some(member) = fields.iter().find_map(named) else {
        return entry.is_undated;
    };
    let of_count = |count: i64| {
        [1, 1_000, 1_000_000, 1_000_000_000]
            .map(|unit| count / unit)
            .into_iter()
            .find(|&it| it < 100_000_000_000)
    };
    let seconds = match Scalar::of(member.value) {
        Scalar::Integer(count) => i64::try_from(count).ok().and_then(of_count),
        Scalar::Double(count) => of_count(count as i64),
        Scalar::Text(text) => match text.parse() {
            Ok(count) => of_count(count),
            Err(_) => OffsetDateTime::parse(&text, &Rfc3339)
                .ok()
                .map(OffsetDateTime::unix_timestamp),
        },
        _ => None,
    };
    seconds.is_some_and(|seconds| seconds >= 0 && Day::of(seconds * 1_000_000) == day)
}
