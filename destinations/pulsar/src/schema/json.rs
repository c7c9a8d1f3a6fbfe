//! Pulsar's JSON schemas, which describe plain JSON in Avro's language.
//!
//! The text is walked as it stands. An Avro library refuses names and defaults that Pulsar takes,
//! such as those that it derives from Java's inner classes.

use std::collections::HashMap;
use std::fmt;

use serde_json::{Map, Value};

pub struct JsonSchema {
    root: Value,
    /// The named types, by the last part of their names and by their full names.
    named: HashMap<String, Value>,
}

/// Where a JSON text departs from the schema. It quotes no value.
pub struct Misfit {
    path: String,
    fault: String,
    /// The message as a whole has another form.
    pub is_of_the_whole: bool,
}

impl JsonSchema {
    pub fn parse(text: &str) -> Result<Self, String> {
        let root = serde_json::from_str(text).map_err(|it| format!("it is not JSON: {it}"))?;
        let mut named = HashMap::new();
        collect_named(&root, "", &mut named);
        Ok(Self { root, named })
    }

    pub fn check(&self, body: &[u8]) -> Result<(), Misfit> {
        let value = serde_json::from_slice(body);
        let value = value.map_err(|it| Misfit::new(format!("is not JSON ({it})")))?;
        self.fits(&self.root, &value)
    }

    /// Each call that leads to another goes deeper into `schema` or into `value`, and the parser
    /// bounds the depth of both.
    fn fits(&self, schema: &Value, value: &Value) -> Result<(), Misfit> {
        if let Value::Array(branches) = schema {
            return self.fits_any(branches, value);
        }
        let kind = schema.get("type").unwrap_or(schema);
        let Some(kind) = kind.as_str() else {
            return match schema.get("type") {
                Some(inner) => self.fits(inner, value),
                None => Err(Misfit::new("has no type in the schema".into())),
            };
        };
        let is_decimal = schema["logicalType"] == "decimal";
        let is_fitting = match (kind, value) {
            ("record", Value::Object(members)) => return self.fits_record(schema, members),
            ("array", Value::Array(items)) => {
                return (items.iter().enumerate()).try_for_each(|(index, item)| {
                    (self.fits(&schema["items"], item)).map_err(|it| it.under(index))
                });
            }
            ("map", Value::Object(members)) => {
                return (members.iter()).try_for_each(|(name, member)| {
                    (self.fits(&schema["values"], member)).map_err(|it| it.under(name))
                });
            }
            ("record" | "array" | "map", _) => false,
            ("null", _) => value.is_null(),
            ("boolean", _) => value.is_boolean(),
            ("int", _) => value.as_i64().is_some_and(|it| i32::try_from(it).is_ok()),
            ("long", _) => value.is_i64(),
            ("float" | "double", _) => value.is_number(),
            ("bytes" | "fixed", Value::Number(_)) => is_decimal,
            ("string" | "bytes" | "fixed", _) => value.is_string(),
            ("enum", _) => list(&schema["symbols"]).contains(value),
            (name, _) => match self.named.get(name) {
                Some(defined) => return self.fits(defined, value),
                None => false,
            },
        };
        let fault = || {
            format!(
                "is {}, where the schema has the type {kind}",
                kind_of(value)
            )
        };
        is_fitting.then_some(()).ok_or_else(|| Misfit::new(fault()))
    }

    /// The misfit is that of the last branch that is not `null`, which says most.
    fn fits_any(&self, branches: &[Value], value: &Value) -> Result<(), Misfit> {
        let mut telling = None;
        for branch in branches {
            match self.fits(branch, value) {
                Ok(()) => return Ok(()),
                Err(misfit) if branch != "null" => telling = Some(misfit),
                Err(_) => {}
            }
        }
        Err(telling.unwrap_or_else(|| Misfit::new("is not null".into())))
    }

    /// Consumers pass over members that the record lacks. But an object with only such members
    /// would be read as an empty record, as an envelope would under the schema of a point.
    fn fits_record(&self, record: &Value, members: &Map<String, Value>) -> Result<(), Misfit> {
        let fields = list(&record["fields"]);
        let name_of = |field| Value::get(field, "name")?.as_str();
        let is_known = |field| name_of(field).is_some_and(|name| members.contains_key(name));
        if !members.is_empty() && !fields.is_empty() && !fields.iter().any(is_known) {
            return Err(Misfit::new("has none of the schema's fields".into()));
        }
        for field in fields {
            let name = name_of(field).unwrap_or_default();
            let checked = match members.get(name) {
                Some(member) => self.fits(&field["type"], member),
                None if field.get("default").is_some() => Ok(()),
                None => (self.fits(&field["type"], &Value::Null))
                    .map_err(|_| Misfit::new("is missing".into())),
            };
            checked.map_err(|misfit| misfit.under(name))?;
        }
        Ok(())
    }
}

fn collect_named(schema: &Value, namespace: &str, named: &mut HashMap<String, Value>) {
    let mut namespace = schema["namespace"].as_str().unwrap_or(namespace);
    if let Some("record" | "enum" | "fixed") = schema["type"].as_str()
        && let Some(mut name) = schema["name"].as_str()
    {
        (namespace, name) = name.rsplit_once('.').unwrap_or((namespace, name));
        named.insert(format!("{namespace}.{name}"), schema.clone());
        named.entry(name.into()).or_insert_with(|| schema.clone());
    }
    let fields = list(&schema["fields"]).iter().map(|field| &field["type"]);
    let parts = ["type", "items", "values"].map(|key| schema.get(key));
    for part in (list(schema).iter().chain(fields)).chain(parts.into_iter().flatten()) {
        collect_named(part, namespace, named);
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "an array",
        Value::Object(_) => "an object",
    }
}

impl Misfit {
    fn new(fault: String) -> Self {
        Self {
            path: String::new(),
            fault,
            is_of_the_whole: true,
        }
    }

    fn under(self, step: impl fmt::Display) -> Self {
        Self {
            path: format!("/{step}{}", self.path),
            is_of_the_whole: false,
            ..self
        }
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_of_the_whole {
            true => write!(f, "the message {}", self.fault),
            false => write!(f, "{} {}", self.path, self.fault),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCHEMA: &str = r#"{"type": "record", "name": "Point", "namespace": "net.Outer$", "fields": [
        {"name": "id", "type": "int"},
        {"name": "unit", "type": "string", "default": ""},
        {"name": "kind", "type": ["null", {"type": "enum", "name": "Kind", "symbols": ["UP"]}]},
        {"name": "tags", "type": ["null", {"type": "map", "values": "Kind"}]},
        {"name": "parts", "type": ["null", {"type": "array", "items": "net.Outer$.Point"}]}
    ]}"#;

    #[test]
    fn a_misfit_names_its_place() {
        let schema = JsonSchema::parse(SCHEMA).unwrap();
        for (body, expected) in [
            (r#"{"id":1,"other":[]}"#, ""),
            (
                r#"{"id":1,"tags":{"a":"UP"},"parts":[{"id":2,"kind":null}]}"#,
                "",
            ),
            (r#"{"id":1} {"id":2}"#, "the message is not JSON"),
            (r#"[{"id":1}]"#, "the message is an array, where"),
            (r#"{"Events":[]}"#, "the message has none of"),
            (r#"{"unit":"B"}"#, "/id is missing"),
            (
                r#"{"id":"1"}"#,
                "/id is a string, where the schema has the type int",
            ),
            (r#"{"id":2147483648}"#, "/id is a number"),
            (r#"{"id":1,"unit":null}"#, "/unit is null"),
            (r#"{"id":1,"tags":{"a":"DOWN"}}"#, "/tags/a is a string"),
            (
                r#"{"id":1,"parts":[{"id":2},{"id":0.5}]}"#,
                "/parts/1/id is a number",
            ),
        ] {
            let misfit = schema.check(body.as_bytes()).err();
            let text = misfit.map_or(String::new(), |it| it.to_string());
            let is_right = text.starts_with(expected) && text.is_empty() == expected.is_empty();
            assert!(is_right, "{body}: {text}");
        }
    }
}
