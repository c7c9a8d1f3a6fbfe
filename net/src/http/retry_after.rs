//! How long a server asks to be left alone.

use std::time::Duration;

use http::HeaderMap;
use http::header::{DATE, HeaderName, RETRY_AFTER};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;

/// The header has seconds or a date. A date is by the server's clock, which may differ from ours.
/// A server that asks for more than `longest` gets that, in case it was mistaken.
pub fn retry_after(headers: &HeaderMap, longest: Duration) -> Option<Duration> {
    let text = |name: HeaderName| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |name| DateTimeParser::new().parse_timestamp(text(name)?).ok();
    let wait = match text(RETRY_AFTER)?.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => {
            let now = date(DATE).unwrap_or_else(Timestamp::now);
            date(RETRY_AFTER)?.duration_since(now).try_into().ok()?
        }
    };
    Some(wait.min(longest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_seconds_or_a_date_and_has_a_bound() {
        for (text, seconds) in [
            ("4", Some(4)),
            ("99999999999", Some(600)),
            ("Mon, 21 Sep 2026 14:13:50 GMT", Some(30)),
            ("Mon, 21 Sep 2026 14:00:00 GMT", None),
            ("-1", None),
            ("soon", None),
        ] {
            let headers = [(RETRY_AFTER, text), (DATE, "Mon, 21 Sep 2026 14:13:20 GMT")];
            let headers = HeaderMap::from_iter(headers.map(|it| (it.0, it.1.parse().unwrap())));
            assert_eq!(
                retry_after(&headers, Duration::from_secs(600)),
                seconds.map(Duration::from_secs),
                "{text}"
            );
        }
    }
}
