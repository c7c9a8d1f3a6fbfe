//! The types that `columns`, JSON Schemas and Avro schemas give to fields.

use serde_json::Value;

use super::json_schema;
use crate::kind::{Column, Kind};

/// SDP sends its readings as text, and its schemas say so.
pub const READING: &str = "value";

#[derive(Default)]
pub struct Declared<'a> {
    configured: &'a [Column],
    by_schemas: Vec<Column>,
}

impl<'a> Declared<'a> {
    pub fn new(configured: &'a [Column]) -> Self {
        Self {
            configured,
            by_schemas: Vec::new(),
        }
    }

    /// By the fields' names, in the order of precedence.
    pub fn all(&self) -> impl Iterator<Item = &Column> {
        self.configured.iter().chain(&self.by_schemas)
    }

    pub fn configured(&self, field: &str) -> Option<&Kind> {
        let found = self.configured.iter().find(|it| it.name == field);
        found.map(|it| &it.kind)
    }

    /// Where a schema calls [`READING`] a string, its values decide whether it is a number.
    pub fn add_json_schema(&mut self, schema: &Value) {
        let fields = json_schema::fields(schema).into_iter();
        (self.by_schemas).extend(fields.filter(|it| it.name != READING || it.kind != Kind::String));
    }
}
