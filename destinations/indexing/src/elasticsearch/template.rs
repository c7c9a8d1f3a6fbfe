//! Our index template: the shipped file's mappings, with a publisher's own patterns.

use serde_json::{Value, json};

use super::index_name::{DIGITS, IndexName};

const SHIPPED: &str = include_str!("../../../../config/elasticsearch-template.json");

/// It has the lowest priority, so that any template which a user adds later wins over it.
pub struct Template {
    pub name: String,
    pub patterns: Vec<String>,
}

impl Template {
    pub fn for_topic(topic: &IndexName) -> Self {
        Self::new(topic.pattern(), topic.wildcards())
    }

    /// No index has an alias's name. A rollover counts up the number that ends its index's name,
    /// and may change a date before that.
    pub fn for_alias(alias: &str, write_index: &str) -> Self {
        let stem = write_index.trim_end_matches(|c: char| c.is_ascii_digit() || "-.".contains(c));
        let patterns = match write_index[stem.len()..].starts_with('-') {
            true => DIGITS.chars().map(|it| format!("{stem}-{it}*")).collect(),
            false => vec![write_index.to_owned()],
        };
        Self::new(alias, patterns)
    }

    fn new(topic: &str, patterns: Vec<String>) -> Self {
        Self {
            name: format!("sdp-forwarder-{}", topic.replace('%', "").to_lowercase()),
            patterns,
        }
    }

    pub fn body(&self) -> Value {
        json!({"index_patterns": self.patterns, "template": index_body()})
    }
}

/// What makes one index as the template would.
pub fn index_body() -> Value {
    let shipped: Value = serde_json::from_str(SHIPPED).unwrap_or_default();
    shipped["template"].clone()
}

pub fn value_field() -> Value {
    index_body()["mappings"]["properties"]["value"].clone()
}
