//! Which column a field goes to, and back.

use std::borrow::Cow;

use crate::kind::Kind;

/// Holds, as a JSON object, the fields that have no column of their own.
pub const REST: &str = "_sdp_rest";
pub const TIME: &str = "_sdp_time";
pub const STREAM: &str = "_sdp_stream";
pub const NUMBER: &str = "_sdp_number";
/// Tells apart the rows that a processor made of one point of another forwarder's.
pub const CHECKSUM: &str = "_sdp_checksum";
pub const TOPIC: &str = "_sdp_topic";
pub const PARTITION: &str = "_sdp_partition";
pub const OFFSET: &str = "_sdp_offset";
pub const KEY: &str = "_sdp_key";
/// Holds a key that is no UTF-8.
pub const KEY_HEX: &str = "_sdp_key_hex";
pub static GENERATED: [(&str, Kind); 10] = [
    (REST, Kind::Json),
    (TIME, Kind::Timestamp),
    (STREAM, Kind::String),
    (NUMBER, Kind::Long),
    (CHECKSUM, Kind::Long),
    (TOPIC, Kind::String),
    (PARTITION, Kind::Long),
    (OFFSET, Kind::Long),
    (KEY, Kind::String),
    (KEY_HEX, Kind::String),
];

/// Readers replace columns of these names with the folder's.
pub const OF_FOLDERS: [&str; 3] = ["year", "month", "day"];
const PREFIX: &str = "_sdp_";
const MAX_NAME_BYTES: usize = 255;

pub fn is_generated(column: &str) -> bool {
    GENERATED.iter().any(|(name, _)| *name == column)
}

/// `None` for a field that can have none.
pub fn column_of(field: &str) -> Option<Cow<'_, str>> {
    if OF_FOLDERS.contains(&field) {
        return Some(format!("{PREFIX}{field}").into());
    }
    let folded = field.to_lowercase();
    let is_taken = is_of_folders(folded.strip_prefix(PREFIX).unwrap_or(&folded))
        || is_generated(&folded)
        || without_suffix(&folded).is_some();
    (!is_taken && is_fit_name(field)).then_some(field.into())
}

/// Without a backslash, a name cannot be mistaken for another one's escaped form.
pub fn is_fit_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(['\\', '\0'])
}

pub fn sibling_of(column: &str, kind: &Kind) -> String {
    format!("{column}__{kind}")
}

/// The field whose values a column holds. `None` for a generated one.
pub fn field_of(column: &str) -> Option<&str> {
    let own = without_suffix(column).unwrap_or(column);
    let renamed = own
        .strip_prefix(PREFIX)
        .filter(|it| OF_FOLDERS.contains(it));
    (!is_generated(column)).then(|| renamed.unwrap_or(own))
}

pub fn is_of_folders(name: &str) -> bool {
    OF_FOLDERS.iter().any(|it| it.eq_ignore_ascii_case(name))
}

/// For a sibling, the column that it stands beside.
pub fn without_suffix(name: &str) -> Option<&str> {
    (Kind::PLAIN.iter()).find_map(|(kind, _)| name.strip_suffix(kind)?.strip_suffix("__"))
}
