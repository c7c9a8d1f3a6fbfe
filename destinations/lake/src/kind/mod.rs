//! The types that a column can have.

mod parse;

use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use self::parse::FORMS;

/// Parquet's and Delta's limit.
pub const MAX_PRECISION: u8 = 38;
/// Below this depth, a value stays JSON.
pub const MAX_NESTING: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    Date,
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// It has at least one field, and no two names that differ only in case.
    Struct(Vec<Column>),
    List(Box<Kind>),
    /// Its keys are text.
    Map(Box<Kind>),
    /// Another writer gave a table's column a type that we do not write. No value fits it.
    Foreign,
}

/// A column of the lake, or a field of a struct.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Kind,
}

impl Column {
    pub fn new(name: impl Into<String>, kind: Kind) -> Self {
        let name = name.into();
        Self { name, kind }
    }

    /// SQL engines cannot tell `Value` from `value`.
    pub fn clashes_with(&self, name: &str) -> bool {
        self.name.to_lowercase() == name.to_lowercase()
    }
}

impl Kind {
    /// Those that sibling columns have.
    pub const PLAIN: [(&'static str, Self); 5] = [
        ("string", Self::String),
        ("long", Self::Long),
        ("double", Self::Double),
        ("boolean", Self::Boolean),
        ("json", Self::Json),
    ];

    /// `None` if Parquet's readers would not take it.
    pub fn decimal(precision: u64, scale: u64) -> Option<Self> {
        let is_valid = (1..=MAX_PRECISION.into()).contains(&precision) && scale <= precision;
        is_valid.then_some(Self::Decimal {
            precision: precision as u8,
            scale: scale as u8,
        })
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Struct(_) | Self::List(_) | Self::Map(_))
    }

    /// How many columns Parquet stores for it.
    pub fn leaves(&self) -> usize {
        match self {
            Self::Struct(fields) => fields.iter().map(|it| it.kind.leaves()).sum(),
            Self::List(element) => element.leaves(),
            Self::Map(value) => 1 + value.leaves(),
            _ => 1,
        }
    }

    /// Gains the fields that the structs of `other` have and its own lack. No type changes.
    pub fn extend(&mut self, other: &Self) {
        match (self, other) {
            (Self::Struct(fields), Self::Struct(others)) => {
                for other in others {
                    match fields.iter_mut().find(|it| it.clashes_with(&other.name)) {
                        Some(field) if field.name == other.name => field.kind.extend(&other.kind),
                        Some(_) => {}
                        None => fields.push(other.clone()),
                    }
                }
            }
            (Self::List(inner), Self::List(other)) | (Self::Map(inner), Self::Map(other)) => {
                inner.extend(other);
            }
            _ => {}
        }
    }

    /// As other tools see it.
    pub fn with_json_as_text(&self) -> Self {
        match self {
            Self::Json => Self::String,
            Self::List(element) => Self::List(element.with_json_as_text().into()),
            Self::Map(value) => Self::Map(value.with_json_as_text().into()),
            Self::Struct(fields) => {
                let as_text = |it: &Column| Column::new(&*it.name, it.kind.with_json_as_text());
                Self::Struct(fields.iter().map(as_text).collect())
            }
            other => other.clone(),
        }
    }

    /// Whether it is `other`, perhaps with more fields in its structs.
    pub fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Struct(fields), Self::Struct(others)) => others.iter().all(|other| {
                (fields.iter()).any(|it| it.name == other.name && it.kind.includes(&other.kind))
            }),
            (Self::List(inner), Self::List(other)) | (Self::Map(inner), Self::Map(other)) => {
                inner.includes(other)
            }
            _ => self == other,
        }
    }
}

/// As `columns` names it.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::String => f.write_str("string"),
            Self::Long => f.write_str("long"),
            Self::Double => f.write_str("double"),
            Self::Boolean => f.write_str("boolean"),
            Self::Json => f.write_str("json"),
            Self::Unsigned => f.write_str("unsigned"),
            Self::Timestamp => f.write_str("timestamp"),
            Self::Date => f.write_str("date"),
            Self::Foreign => f.write_str("another writer's type"),
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::List(element) => write!(f, "list<{element}>"),
            Self::Map(value) => write!(f, "map<string, {value}>"),
            Self::Struct(fields) => {
                let fields = fields.iter().map(|it| format!("{}: {}", it.name, it.kind));
                write!(f, "struct<{}>", Vec::from_iter(fields).join(", "))
            }
        }
    }
}
