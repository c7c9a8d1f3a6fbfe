//! The names of our files, which say what to expect in them.
//!
//! ```text
//! {stream}-{dating}-{first}-{last}[-{suffix}].parquet
//! p{partition}-{first offset}-{last offset}-{digest}-{first}-{last}-{bytes}-{suffix}.parquet
//! ```
//!
//! `first` and `last` are row numbers, and `digest` stands for the stream. A name also tells the
//! file's size, the first form by way of `dating`. If that still matches, the file has no other
//! stream's rows, and need not be read for them.
//!
//! Only rows prove that the lake holds a point, except for a writer that may not read. For that one,
//! the first form without a suffix promises every point of the day from `first` to `last`. That
//! holds only for the rules that chose the day, so `dating` is a checksum of `time-fields`, of those
//! rules and of the size.

use std::ops::RangeInclusive;

use super::encode::Encoded;
use super::ids::digest;
use super::store::Listed;

/// Which rules chose the days of a file's points. A change that moves any point needs a new one.
#[derive(Clone, Copy)]
pub enum Rules {
    /// They knew no nested field, and took every number for a count since 1970.
    First,
    /// Those of version 0.1, which took implausible and ambiguous times too.
    Second,
    Present {
        file_bytes: u64,
    },
}

impl Rules {
    pub fn dating(self, time_fields: &[String]) -> u32 {
        let rules = match self {
            Self::First => String::new(),
            Self::Second => "\n\n2".into(),
            Self::Present { file_bytes } => format!("\n\n3\n{file_bytes}"),
        };
        crc32fast::hash((time_fields.join("\n") + &rules).as_bytes())
    }
}

pub fn of_own(stream: &str, file: &Encoded, time_fields: &[String], suffix: Option<u64>) -> String {
    let file_bytes = file.contents.bytes();
    let dating = Rules::Present { file_bytes }.dating(time_fields);
    let (first, last) = file.extent.numbers.clone().into_inner();
    let suffix = suffix.map(|it| format!("-{it:08x}")).unwrap_or_default();
    format!("{stream}-{dating:08x}-{first:012}-{last:012}{suffix}.parquet")
}

pub fn of_read(stream: &str, file: &Encoded, partition: u32, suffix: u64) -> String {
    let (from, to) = file.extent.offsets.clone().into_inner();
    let (first, last) = file.extent.numbers.clone().into_inner();
    let (digest, bytes) = (digest(stream), file.contents.bytes());
    format!(
        "p{partition}-{from:012}-{to:012}-{digest:016x}-{first:x}-{last:x}-{bytes}-{suffix:x}.parquet"
    )
}

pub enum Name {
    Own {
        digest: u64,
        numbers: RangeInclusive<u64>,
        dating: u32,
        is_promise: bool,
    },
    Read {
        digest: u64,
        numbers: RangeInclusive<u64>,
        bytes: u64,
    },
    /// Version 0.1's name for a source's rows, which had no ids.
    ReadWithoutIds,
    Foreign,
}

impl Name {
    pub fn of(path: &str) -> Self {
        Self::parse(path).unwrap_or(Self::Foreign)
    }

    fn parse(path: &str) -> Option<Self> {
        let stem = path.rsplit('/').next()?.strip_suffix(".parquet")?;
        let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
        let is_partition = |it: &str| {
            it.strip_prefix('p')
                .is_some_and(|it| it.parse::<u32>().is_ok())
        };
        match Vec::from_iter(stem.split('-'))[..] {
            [partition, _, _, digest, first, last, bytes, _] if is_partition(partition) => {
                Some(Self::Read {
                    digest: hex(digest)?,
                    numbers: hex(first)?..=hex(last)?,
                    bytes: bytes.parse().ok()?,
                })
            }
            [partition, _, _, _, _] if is_partition(partition) => Some(Self::ReadWithoutIds),
            [run, lane, dating, first, last, ref suffix @ ..] if run.len() == 16 => {
                Some(Self::Own {
                    digest: digest(&format!("{run}-{lane}")),
                    numbers: first.parse().ok()?..=last.parse().ok()?,
                    dating: hex(dating)?.try_into().ok()?,
                    is_promise: suffix.is_empty(),
                })
            }
            _ => None,
        }
    }

    /// The digest of its stream, and the range of its rows' numbers.
    pub fn rows(&self) -> Option<(u64, &RangeInclusive<u64>)> {
        match self {
            Self::Own {
                digest, numbers, ..
            }
            | Self::Read {
                digest, numbers, ..
            } => Some((*digest, numbers)),
            _ => None,
        }
    }

    /// Whether `file` can have no rows with ids but those that [`Self::rows`] spans.
    pub fn tells_all(&self, file: &Listed, time_fields: &[String]) -> bool {
        let file_bytes = file.bytes;
        match *self {
            Self::Own { dating, .. } => dating == Rules::Present { file_bytes }.dating(time_fields),
            Self::Read { bytes, .. } => bytes == file_bytes,
            Self::ReadWithoutIds | Self::Foreign => false,
        }
    }
}
