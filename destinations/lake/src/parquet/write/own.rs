//! Files of points that no source read: `{stream}-{dating}-{first}-{last}.parquet`.
//!
//! Such a name says that the lake holds every point of that day and stream numbered from `first` to
//! `last`. So a resend leaves those out, however it cuts its files. That holds only for the rules
//! that chose the days, so `dating` is a checksum of `time-fields` and of those rules.
//!
//! A file that lacks some numbers of its range lists the others in its footer, and then the list
//! counts. If they may yet come, a checksum of the list follows `last`, so that a writer who may not
//! read footers can tell that the name promises nothing.

use std::ops::RangeInclusive;

use sdp_formats::json::{Scalar, members};
use sdp_formats::point_time::Day;
use sdp_storage::Stream;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::damaged;
use super::flush::Flush;
use super::keys::Keys;
use crate::parquet::encode::Encoder;
use crate::parquet::footer;
use crate::parquet::footer::{Found, KEYS_KEY};
use crate::parquet::spool::{Entry, Spool};
use crate::parquet::store::Denied;
use crate::parquet::stretches::Stretch;
use crate::parquet::verify;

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
    let (present, earlier) = (prefix(RULES), prefix(""));
    let (names, mut rows) = (flush.store.list(folder).await?, 0);
    let stretches = flush.sent.of(stream).to_vec();
    for stretch in (stretches.into_iter()).filter(|it| spool.overlaps(&it.numbers())) {
        let (mut held, mut held_by_first_rules) = (Vec::new(), Vec::new());
        for name in &names {
            let overlap = |prefix| {
                span_of(name, prefix)
                    .filter(|it| spool.overlaps(&it.numbers) && it.overlaps(stretch))
            };
            let (files, span) = match (overlap(&present), overlap(&earlier)) {
                (Some(span), _) => (&mut held, span),
                (None, Some(span)) => (&mut held_by_first_rules, span),
                (None, None) => continue,
            };
            let keys = listed_keys(flush, &format!("{folder}/{name}"), &span).await?;
            files.push(HeldPoints { span, keys });
        }
        let is_lacking = |entry: Entry<'_>| {
            let is_held = held.iter().any(|it| it.contains(entry.key));
            let was_held = held_by_first_rules.iter().any(|it| it.contains(entry.key));
            !(is_held || was_held && had_this_day(entry, fields, day))
        };
        let stem = format!("{folder}/{present}");
        rows += write_file(flush, &stem, spool, stretch, is_lacking).await?;
    }
    Ok(rows)
}

/// Writes those of the stretch's points that the lake lacks, if any. Returns how many they were.
async fn write_file(
    flush: &mut Flush<'_>,
    stem: &str,
    spool: &Spool,
    stretch: Stretch,
    is_lacking: impl Fn(Entry<'_>) -> bool,
) -> anyhow::Result<u64> {
    let (mut encoder, mut added) = (
        Encoder::new(&mut flush.layout, None, None)?,
        Vec::with_capacity(spool.rows as usize),
    );
    spool.for_each(|entry| {
        if !stretch.numbers().contains(&entry.key) || !is_lacking(entry) {
            return Ok(());
        }
        added.push(entry.key);
        encoder.add(entry)
    })?;
    let added = Keys::new(added);
    let Some((first, last)) = added.span() else {
        return Ok(0);
    };
    let mut path = format!("{stem}{first:012}-{last:012}");
    if last - first >= added.len() as u64 {
        let list = added.encode()?;
        if stretch.has_gaps {
            path += &format!("-{:08x}", crc32fast::hash(list.as_bytes()));
        }
        encoder.list_keys(list);
    }
    let (file, path) = (encoder.finish()?, path + ".parquet");
    flush.store.put(&path, file.contents.clone()).await?;
    Ok(flush.count(file))
}

/// What a file's name says of its points.
struct Span {
    numbers: RangeInclusive<u64>,
    /// Only its footer says which of them the lake holds.
    has_gaps: bool,
}

impl Span {
    fn overlaps(&self, stretch: Stretch) -> bool {
        let sent = stretch.numbers();
        self.numbers.start() <= sent.end() && sent.start() <= self.numbers.end()
    }
}

/// The points of a file that is in the lake.
struct HeldPoints {
    span: Span,
    /// `None` if it has all that its name spans.
    keys: Option<Keys>,
}

impl HeldPoints {
    fn contains(&self, key: u64) -> bool {
        let is_listed = |keys: &Keys| keys.index_of(key).is_some();
        self.span.numbers.contains(&key) && self.keys.as_ref().is_none_or(is_listed)
    }
}

fn span_of(name: &str, prefix: &str) -> Option<Span> {
    let rest = name.strip_prefix(prefix)?.strip_suffix(".parquet")?;
    let mut parts = rest.split('-');
    Some(Span {
        numbers: parts.next()?.parse().ok()?..=parts.next()?.parse().ok()?,
        has_gaps: parts.next().is_some(),
    })
}

/// `None` if the lake holds all that the file's name spans. A damaged file holds none, and is emptied.
async fn listed_keys(
    flush: &mut Flush<'_>,
    path: &str,
    span: &Span,
) -> anyhow::Result<Option<Keys>> {
    let by_name = span.has_gaps.then(Keys::default);
    match verify::footer_if_sound(flush.store, path).await {
        Ok(Found::Footer(footer)) => {
            let listed = footer::value(&footer, KEYS_KEY).map(Keys::decode);
            Ok(listed.or(by_name))
        }
        Ok(Found::Absent) => Ok(Some(Keys::default())),
        Ok(Found::Damaged) => {
            damaged::replace_with_empty(flush, path).await?;
            Ok(Some(Keys::default()))
        }
        Ok(Found::Unreadable(reason)) => {
            damaged::warn_of_unreadable(path, &reason);
            Ok(Some(Keys::default()))
        }
        Err(error) => error.downcast::<Denied>().map(|_| by_name),
    }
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
