//! Which column a field goes to, and back.

use std::borrow::Cow;

use crate::kind::Kind;

/// Holds, as a JSON object, the fields that have no column of their own.
pub const REST: &str = "_sdp_rest";
pub const TIME: &str = "_sdp_time";
pub const TOPIC: &str = "_sdp_topic";
pub const PARTITION: &str = "_sdp_partition";
pub const OFFSET: &str = "_sdp_offset";
pub const GENERATED: [(&str, Kind); 5] = [
    (REST, Kind::Json),
    (TIME, Kind::Timestamp),
    (TOPIC, Kind::String),
    (PARTITION, Kind::Long),
    (OFFSET, Kind::Long),
];

/// Readers replace columns of these names with the folder's.
const OF_FOLDERS: [&str; 3] = ["year", "month", "day"];
const PREFIX: &str = "_sdp_";
const MAX_NAME_BYTES: usize = 255;

/// `None` for a field that can have none.
pub fn column_of(field: &str) -> Option<Cow<'_, str>> {
    if OF_FOLDERS.contains(&field) {
        return Some(format!("{PREFIX}{field}").into());
    }
    let folded = field.to_lowercase();
    let is_taken = is_of_folders(folded.strip_prefix(PREFIX).unwrap_or(&folded))
        || GENERATED.iter().any(|(name, _)| *name == folded)
        || without_suffix(&folded).is_some();
    // Without a backslash, a name cannot be mistaken for another one's escaped form.
    let is_unfit = field.is_empty() || field.len() > MAX_NAME_BYTES || field.contains(['\\', '\0']);
    (!is_taken && !is_unfit).then_some(field.into())
}

pub fn sibling_of(column: &str, kind: Kind) -> String {
    format!("{column}__{}", kind.name())
}

/// The field whose values a column holds. `None` for a generated one.
pub fn field_of(column: &str) -> Option<&str> {
    let own = without_suffix(column).unwrap_or(column);
    let renamed = own
        .strip_prefix(PREFIX)
        .filter(|it| OF_FOLDERS.contains(it));
    GENERATED
        .iter()
        .all(|(name, _)| *name != column)
        .then(|| renamed.unwrap_or(own))
}

pub fn is_of_folders(name: &str) -> bool {
    OF_FOLDERS.iter().any(|it| it.eq_ignore_ascii_case(name))
}

fn without_suffix(name: &str) -> Option<&str> {
    Kind::PLAIN
        .iter()
        .find_map(|kind| name.strip_suffix(kind.name())?.strip_suffix("__"))
}
