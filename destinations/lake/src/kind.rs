//! The types that a column can have.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    String,
    Long,
    Double,
    Boolean,
    /// Text that holds each value's JSON, as it was written.
    Json,
    Unsigned,
    Timestamp,
}

impl Kind {
    /// Those that `columns` can name, and that sibling columns have.
    pub const PLAIN: [Self; 5] = [
        Self::String,
        Self::Long,
        Self::Double,
        Self::Boolean,
        Self::Json,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Long => "long",
            Self::Double => "double",
            Self::Boolean => "boolean",
            Self::Json => "json",
            Self::Unsigned => "unsigned",
            Self::Timestamp => "timestamp",
        }
    }
}
