//! Which columns a file has, and the narrowest type that holds each one's every value.

use std::collections::HashMap;

use serde_json::Value;

use sdp_formats::json::{Scalar, members, unescape};

/// Holds, as a JSON object, the fields that have no column of their own.
pub(super) const REST_COLUMN: &str = "_sdp_rest";
const MAX_COLUMNS: usize = 256;
const MAX_NAME_BYTES: usize = 255;
const MAX_EXACT_IN_DOUBLE: i128 = 1 << 53;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Boolean,
    Signed,
    Unsigned,
    Double,
    Text,
    /// Each value's JSON, as it was written.
    Json,
}

#[derive(Default)]
struct Seen {
    boolean: bool,
    /// The least and the greatest.
    integers: Option<(i128, i128)>,
    double: bool,
    text: bool,
    other: bool,
}

impl Seen {
    fn add(&mut self, value: &Scalar<'_>) {
        match *value {
            Scalar::Null => {}
            Scalar::Boolean(_) => self.boolean = true,
            Scalar::Integer(integer) => {
                let (least, greatest) = self.integers.unwrap_or((integer, integer));
                self.integers = Some((least.min(integer), greatest.max(integer)));
            }
            Scalar::Double(_) => self.double = true,
            Scalar::Text(_) => self.text = true,
            Scalar::Other => self.other = true,
        }
    }

    fn kind(&self) -> Kind {
        let is_number = self.double || self.integers.is_some();
        let (least, greatest) = self.integers.unwrap_or_default();
        match (self.boolean, is_number, self.text, self.other) {
            (true, false, false, false) => Kind::Boolean,
            (false, false, _, false) => Kind::Text,
            (false, true, false, false) => match self.double {
                true if greatest.max(-least) <= MAX_EXACT_IN_DOUBLE => Kind::Double,
                false if i64::try_from(greatest).is_ok() => Kind::Signed,
                false if least >= 0 => Kind::Unsigned,
                _ => Kind::Json,
            },
            _ => Kind::Json,
        }
    }
}

/// Finds each field's column. Both passes over a file's points go through it, so they agree.
#[derive(Default)]
pub(super) struct Names {
    pub all: Vec<String>,
    /// By lower case, as SQL engines cannot tell `Value` from `value`.
    index: HashMap<String, usize>,
    /// The column of each field of the last point, since the next is most likely the same.
    last_layout: Vec<usize>,
    /// The last row in which each column was filled.
    filled_in: Vec<u64>,
    row: u64,
}

impl Names {
    pub fn next_row(&mut self) {
        self.row += 1;
    }

    pub fn is_filled(&self, column: usize) -> bool {
        self.filled_in[column] == self.row
    }

    /// The column for the row's `position`th field; `None` if it goes in the rest.
    #[inline]
    pub fn claim(&mut self, position: usize, written: &[u8]) -> Option<usize> {
        let guess = self.last_layout.get(position).copied();
        let is_right = |&column: &usize| self.all[column].as_bytes() == written;
        let column = match guess.filter(is_right) {
            Some(column) => column,
            None => {
                let column = self.find_or_add(&unescape(written)?)?;
                if position < MAX_COLUMNS {
                    let length = self.last_layout.len().max(position + 1);
                    self.last_layout.resize(length, column);
                    self.last_layout[position] = column;
                }
                column
            }
        };
        let last_filled = std::mem::replace(&mut self.filled_in[column], self.row);
        (last_filled != self.row).then_some(column)
    }

    fn find_or_add(&mut self, name: &str) -> Option<usize> {
        // Without a backslash, a name cannot be mistaken for another one's escaped form.
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(['\\', '\0']) {
            return None;
        }
        let folded = name.to_lowercase();
        if let Some(&column) = self.index.get(&folded) {
            return (self.all[column] == name).then_some(column);
        }
        if self.all.len() == MAX_COLUMNS || folded == REST_COLUMN {
            return None;
        }
        self.index.insert(folded, self.all.len());
        self.all.push(name.to_owned());
        self.filled_in.push(0);
        Some(self.all.len() - 1)
    }
}

/// The first pass over a file's points.
#[derive(Default)]
pub(super) struct Survey {
    pub names: Names,
    seen: Vec<Seen>,
    pub has_rest: bool,
}

impl Survey {
    /// Each top-level property of `schema` gets a column, and counts as having a value of its type.
    pub fn new(schema: Option<&str>) -> Self {
        let mut survey = Self::default();
        let schema: Option<Value> = schema.and_then(|text| serde_json::from_str(text).ok());
        let schema = schema.unwrap_or_default();
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let Some(column) = survey.names.find_or_add(name) else {
                continue;
            };
            let reference = property["$ref"]
                .as_str()
                .and_then(|it| it.strip_prefix('#'));
            let property = reference
                .and_then(|it| schema.pointer(it))
                .unwrap_or(property);
            let types = &property["type"];
            let types = types
                .as_array()
                .map_or(std::slice::from_ref(types), |it| it);
            let seen = survey.seen(column);
            for name in types.iter().filter_map(Value::as_str) {
                seen.add(&match name {
                    "null" => Scalar::Null,
                    "boolean" => Scalar::Boolean(true),
                    "integer" => Scalar::Integer(0),
                    "number" => Scalar::Double(0.0),
                    "string" => Scalar::Text("".into()),
                    _ => Scalar::Other,
                });
            }
        }
        survey
    }

    fn seen(&mut self, column: usize) -> &mut Seen {
        if self.seen.len() <= column {
            self.seen.resize_with(column + 1, Seen::default);
        }
        &mut self.seen[column]
    }

    pub fn add(&mut self, point: &[u8]) {
        self.names.next_row();
        for (position, member) in members(point).enumerate() {
            match self.names.claim(position, member.name) {
                Some(column) => self.seen(column).add(&Scalar::of(member.value)),
                None => self.has_rest = true,
            }
        }
    }

    pub fn kinds(&self) -> Vec<Kind> {
        self.seen.iter().map(Seen::kind).collect()
    }
}
