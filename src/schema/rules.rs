//! One version of the schema, compiled.

use serde_json::Value;

/// A cause quotes field names, which are the sender's to choose.
const MAX_CAUSE_CHARS: usize = 400;

pub(crate) struct Rules {
    text: String,
    validator: jsonschema::Validator,
}

impl Rules {
    pub fn new(text: &str) -> Result<Self, String> {
        let document: Value =
            serde_json::from_str(text).map_err(|cause| format!("this is not JSON: {cause}"))?;
        let validator = jsonschema::validator_for(&document).map_err(|cause| {
            let at = cause.instance_path();
            format!("this is not a self-contained JSON Schema: at \"{at}\", {cause}")
        })?;
        Ok(Self {
            text: text.to_owned(),
            validator,
        })
    }
}

impl sdp_engine::Rules for Rules {
    fn text(&self) -> &str {
        &self.text
    }

    /// The error names the field and the rule.
    fn check(&self, point: &[u8]) -> Result<(), String> {
        if self.text == "{}" {
            return Ok(());
        }
        let point: Value = serde_json::from_slice(point)
            .map_err(|cause| format!("the point cannot be checked against the schema: {cause}"))?;
        if self.validator.is_valid(&point) {
            return Ok(());
        }
        self.validator.validate(&point).map_err(|error| {
            let subject = match error.instance_path().as_str() {
                "" => "the point".to_owned(),
                path => format!("field {path}"),
            };
            let (rule, why) = (error.schema_path(), error.masked());
            let cause = format!("{subject} breaks the schema's rule {rule}: {why}");
            cause.chars().take(MAX_CAUSE_CHARS).collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use sdp_engine::Rules as _;

    use super::Rules;

    const SCHEMA: &str = r#"{"required":["id"],"properties":{"value":{"maximum":9}}}"#;

    #[test]
    fn a_cause_names_the_field_and_the_rule_but_not_the_value() {
        let rules = Rules::new(SCHEMA).unwrap();
        assert_eq!(rules.check(br#"{"id":1,"value":9}"#), Ok(()));
        let cause = rules.check(br#"{"id":1,"value":31337}"#).unwrap_err();
        assert!(
            cause.starts_with("field /value breaks the schema's rule /properties/value/maximum")
        );
        assert!(!cause.contains("31337"));
        let cause = rules.check(b"{}").unwrap_err();
        assert!(cause.contains("/required") && cause.contains("\"id\""));
    }

    #[test]
    fn a_schema_that_points_elsewhere_is_refused() {
        for text in [r#"{"$ref":"other.json"}"#, r#"{"type":"whole"}"#, "{"] {
            assert!(Rules::new(text).is_err(), "{text}");
        }
    }
}
