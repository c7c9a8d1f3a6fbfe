//! The types that `columns`, JSON Schemas and Avro schemas give to fields.

use sdp_formats::avro::Decoder;
use sdp_formats::json::Types;
use serde_json::{Map, Value};

use crate::kind::Kind;

/// A schema can refer to itself, and a small one can branch without end.
const MAX_DEPTH: usize = 32;
const MAX_STEPS: usize = 10_000;

pub struct Declared<'a> {
    configured: &'a [(String, Kind)],
    by_schemas: Vec<(String, Kind)>,
}

impl<'a> Declared<'a> {
    pub fn new(configured: &'a [(String, Kind)]) -> Self {
        Self {
            configured,
            by_schemas: Vec::new(),
        }
    }

    /// In the order of precedence.
    pub fn all(&self) -> impl Iterator<Item = (&str, Kind)> {
        self.configured
            .iter()
            .chain(&self.by_schemas)
            .map(|(field, kind)| (&**field, *kind))
    }

    pub fn configured(&self, field: &str) -> Option<Kind> {
        self.configured
            .iter()
            .find(|(name, _)| name == field)
            .map(|it| it.1)
    }

    pub fn add_avro(&mut self, schema: &Decoder) {
        schema
            .fields()
            .for_each(|(field, types)| self.add(field, types));
    }

    pub fn add_json_schema(&mut self, text: &str) {
        let root = &serde_json::from_str(text).unwrap_or_default();
        let mut fields = Map::new();
        Walk::new(root).types(root, 0, &mut |_, schema| {
            let properties = schema["properties"].as_object().into_iter().flatten();
            fields.extend(properties.map(|(name, _)| (name.clone(), Value::Null)));
            None
        });
        for field in fields.keys() {
            let types = Walk::new(root).types(root, 0, &mut |walk, schema| {
                walk.types(schema["properties"].get(field)?, 0, &mut |_, schema| {
                    own_types(schema)
                })
            });
            self.add(field, types.unwrap_or(Types::ANY));
        }
    }

    /// A mixture declares nothing: as JSON, its strings would gain quotes.
    fn add(&mut self, field: &str, types: Types) {
        let kind = match types {
            Types::BOOLEAN => Kind::Boolean,
            Types::INTEGER => Kind::Long,
            Types::NUMBER => Kind::Double,
            Types::STRING => Kind::String,
            Types::NESTED => Kind::Json,
            _ => return,
        };
        self.by_schemas.push((field.to_owned(), kind));
    }
}

struct Walk<'a> {
    root: &'a Value,
    steps: usize,
}

/// What one schema says by its own keywords, if anything.
type Ask<'f, 'a> = &'f mut dyn FnMut(&mut Walk<'a>, &'a Value) -> Option<Types>;

impl<'a> Walk<'a> {
    fn new(root: &'a Value) -> Self {
        Self { root, steps: 0 }
    }

    /// What `ask` finds in `schema` and in those that it is made of.
    fn types(&mut self, schema: &'a Value, depth: usize, ask: Ask<'_, 'a>) -> Option<Types> {
        self.steps += 1;
        if depth > MAX_DEPTH || self.steps > MAX_STEPS {
            return None;
        }
        let list = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
        let target = schema["$ref"].as_str().and_then(|it| self.resolve(it));
        let mut all = Vec::from_iter(ask(self, schema));
        for part in list("allOf").chain(target) {
            all.extend(self.types(part, depth + 1, ask));
        }
        for keyword in ["oneOf", "anyOf"] {
            let choices = list(keyword).filter_map(|part| self.types(part, depth + 1, ask));
            all.extend(choices.reduce(Types::or));
        }
        all.into_iter().reduce(Types::and)
    }

    fn resolve(&self, reference: &str) -> Option<&'a Value> {
        let pointer = reference.split_once('#').map(|(_, pointer)| pointer);
        let named = |schema: &&Value| {
            schema["$id"] == reference || pointer.is_some_and(|name| schema["$anchor"] == name)
        };
        let mut definitions = ["$defs", "definitions"]
            .into_iter()
            .filter_map(|it| self.root[it].as_object())
            .flat_map(Map::values);
        pointer
            .and_then(|it| self.root.pointer(it))
            .or_else(|| definitions.find(named))
    }
}

fn own_types(schema: &Value) -> Option<Types> {
    let of_name = |name: &Value| match name.as_str() {
        Some("null") => Types::NONE,
        Some("boolean") => Types::BOOLEAN,
        Some("integer") => Types::INTEGER,
        Some("number") => Types::NUMBER,
        Some("string") => Types::STRING,
        _ => Types::NESTED,
    };
    let of_value = |value: &Value| match value {
        Value::Null => Types::NONE,
        Value::Bool(_) => Types::BOOLEAN,
        Value::Number(number) if number.is_f64() => Types::NUMBER,
        Value::Number(_) => Types::INTEGER,
        Value::String(_) => Types::STRING,
        _ => Types::NESTED,
    };
    match (schema.get("type"), schema["enum"].as_array()) {
        (Some(Value::Array(names)), _) => names.iter().map(of_name).reduce(Types::or),
        (Some(name), _) => Some(of_name(name)),
        (None, Some(values)) => values.iter().map(of_value).reduce(Types::or),
        (None, None) => schema.get("const").map(of_value),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shown(declared: &Declared<'_>) -> String {
        let all = declared
            .all()
            .map(|(field, kind)| format!("{field}:{}", kind.name()));
        all.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn types_follow_references_combinations_and_nullable_forms() {
        let schema = json!({
            "$ref": "#/$defs/point",
            "allOf": [{"properties": {"a": {"type": "number"}}}, {"properties": {"a": {"type": "integer"}}}],
            "oneOf": [{"properties": {"b": {"type": "integer"}}}, {"properties": {"b": {"type": "number"}}}, {}],
            "$defs": {
                "id": {"$ref": "#/$defs/text"},
                "text": {"$anchor": "text", "type": "string"},
                "loop": {"allOf": [{"$ref": "#/$defs/loop"}, {"$ref": "#/$defs/loop"}]},
                "point": {"properties": {
                    "c": {"$ref": "#/$defs/id"},
                    "d": {"oneOf": [{"type": "null"}, {"allOf": [{"type": "boolean"}]}]},
                    "e": {"type": ["null", "number"]},
                    "f": {"enum": [1, 2, null]},
                    "g": {"anyOf": [{"type": "object"}, {"type": "array"}]},
                    "h": {"$ref": "#text"},
                    "mixed": {"type": ["string", "number"]},
                    "free": {},
                    "endless": {"$ref": "#/$defs/loop"},
                }},
            },
        });
        let mut declared = Declared::new(&[]);
        declared.add_json_schema(&schema.to_string());
        assert_eq!(
            shown(&declared),
            "a:long c:string d:boolean e:double f:long g:json h:string b:double"
        );
    }

    #[test]
    fn avro_gives_its_own_types() {
        let field = |name, kind: Value| json!({"name": name, "type": kind});
        let fields = [
            field("a", json!(["null", "double"])),
            field("b", json!("int")),
            field("c", json!({"type": "array", "items": "int"})),
            field("mixed", json!(["string", "long"])),
        ];
        let schema = json!({"type": "record", "name": "p", "fields": fields}).to_string();
        let mut declared = Declared::new(&[]);
        declared.add_avro(&Decoder::new(Some(&schema)).unwrap());
        assert_eq!(shown(&declared), "a:double b:long c:json");
    }
}
