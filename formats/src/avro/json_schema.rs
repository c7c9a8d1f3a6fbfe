//! An Avro schema as the JSON Schema of its decoded records, so that a reader of types needs to
//! know only one language.

use serde_json::{Map, Value, json};

use super::plan::{Field, Node, Plan};

/// Our own keyword, as JSON Schema has none for it. Its value is `[precision, scale]`.
pub const DECIMAL_KEYWORD: &str = "sdp.decimal";

pub fn of(plan: &Plan) -> Value {
    let record = |(index, fields): (usize, &Vec<Field>)| {
        let properties = fields.iter().map(|it| (it.name.clone(), of_node(&it.node)));
        let schema = json!({"type": "object", "properties": Map::from_iter(properties)});
        (index.to_string(), schema)
    };
    let mut schema = of_node(&plan.root);
    schema["$defs"] = Map::from_iter(plan.records.iter().enumerate().map(record)).into();
    schema
}

fn of_node(node: &Node) -> Value {
    match node {
        Node::Null => json!({"type": "null"}),
        Node::Boolean => json!({"type": "boolean"}),
        Node::Int | Node::Long => json!({"type": "integer"}),
        Node::Float | Node::Double | Node::BigDecimal => json!({"type": "number"}),
        Node::Bytes | Node::String | Node::Fixed(_) | Node::Enum(_) | Node::Uuid => {
            json!({"type": "string"})
        }
        Node::Date => json!({"type": "string", "format": "date"}),
        Node::Timestamp { .. } => json!({"type": "string", "format": "date-time"}),
        Node::Decimal(it) => json!({"type": "number", DECIMAL_KEYWORD: [it.precision, it.scale]}),
        Node::Array(item) => json!({"type": "array", "items": of_node(item)}),
        Node::Map(value) => json!({"type": "object", "additionalProperties": of_node(value)}),
        Node::Union(branches) => json!({"anyOf": Vec::from_iter(branches.iter().map(of_node))}),
        Node::Record(index) => json!({"$ref": format!("#/$defs/{index}")}),
    }
}
