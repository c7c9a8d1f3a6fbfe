//! Resolved settings as `check` prints them.

use std::fmt::Display;

use sdp_formats::text::printable;

pub const HIDDEN: &str = "<hidden>";

#[derive(Default)]
pub struct Table(Vec<(String, String)>);

impl Table {
    pub fn row(&mut self, key: &str, value: impl Display) {
        self.0.push((key.into(), printable(&value.to_string())));
    }

    pub fn list(&mut self, key: &str, values: &[String]) {
        self.row(key, format!("[{}]", values.join(", ")));
    }

    pub fn optional(&mut self, key: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.row(key, value);
        }
    }

    /// `None` stands for a secret.
    pub fn rows<'a>(&mut self, rows: impl Iterator<Item = (&'a str, Option<&'a str>)>) {
        rows.for_each(|(key, value)| self.row(key, value.unwrap_or(HIDDEN)));
    }

    pub fn under(&self, heading: &str) -> String {
        let width = self.0.iter().map(|(key, _)| key.len()).max().unwrap_or(0);
        let rows = (self.0.iter()).map(|(key, value)| format!("  {key:width$}  {value}\n"));
        format!("{heading}\n{}\n", rows.collect::<String>())
    }
}
