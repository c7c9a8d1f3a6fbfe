//! A registry's JSON Schema and those that it refers to, as one document.

use anyhow::Context;
use serde_json::Value;

/// What a registry takes a schema for that does not say.
const DEFAULT_DRAFT: &str = "http://json-schema.org/draft-07/schema#";

/// `others` are the names and texts of the references.
pub(super) fn bundle(text: &str, others: &[(String, String)]) -> anyhow::Result<String> {
    let mut root: Value = serde_json::from_str(text).context("this is not JSON")?;
    let parse = |(name, text): &(String, String)| {
        serde_json::from_str(text).with_context(|| format!("its reference {name} is not JSON"))
    };
    let mut parts: Vec<Value> = others.iter().map(parse).collect::<anyhow::Result<_>>()?;
    let ids: Vec<Value> = parts.iter().map(|part| part["$id"].clone()).collect();
    let place_of = |document: &str| {
        let names = others.iter().map(|(name, _)| name);
        let ends_alike = |name: &String| {
            name.ends_with(&format!("/{}", document.trim_start_matches("./")))
                || document.ends_with(&format!("/{name}"))
        };
        let exact = names
            .clone()
            .zip(&ids)
            .position(|(name, id)| name == document || id == document);
        exact
            .or_else(|| names.clone().position(ends_alike))
            .map(|at| format!("/definitions/sdp-{at}"))
    };
    redirect(&mut root, "", &place_of);
    for (at, part) in parts.iter_mut().enumerate() {
        redirect(part, &format!("/definitions/sdp-{at}"), &place_of);
        if let Some(part) = part.as_object_mut() {
            part.retain(|keyword, _| !matches!(&**keyword, "$id" | "id" | "$schema"));
        }
    }
    if let Some(root) = root.as_object_mut() {
        root.entry("$schema").or_insert(DEFAULT_DRAFT.into());
        let definitions = root
            .entry("definitions")
            .or_insert(Value::Object(Default::default()));
        let parts = parts
            .into_iter()
            .enumerate()
            .map(|(at, part)| (format!("sdp-{at}"), part));
        definitions
            .as_object_mut()
            .context("its `definitions` is not an object")?
            .extend(parts);
    }
    Ok(root.to_string())
}

/// Points each `$ref` at where its document now is. `own_place` is that of this one.
fn redirect(schema: &mut Value, own_place: &str, place_of: &impl Fn(&str) -> Option<String>) {
    if let Some(Value::String(reference)) = schema.get_mut("$ref") {
        let (document, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        let place = if document.is_empty() {
            Some(own_place.to_owned())
        } else {
            place_of(document)
        };
        if let Some(place) = place.filter(|_| pointer.is_empty() || pointer.starts_with('/')) {
            *reference = format!("#{place}{pointer}");
        }
    }
    match schema {
        Value::Object(members) => members
            .values_mut()
            .for_each(|it| redirect(it, own_place, place_of)),
        Value::Array(items) => items
            .iter_mut()
            .for_each(|it| redirect(it, own_place, place_of)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use sdp_engine::Rules as _;
    use serde_json::json;

    use super::bundle;
    use crate::schema::rules::Rules;

    #[test]
    fn references_are_followed_and_a_schema_without_a_draft_is_of_draft_7() {
        let root = json!({"properties": {
            "device": {"$ref": "device.json"},
            "pair": {"items": [{"type": "integer"}]},
        }});
        let device = json!({"$id": "https://example.net/device.json", "properties": {
            "id": {"$ref": "#/definitions/id"},
            "site": {"$ref": "common.json#/definitions/name"},
        }, "definitions": {"id": {"type": "integer"}}});
        let common = json!({"definitions": {"name": {"type": "string"}}});
        let others = [("device.json", device), ("common.json", common)]
            .map(|(name, it)| (name.into(), it.to_string()));
        let rules = Rules::new(&bundle(&root.to_string(), &others).unwrap()).unwrap();
        assert_eq!(
            rules.check(br#"{"device":{"id":1,"site":"a"},"pair":[1,"b"]}"#),
            Ok(())
        );
        for bad in [
            r#"{"device":{"id":"1"}}"#,
            r#"{"device":{"site":1}}"#,
            r#"{"pair":["a"]}"#,
        ] {
            assert!(rules.check(bad.as_bytes()).is_err(), "{bad}");
        }
    }
}
