//! The variables that the packaged service would have, which are not the shell's.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use sdp_settings::read_text;

use crate::config::{from_environment, is_packaged};

const FILE: &str = "/etc/sdp-forwarder/environment";

pub struct Environment {
    /// `None` if the unit would not run this configuration, or its file is closed to us.
    of_unit: Option<BTreeMap<String, String>>,
    from_shell: RefCell<BTreeSet<String>>,
}

impl Environment {
    pub fn of_service_with(config_file: &Path) -> Self {
        let text = is_packaged(config_file).then(|| read_text(Path::new(FILE)).ok());
        Self {
            of_unit: text.flatten().map(|text| parse(&text)),
            from_shell: RefCell::default(),
        }
    }

    pub fn get(&self, name: &str) -> Option<String> {
        let Some(of_unit) = &self.of_unit else {
            return from_environment(name);
        };
        of_unit.get(name).cloned().or_else(|| {
            let value = from_environment(name)?;
            self.from_shell.borrow_mut().insert(name.to_owned());
            Some(value)
        })
    }

    pub fn warnings(&self) -> Vec<String> {
        let warning = |name| {
            format!(
                "the variable {name} is set in this shell, but not for the service; add it to \
                 {FILE}"
            )
        };
        self.from_shell.borrow().iter().map(warning).collect()
    }
}

/// systemd's `EnvironmentFile`, with each value on one line.
fn parse(text: &str) -> BTreeMap<String, String> {
    let lines = text.lines().map(str::trim);
    let settings = lines.filter(|line| !line.starts_with(['#', ';']));
    let pairs = settings.filter_map(|line| line.split_once('='));
    (pairs.map(|(name, value)| (name.trim().to_owned(), unquote(value.trim())))).collect()
}

fn unquote(value: &str) -> String {
    let between = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    if let Some(literal) = between('\'') {
        return literal.to_owned();
    }
    let quoted = between('"');
    let (mut rest, mut plain) = (quoted.unwrap_or(value).chars().peekable(), String::new());
    while let Some(first) = rest.next() {
        let is_escaped =
            |next: &char| first == '\\' && (quoted.is_none() || "\"\\`$".contains(*next));
        plain.push(rest.next_if(is_escaped).unwrap_or(first));
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_backslashes_are_read_as_systemd_reads_them() {
        let text = "#A=no\n B = a=b\\ c$d \r\nC='x\\y'\nD=\"\\\"\\n\"\nnothing\nE=1\nE=2";
        let expected = [("B", "a=b c$d"), ("C", "x\\y"), ("D", "\"\\n"), ("E", "2")];
        let expected = expected.map(|(name, value)| (name.to_owned(), value.to_owned()));
        assert_eq!(parse(text), expected.into());
    }
}
