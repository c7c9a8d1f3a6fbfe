//! An index's name. Of a point, only the digits of its time ever enter it.

use jiff::Timestamp;

const CODES: [&str; 8] = ["%Y", "%y", "%m", "%d", "%H", "%j", "%G", "%V"];
/// The digits that a year can begin with, for any time that a point can have.
const MILLENNIA: &str = "12345";
pub const DIGITS: &str = "0123456789";
const HOUR_MICROS: i64 = 3_600_000_000;
const MAX_BYTES: usize = 255;

/// What it should have been, if the server would refuse it.
pub fn check(pattern: &str) -> Result<(), String> {
    let name = CODES
        .iter()
        .fold(pattern.to_owned(), |name, code| name.replace(code, "0000"));
    let is_foreign = |c: char| {
        c.is_uppercase() || c.is_whitespace() || c.is_control() || "\\/*?\"<>|,#:".contains(c)
    };
    if name.contains('%') {
        return Err(format!(
            "an index whose date is made of {}",
            CODES.join(" ")
        ));
    }
    if name.contains(is_foreign)
        || name.starts_with(['-', '_', '+'])
        || name.len() > MAX_BYTES
        || matches!(&*name, "." | "..")
    {
        return Err(format!(
            "an index: in lower case, at most {MAX_BYTES} bytes, without a space, a control character or any of \
             \\/*?\"<>|,#: and without - _ or + in front"
        ));
    }
    Ok(())
}

#[derive(Clone)]
pub struct IndexName {
    pattern: String,
    /// The hour that it was last asked for, and its name then.
    latest: Option<(i64, String)>,
}

impl IndexName {
    /// `pattern` has passed [`check`], so no name needs escaping in JSON.
    pub fn new(pattern: &str) -> Self {
        Self {
            pattern: pattern.into(),
            latest: None,
        }
    }

    pub fn is_dated(&self) -> bool {
        self.pattern.contains('%')
    }

    /// As it is configured.
    pub fn pattern(&self) -> &str {
        &self.pattern
    }

    /// Together they match each of its names. Each has a digit where the date begins, so that those
    /// of `logs-%Y` leave `logs-app` alone.
    pub fn wildcards(&self) -> Vec<String> {
        let Some(at) = self.pattern.find('%') else {
            return vec![self.pattern.clone()];
        };
        let (stem, date) = self.pattern.split_at(at);
        let is_year_first = date.starts_with("%Y") || date.starts_with("%G");
        let mut rest = (CODES.iter()).fold(date.to_owned(), |it, code| it.replace(code, "*"));
        while rest.contains("**") {
            rest = rest.replace("**", "*");
        }
        let digits = if is_year_first { MILLENNIA } else { DIGITS }.chars();
        digits.map(|digit| format!("{stem}{digit}{rest}")).collect()
    }

    pub fn today(&mut self) -> &str {
        self.at(Timestamp::now().as_microsecond())
    }

    /// In UTC.
    pub fn at(&mut self, micros: i64) -> &str {
        let hour = micros.div_euclid(HOUR_MICROS);
        self.latest.take_if(|(known, _)| *known != hour);
        let (_, name) = self.latest.get_or_insert_with(|| {
            let time = Timestamp::from_microsecond(micros).unwrap_or_default();
            (hour, time.strftime(&self.pattern).to_string())
        });
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_follows_the_time_in_utc() {
        let mut index = IndexName::new("sdp-%Y.%m.%d-%H");
        assert_eq!(index.at(1_790_000_000_000_000), "sdp-2026.09.21-14");
        assert_eq!(index.at(86_399_999_999), "sdp-1970.01.01-23");
        assert_eq!(index.at(86_400_000_000), "sdp-1970.01.02-00");
        assert_eq!(IndexName::new("w%G-%V").at(0), "w1970-01");
    }

    #[test]
    fn wildcards_begin_a_date_with_a_digit() {
        let of = |pattern| IndexName::new(pattern).wildcards();
        assert_eq!(of("sdp"), ["sdp"]);
        assert_eq!(of("sdp-%Y.%m.%d")[..2], ["sdp-1*.*.*", "sdp-2*.*.*"]);
        assert_eq!(of("%d%m%y-x")[9], "9*-x");
    }

    #[test]
    fn what_the_server_would_refuse_is_refused_at_once() {
        assert_eq!(check("sdp-%Y.%m.%d"), Ok(()));
        for bad in [
            "SDP",
            "a b",
            "a\"b",
            "a\\b",
            "a\u{1a}b",
            "_a",
            "a,b",
            "a%B",
            "a%",
            "..",
            &"a".repeat(256),
        ] {
            assert!(check(bad).is_err(), "{bad}");
        }
    }
}
