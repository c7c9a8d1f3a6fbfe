//! What a file holds if its rows cannot say: version 0.1 wrote it, or we may not read it.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use parquet::file::metadata::ParquetMetaData;
use sdp_formats::hash::fnv1a_64;
use sdp_formats::json::{Scalar, members};
use sdp_formats::point_time::{self, Day};
use serde::Deserialize;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::listed_keys;
use super::wanted::Wanted;
use crate::parquet::claims::Claims;
use crate::parquet::flush::Flush;
use crate::parquet::footer::{self, Found};
use crate::parquet::gather::Entry;
use crate::parquet::ids::{PLACES, StreamId};
use crate::parquet::names::{Name, Rules};
use crate::parquet::store::Listed;
use crate::parquet::verify;

/// Version 0.1 kept a ledger for each block of this many offsets or numbers, as a power of two.
const BLOCK_BITS: u32 = 20;
const MAX_LEDGERS_REMEMBERED: usize = 1000;

fn listed_in(footer: &ParquetMetaData) -> Option<impl Iterator<Item = u64> + use<>> {
    footer::value(footer, listed_keys::FOOTER_KEY).map(listed_keys::decode)
}

/// For a sound file of the wanted stream. Version 0.1 listed a file's points if it lacked some of
/// its name's range. Before that, it had all of the range that were of its day.
pub fn hold_listed(
    flush: &Flush<'_>,
    file: &Listed,
    footer: &ParquetMetaData,
    wanted: &mut Wanted<'_>,
) -> anyhow::Result<()> {
    let name = Name::of(&file.path);
    let Some(numbers) = wanted.numbers_in(&name) else {
        return Ok(());
    };
    if let Some(listed) = listed_in(footer) {
        listed.for_each(|number| wanted.hold_all(&(number..=number)));
    } else if footer::rows(footer).checked_sub(1) == numbers.end().checked_sub(*numbers.start()) {
        wanted.hold_all(numbers);
    } else if footer::rows(footer) > 0 {
        hold_promised(flush, file, wanted)?;
    }
    Ok(())
}

/// Leaves out the points that a file's name promises, if they are sure to have had its day.
pub fn hold_promised(
    flush: &Flush<'_>,
    file: &Listed,
    wanted: &mut Wanted<'_>,
) -> anyhow::Result<()> {
    let Name::Own {
        numbers,
        dating,
        is_promise: true,
        ..
    } = Name::of(&file.path)
    else {
        return Ok(());
    };
    let (fields, file_bytes, rows) = (flush.time_fields, file.bytes, wanted.rows);
    let all = [Rules::First, Rules::Second, Rules::Present { file_bytes }];
    let Some(rules) = all.into_iter().find(|it| it.dating(fields) == dating) else {
        return Ok(());
    };
    let inner = flush.store.inner(&file.path);
    for (part, spool) in rows
        .spools
        .iter()
        .filter(|it| inner.starts_with(&it.0.folder()))
    {
        spool.for_all(&flush.gathered.overflow, |entry| {
            let had_this_day = || match rules {
                Rules::First => had_day_by_first_rules(entry, fields, part.day),
                // They differ from today's only where a field is now passed over.
                Rules::Second => {
                    point_time::of_point(entry.point, &fields[..fields.len().min(1)]).is_some()
                }
                Rules::Present { .. } => true,
            };
            if numbers.contains(&{ rows.keys[entry.ordinal].number }) && had_this_day() {
                wanted.is_left_out[entry.ordinal] = true;
            }
        })?;
    }
    Ok(())
}

fn had_day_by_first_rules(entry: Entry<'_>, fields: &[String], day: Day) -> bool {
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

/// A claim in one of version 0.1's ledgers. A key's upper half is an offset or a number within the
/// ledger's block, and its lower half is a place in the record.
#[derive(Deserialize)]
struct Claim {
    /// Below the topic's folder.
    file: String,
    first: u64,
    last: u64,
    /// The greatest key of this claim and all before it.
    reach: u64,
}

/// The ledgers in which version 0.1 noted the files of sources' points. They no longer change.
#[derive(Default)]
pub struct SourceLedgers {
    /// By their names: the row number from which they have nothing.
    ends: HashMap<String, u64>,
}

impl SourceLedgers {
    /// Leaves out the rows that their files hold. Returns the paths of the damaged ones.
    pub async fn hold(
        &mut self,
        flush: &Flush<'_>,
        wanted: &mut Wanted<'_>,
    ) -> anyhow::Result<Vec<String>> {
        let (mut damaged, store) = (Vec::new(), flush.store);
        for (name, block) in ledgers_of(flush, wanted) {
            if (self.ends.get(&name)).is_some_and(|end| end <= wanted.numbers().start()) {
                continue;
            }
            let (claims, id, mut end) = (Claims::new(store, &name), wanted.id, 0);
            let numbers_of = |first, last| number_of(id, block, first)..=number_of(id, block, last);
            for number in claims.numbers().await?.into_iter().rev() {
                let Some(claim) = claims.read::<Claim>(number).await? else {
                    continue;
                };
                let reach: RangeInclusive<u64> = numbers_of(0, claim.reach);
                end = end.max(reach.end().saturating_add(1));
                if reach.end() < wanted.numbers().start() {
                    break;
                }
                if !wanted.overlaps(&numbers_of(claim.first, claim.last)) {
                    continue;
                }
                let Some(path) = store.path_within(&claim.file) else {
                    continue;
                };
                match verify::footer_if_sound(store, &path).await? {
                    Found::Footer(footer) => (listed_in(&footer).into_iter().flatten())
                        .for_each(|key| wanted.hold_all(&numbers_of(key, key))),
                    Found::Damaged => damaged.push(path),
                    Found::Unreadable(cause) => {
                        crate::parquet::damaged::warn_of_unreadable(&path, &cause)
                    }
                    Found::Absent => {}
                }
            }
            if self.ends.len() >= MAX_LEDGERS_REMEMBERED {
                self.ends.clear();
            }
            self.ends.insert(name, end);
        }
        Ok(damaged)
    }
}

/// The names and blocks of the ledgers that could have the wanted rows.
fn ledgers_of(flush: &Flush<'_>, wanted: &Wanted<'_>) -> Vec<(String, u64)> {
    let (stems, per_count) = match wanted.id {
        StreamId::Partition { excess: (0, 0), .. } => {
            (BTreeSet::from([format!("offsets/{}", wanted.text)]), PLACES)
        }
        StreamId::Upstream(stream) => {
            let origins = wanted.rows.spools.keys().filter_map(|part| part.origin);
            let hashes = origins.map(|it| fnv1a_64(flush.rows.topic(it).as_bytes()));
            (
                hashes
                    .map(|hash| format!("numbers/{hash:016x}-{stream}"))
                    .collect(),
                1,
            )
        }
        _ => return Vec::new(),
    };
    let mut blocks = BTreeSet::new();
    blocks.extend(
        wanted
            .rows
            .keys
            .iter()
            .map(|key| (key.number / per_count) >> BLOCK_BITS),
    );
    let of_stem =
        |stem: &String| Vec::from_iter(blocks.iter().map(|&it| (format!("{stem}-{it}"), it)));
    stems.iter().flat_map(of_stem).collect()
}

fn number_of(stream: StreamId, block: u64, key: u64) -> u64 {
    let count = (block << BLOCK_BITS).saturating_add(key >> 32);
    match stream {
        StreamId::Partition { .. } => count * PLACES + u64::from(key as u32).min(PLACES - 1),
        _ => count,
    }
}
