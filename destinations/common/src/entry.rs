//! A publisher's entry in the configuration file, as a destination reads it.

use std::time::Duration;

use sdp_formats::batching::Batching;
use sdp_settings::{Result, Section, Value};

/// One publisher in the configuration file.
pub struct Entry<'s, 'a> {
    pub own: &'s Section<'a>,
    /// `output.default`.
    pub default: &'s Section<'a>,
    pub is_default_type: bool,
    pub send_timeout: Duration,
    pub batching: &'s Batching,
    pub is_exactly_once: bool,
}

impl<'a> Entry<'_, 'a> {
    pub fn all(&self) -> Section<'a> {
        self.own.over(self.default)
    }

    /// The client's settings, under `producer` or `typed_key`.
    pub fn producer(&self, typed_key: &str) -> Result<Section<'a>> {
        let typed = self
            .own
            .section("producer")?
            .over(&self.all().section(typed_key)?);
        // The keys of a bare `producer` under `default` mean something to one client only.
        Ok(match self.is_default_type {
            true => typed.over(&self.default.section("producer")?),
            false => typed,
        })
    }
}

pub const DEFAULT_TIME_FIELDS: [&str; 2] = ["time", "timestamp"];

pub fn time_fields(section: &Section) -> Result<Vec<String>> {
    match section.find("time-fields") {
        Some(fields) => fields.list()?.iter().map(Value::string).collect(),
        None => Ok(DEFAULT_TIME_FIELDS.map(String::from).into()),
    }
}
