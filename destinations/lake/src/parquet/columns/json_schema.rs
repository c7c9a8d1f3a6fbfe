//! The types that a JSON Schema gives to a point's fields.

use sdp_formats::avro::DECIMAL_KEYWORD;
use serde_json::{Map, Value};

use super::names::is_fit_name;
use crate::kind::{Column, Kind, MAX_NESTING};

/// A small schema can branch without end.
const MAX_DEPTH: usize = 96;
const MAX_STEPS: usize = 100_000;

/// A bit for each of JSON's types. Null has none, as any column holds it.
const BOOLEAN: u8 = 1;
const INTEGER: u8 = 2;
/// Integers too.
const NUMBER: u8 = 6;
const STRING: u8 = 8;
const OBJECT: u8 = 16;
const ARRAY: u8 = 32;

/// A field that may be of several kinds is left out: as JSON, its strings would gain quotes.
pub fn fields(schema: &Value) -> Vec<Column> {
    let mut walk = Walk {
        root: schema,
        path: Vec::new(),
        steps: 0,
    };
    let properties = walk.shape(schema).properties.into_iter();
    let typed = |(name, shape): (String, Shape)| Some(Column::new(name, shape.kind(0)?));
    properties.filter_map(typed).collect()
}

/// What a schema says of a value. Each part is empty if it says nothing of that.
#[derive(Default)]
struct Shape {
    types: Option<u8>,
    /// A timestamp, a date or a decimal.
    format: Option<Kind>,
    properties: Vec<(String, Shape)>,
    other_properties: Option<Box<Shape>>,
    items: Option<Box<Shape>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Join {
    Both,
    Either,
}

impl Shape {
    fn join(mut self, other: Self, how: Join) -> Self {
        self.format = match (self.format, other.format) {
            (own, others) if how == Join::Both => own.or(others),
            (own, None) if other.types.is_none_or(|it| it == 0) => own,
            (None, others) if self.types.is_none_or(|it| it == 0) => others,
            (own, others) => own.filter(|it| Some(it) == others.as_ref()),
        };
        let types = self.types.into_iter().chain(other.types);
        self.types = types.reduce(|a, b| if how == Join::Both { a & b } else { a | b });
        // A schema names each of its own properties once.
        let own = self.properties.len();
        for (name, shape) in other.properties {
            match self.properties[..own].iter_mut().find(|it| it.0 == name) {
                Some((_, known)) => *known = std::mem::take(known).join(shape, how),
                None => self.properties.push((name, shape)),
            }
        }
        let join = |own: Option<Box<Self>>, others: Option<Box<Self>>| {
            (own.into_iter().chain(others)).reduce(|a, b| a.join(*b, how).into())
        };
        self.other_properties = join(self.other_properties, other.other_properties);
        self.items = join(self.items, other.items);
        self
    }

    fn kind(self, depth: usize) -> Option<Kind> {
        let inner = |shape: Option<Box<Self>>| Some(Box::new(shape?.kind(depth + 1)?));
        let implied = (!self.properties.is_empty()).then_some(OBJECT);
        Some(match (self.types.or(implied)?, self.format) {
            (STRING, Some(time @ (Kind::Timestamp | Kind::Date))) => time,
            (NUMBER, Some(decimal @ Kind::Decimal { .. })) => decimal,
            (BOOLEAN, _) => Kind::Boolean,
            (INTEGER, _) => Kind::Long,
            (NUMBER, _) => Kind::Double,
            (STRING, _) => Kind::String,
            (OBJECT | ARRAY, _) if depth >= MAX_NESTING => Kind::Json,
            (ARRAY, _) => inner(self.items).map_or(Kind::Json, Kind::List),
            (OBJECT, _) => match struct_fields(self.properties, depth + 1) {
                none if none.is_empty() => {
                    inner(self.other_properties).map_or(Kind::Json, Kind::Map)
                }
                fields => Kind::Struct(fields),
            },
            (nested, _) if nested == OBJECT | ARRAY => Kind::Json,
            _ => return None,
        })
    }
}

fn struct_fields(properties: Vec<(String, Shape)>, depth: usize) -> Vec<Column> {
    let mut names = std::collections::HashSet::new();
    let properties = properties.into_iter();
    let fit = properties.filter(|(name, _)| is_fit_name(name) && names.insert(name.to_lowercase()));
    fit.map(|(name, shape)| Column::new(name, shape.kind(depth).unwrap_or(Kind::Json)))
        .collect()
}

struct Walk<'a> {
    root: &'a Value,
    /// The schemas that lead to the present one. One that contains itself says nothing there.
    path: Vec<&'a Value>,
    steps: usize,
}

impl<'a> Walk<'a> {
    fn shape(&mut self, schema: &'a Value) -> Shape {
        self.steps += 1;
        let is_within_itself = self.path.iter().any(|it| std::ptr::eq(*it, schema));
        if is_within_itself || self.path.len() > MAX_DEPTH || self.steps > MAX_STEPS {
            return Shape::default();
        }
        self.path.push(schema);
        let list = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
        let target = schema["$ref"].as_str().and_then(|it| self.resolve(it));
        let mut shape = self.own_shape(schema);
        for part in list("allOf").chain(target) {
            shape = shape.join(self.shape(part), Join::Both);
        }
        for keyword in ["oneOf", "anyOf"] {
            let choices = list(keyword).map(|part| self.shape(part));
            let either = choices.reduce(|a, b| a.join(b, Join::Either));
            shape = shape.join(either.unwrap_or_default(), Join::Both);
        }
        self.path.pop();
        shape
    }

    fn own_shape(&mut self, schema: &'a Value) -> Shape {
        let mut inner = |keyword: &str| {
            let own = schema.get(keyword).filter(|it| it.is_object());
            own.map(|it| Box::new(self.shape(it)))
        };
        // The items of a tuple each have a type of their own.
        let items = inner("items").filter(|_| schema.get("prefixItems").is_none());
        let other_properties = inner("additionalProperties");
        let properties = schema["properties"].as_object().into_iter().flatten();
        let properties = properties.map(|(name, it)| (name.clone(), self.shape(it)));
        Shape {
            types: own_types(schema),
            format: own_format(schema),
            properties: properties.collect(),
            other_properties,
            items,
        }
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

fn own_format(schema: &Value) -> Option<Kind> {
    let decimal = &schema[DECIMAL_KEYWORD];
    match schema["format"].as_str() {
        Some("date-time") => Some(Kind::Timestamp),
        Some("date") => Some(Kind::Date),
        _ => Kind::decimal(decimal[0].as_u64()?, decimal[1].as_u64()?),
    }
}

fn own_types(schema: &Value) -> Option<u8> {
    let of_name = |name: &Value| match name.as_str() {
        Some("boolean") => BOOLEAN,
        Some("integer") => INTEGER,
        Some("number") => NUMBER,
        Some("string") => STRING,
        Some("object") => OBJECT,
        Some("array") => ARRAY,
        _ => 0,
    };
    let of_value = |value: &Value| match value {
        Value::Null => 0,
        Value::Bool(_) => BOOLEAN,
        Value::Number(number) if number.is_f64() => NUMBER,
        Value::Number(_) => INTEGER,
        Value::String(_) => STRING,
        Value::Object(_) => OBJECT,
        Value::Array(_) => ARRAY,
    };
    match (schema.get("type"), schema["enum"].as_array()) {
        (Some(Value::Array(names)), _) => names.iter().map(of_name).reduce(|a, b| a | b),
        (Some(name), _) => Some(of_name(name)),
        (None, Some(values)) => values.iter().map(of_value).reduce(|a, b| a | b),
        (None, None) => schema.get("const").map(of_value),
    }
}

#[cfg(test)]
mod tests {
    use sdp_formats::avro::Decoder;
    use serde_json::json;

    use super::*;

    fn shown(schema: &Value) -> String {
        Kind::Struct(fields(schema)).to_string()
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
        assert_eq!(
            shown(&schema),
            "struct<a: long, c: string, d: boolean, e: double, f: long, g: json, h: string, b: double>"
        );
    }

    #[test]
    fn nested_types_and_times_are_real_and_a_recursion_ends_in_json() {
        let date = json!({"type": "string", "format": "date"});
        let schema = json!({
            "$defs": {"node": {"type": "object", "properties": {"due": date, "Due": date, "next": {"$ref": "#/$defs/node"}}}},
            "properties": {
                "at": {"anyOf": [{"type": "null"}, {"type": "string", "format": "date-time"}]},
                "text": {"anyOf": [date, {"type": "string"}]},
                "nodes": {"type": "array", "items": {"$ref": "#/$defs/node"}},
                "tags": {"type": "object", "additionalProperties": {"type": "integer"}},
                "any": {"type": "array"},
            },
        });
        assert_eq!(
            shown(&schema),
            "struct<at: timestamp, text: string, nodes: list<struct<due: date, next: json>>, \
             tags: map<string, long>, any: json>"
        );
    }

    #[test]
    fn avro_gives_its_own_types() {
        let field = |name, kind: Value| json!({"name": name, "type": kind});
        let money = json!({"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2});
        let fields = [
            field("a", json!(["null", "double"])),
            field("b", json!({"type": "int", "logicalType": "date"})),
            field("c", json!({"type": "array", "items": ["null", money]})),
            field("d", json!({"type": "map", "values": "int"})),
            field("mixed", json!(["string", "long"])),
        ];
        let schema = json!({"type": "record", "name": "p", "fields": fields}).to_string();
        assert_eq!(
            shown(&Decoder::new(Some(&schema)).unwrap().json_schema()),
            "struct<a: double, b: date, c: list<decimal(12,2)>, d: map<string, long>>"
        );
    }
}
