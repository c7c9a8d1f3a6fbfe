//! What a mapping makes of `value`. SDP sends it as text, which a server left to itself compares
//! letter by letter.

use sdp_formats::json::{Scalar, members};
use serde_json::Value;

use super::wildcard::overlap;

const FIELD: &str = "value";
const NARROW_TYPES: [&str; 8] = [
    "float",
    "half_float",
    "scaled_float",
    "long",
    "unsigned_long",
    "integer",
    "short",
    "byte",
];
const TEXT_TYPES: [&str; 4] = ["text", "keyword", "match_only_text", "wildcard"];

#[derive(Clone, Debug, PartialEq)]
pub enum ValueMapping {
    Double,
    /// A type of number that rounds some values.
    Narrow(String),
    Text(String),
    /// The first document will decide, and SDP's make it text.
    Unmapped,
    /// Someone has chosen a use for it that we cannot judge, such as not to index it.
    Other,
}

impl ValueMapping {
    /// `layers` are merged as the server does it: a later one overrides an earlier one.
    pub fn of(layers: &[&Value]) -> Self {
        let last = |pointer: &str| layers.iter().rev().find_map(|it| it.pointer(pointer));
        // A runtime field hides the indexed one of its name.
        if let Some(field) = last("/runtime/value").or_else(|| last("/properties/value")) {
            return Self::of_field(field);
        }
        let is_off = |it: &Value| *it == false || *it == "false" || *it == "strict";
        if last("/dynamic").is_some_and(is_off) || last("/enabled").is_some_and(is_off) {
            return Self::Other;
        }
        let lists = layers
            .iter()
            .filter_map(|it| it["dynamic_templates"].as_array());
        let mut rules = lists
            .flatten()
            .filter_map(|it| it.as_object()?.values().next());
        match rules.find(|rule| may_apply(rule)) {
            Some(rule) if is_regex(rule) => Self::Other,
            Some(rule) => match Self::of_field(rule.get("runtime").unwrap_or(&rule["mapping"])) {
                number @ (Self::Double | Self::Narrow(_)) => number,
                _ => Self::Unmapped,
            },
            None => Self::Unmapped,
        }
    }

    fn of_field(field: &Value) -> Self {
        match field["type"].as_str() {
            Some("double") => Self::Double,
            Some(kind) if NARROW_TYPES.contains(&kind) => Self::Narrow(kind.into()),
            Some(kind) if TEXT_TYPES.contains(&kind) => Self::Text(kind.into()),
            _ => Self::Other,
        }
    }

    pub fn is_wrong(&self) -> bool {
        matches!(self, Self::Text(_) | Self::Unmapped)
    }
}

fn is_regex(rule: &Value) -> bool {
    rule["match_pattern"] == "regex"
}

/// Whether a dynamic template takes `value` when it is text. A regular expression may.
fn may_apply(rule: &Value) -> bool {
    let matches = |key: &str, text: &str| {
        let one_or_more = rule.get(key)?;
        let patterns = (one_or_more.as_array()).map_or(std::slice::from_ref(one_or_more), |it| it);
        Some((patterns.iter().filter_map(Value::as_str)).any(|it| overlap(it, text)))
    };
    let passes = |key: &str, opposite: &str, text: &str| {
        matches(key, text) != Some(false) && matches(opposite, text) != Some(true)
    };
    let takes_name =
        || passes("match", "unmatch", FIELD) && passes("path_match", "path_unmatch", FIELD);
    passes("match_mapping_type", "unmatch_mapping_type", "string")
        && (is_regex(rule) || takes_name())
}

/// Only such a point can be harmed by the mapping of `value`.
pub fn has_numeric_value(point: &[u8]) -> bool {
    let is_number = |json: &[u8]| match Scalar::of(json) {
        Scalar::Text(text) => text.parse().is_ok_and(f64::is_finite),
        _ => matches!(json, [b'-' | b'0'..=b'9', ..]),
    };
    members(point).any(|it| it.name == FIELD.as_bytes() && is_number(it.value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::ValueMapping::*;
    use super::*;

    #[test]
    fn a_mapping_is_read_as_the_server_would_apply_it() {
        let typed = |kind: &str| json!({"properties": {"value": {"type": kind}}});
        let by_rule = |rule: Value| json!({"dynamic_templates": [{"name": rule}]});
        let double = json!({"type": "double"});
        let hidden = json!({"runtime": {"value": double}});
        let by_name = by_rule(json!({"match": ["x", "val*"], "mapping": double}));
        let for_integers = by_rule(json!({"match_mapping_type": "long", "mapping": double}));
        let but_value = by_rule(json!({"unmatch": "value", "mapping": double}));
        let as_keywords = by_rule(json!({"mapping": {"type": "keyword"}}));
        let by_regex = by_rule(json!({"match_pattern": "regex", "match": "v.+"}));
        for (layers, expected) in [
            (vec![], Unmapped),
            (vec![typed("text"), typed("double"), json!({})], Double),
            (vec![typed("keyword")], Text("keyword".into())),
            (vec![typed("float")], Narrow("float".into())),
            (vec![hidden, typed("text")], Double),
            (vec![json!({"dynamic": "false"})], Other),
            (vec![for_integers, by_name.clone()], Double),
            (vec![but_value], Unmapped),
            (vec![as_keywords, by_name], Unmapped),
            (vec![by_regex], Other),
        ] {
            let found = ValueMapping::of(&Vec::from_iter(&layers));
            assert_eq!(found, expected, "{layers:?}");
        }
    }
}
