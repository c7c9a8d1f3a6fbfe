//! `--since` and `--until`.

use std::ops::Range;
use std::str::FromStr;

use sdp_engine::WrongUsage;
use sdp_formats::point_time;
use serde::{Deserialize, Serialize};

/// Microseconds since 1970.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Moment(i64);

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let now_micros = u128::from(crate::clock::now_ms()) * 1000;
        let micros = match humantime::parse_duration(text.trim()) {
            Ok(age) => Some(now_micros.saturating_sub(age.as_micros()) as i64),
            // A small number is an age that lacks its unit.
            Err(_) => point_time::of_text(text).filter(|_| text.trim().len() >= 8),
        };
        micros
            .map(Self)
            .ok_or("expected a time such as 2026-09-21T14:00:00Z, a date, or an age such as 2h")
    }
}

impl Moment {
    /// `None` if neither is given.
    pub fn range(
        since: Option<Self>,
        until: Option<Self>,
    ) -> Result<Option<Range<i64>>, WrongUsage> {
        let range = since.map_or(i64::MIN, |it| it.0)..until.map_or(i64::MAX, |it| it.0);
        if range.is_empty() {
            return Err(WrongUsage("--since must be before --until".into()));
        }
        Ok(since.or(until).map(|_| range))
    }
}
