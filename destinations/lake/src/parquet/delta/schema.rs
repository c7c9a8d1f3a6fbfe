//! A table's columns and rules, as its `metaData` and `protocol` give them.

use anyhow::{Context, bail, ensure};
use sdp_formats::text::printable;
use serde_json::{Value, json};

use crate::kind::{Column, Kind};
use crate::parquet::columns::{Columns, OF_FOLDERS, is_of_folders};

/// Delta has no unsigned type. Its readers take Parquet's for this one.
pub const UNSIGNED: Kind = Kind::Decimal {
    precision: 20,
    scale: 0,
};
/// In a field's metadata: its text is JSON.
const IS_JSON_KEY: &str = "sdp.json";
const DEFAULT_CHECKPOINT_INTERVAL: u64 = 10;
/// They ask nothing of a writer that only adds files, unless the table has one of [`RULES`].
const WRITER_FEATURES: [&str; 13] = [
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "columnMapping",
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    "invariants",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
];
/// The beginnings of the properties, of a table or a field, that a writer would have to obey.
const RULES: [&str; 6] = [
    "delta.constraints.",
    "delta.invariants",
    "delta.generationExpression",
    "delta.identity.",
    "delta.columnMapping.physicalName",
    "CURRENT_DEFAULT",
];

pub struct Schema {
    metadata: Value,
    /// What `schemaString` holds.
    root: Value,
    pub columns: Columns,
}

impl Schema {
    /// That of a new table without columns, but for those of the folders.
    pub fn new(created_ms: u64) -> Self {
        let id = format!("{:032x}", fastrand::u128(..));
        let id = [0..8, 8..12, 12..16, 16..20, 20..32]
            .map(|digits| &id[digits])
            .join("-");
        let folder =
            |name| json!({"name": name, "type": "integer", "nullable": true, "metadata": {}});
        Self {
            metadata: json!({
                "id": id,
                "format": {"provider": "parquet", "options": {}},
                "partitionColumns": OF_FOLDERS,
                "createdTime": created_ms,
                // Rows are found by the statistics of their ids, wherever those columns stand.
                "configuration": {"delta.dataSkippingNumIndexedCols": "-1"},
            }),
            root: json!({"type": "struct", "fields": OF_FOLDERS.map(folder)}),
            columns: Columns::default(),
        }
    }

    /// Fails if adding files as we do would break the table.
    pub fn read(protocol: &Value, mut metadata: Value) -> anyhow::Result<Self> {
        let cannot = |what: String| {
            format!(
                "the table {}, which this program cannot write; undo that, or choose another `path`",
                printable(&what)
            )
        };
        let version = &protocol["minWriterVersion"];
        ensure!(
            version.as_u64().is_some_and(|it| it <= 7),
            cannot(format!("has writer version {version}"))
        );
        let mut features = protocol["writerFeatures"].as_array().into_iter().flatten();
        if let Some(feature) = features.find(|it| !WRITER_FEATURES.iter().any(|known| *it == known))
        {
            bail!(cannot(format!("has the feature {feature}")));
        }
        let by = &metadata["partitionColumns"];
        ensure!(
            *by == json!(OF_FOLDERS),
            cannot(format!("is partitioned by {by}"))
        );
        let text = metadata["schemaString"].as_str().unwrap_or_default();
        let (root, mut columns): (Value, _) = (serde_json::from_str(text)?, Columns::default());
        if let Some(rule) = rule_among(&metadata["configuration"]).or_else(|| rule_within(&root)) {
            bail!(cannot(format!("has a rule of the kind {rule}")));
        }
        for field in root["fields"].as_array().into_iter().flatten() {
            let name = field["name"]
                .as_str()
                .context("a column of the table has no name")?;
            if !is_of_folders(name) {
                ensure!(
                    field["nullable"] == true,
                    cannot(format!("forbids nulls in {name}"))
                );
                columns.keep(name, &kind_of_field(field).unwrap_or(Kind::Foreign));
            }
        }
        if let Some(all) = metadata.as_object_mut() {
            all.retain(|_, value| !value.is_null());
        }
        Ok(Self {
            metadata,
            root,
            columns,
        })
    }

    /// The `metaData` action that gives the table `columns`, which include its own. All that
    /// others have noted on the table or its fields stays.
    pub fn action_for(&self, columns: &Columns) -> Value {
        let (mut root, mut metadata) = (self.root.clone(), self.metadata.clone());
        let changed = Vec::from_iter(columns.changed_since(&self.columns).cloned());
        let is_new = self.columns.all.is_empty();
        extend(&mut root, &Kind::Struct(changed));
        if let Some(fields) = root["fields"].as_array_mut().filter(|_| is_new) {
            fields.sort_by_key(|it| it["name"].as_str().is_some_and(is_of_folders));
        }
        metadata["schemaString"] = root.to_string().into();
        json!({"metaData": metadata})
    }

    fn property(&self, name: &str) -> &str {
        self.metadata["configuration"][name]
            .as_str()
            .unwrap_or_default()
    }

    pub fn is_append_only(&self) -> bool {
        self.property("delta.appendOnly")
            .eq_ignore_ascii_case("true")
    }

    pub fn is_checkpoint_due(&self, version: u64) -> bool {
        let interval = self.property("delta.checkpointInterval").parse();
        version.is_multiple_of(interval.unwrap_or(DEFAULT_CHECKPOINT_INTERVAL))
    }
}

fn rule_among(properties: &Value) -> Option<&'static str> {
    let properties = properties.as_object()?;
    (RULES.into_iter()).find(|rule| properties.keys().any(|key| key.starts_with(rule)))
}

/// Looks at the metadata of the fields in a type, at any depth.
fn rule_within(written: &Value) -> Option<&'static str> {
    match written {
        Value::Array(fields) => fields.iter().find_map(rule_within),
        Value::Object(parts) => {
            rule_among(&written["metadata"]).or_else(|| parts.values().find_map(rule_within))
        }
        _ => None,
    }
}

fn kind_of_field(field: &Value) -> Option<Kind> {
    let is_json = field["metadata"][IS_JSON_KEY] == true;
    kind_of(&field["type"], is_json).filter(|_| field["nullable"] == true)
}

/// `is_json` holds for the text that is reached through lists and maps alone.
fn kind_of(written: &Value, is_json: bool) -> Option<Kind> {
    let inner = |key: &str, may_be_null: &str| {
        let kind = kind_of(&written[key], is_json).filter(|_| written[may_be_null] == true);
        kind.map(Box::new)
    };
    match written.as_str().or(written["type"].as_str())? {
        "string" if is_json => Some(Kind::Json),
        "array" => inner("elementType", "containsNull").map(Kind::List),
        "map" if written["keyType"] == "string" => {
            inner("valueType", "valueContainsNull").map(Kind::Map)
        }
        "struct" => {
            let field = |it: &Value| Some(Column::new(it["name"].as_str()?, kind_of_field(it)?));
            let fields = written["fields"].as_array().filter(|it| !it.is_empty())?;
            fields
                .iter()
                .map(field)
                .collect::<Option<_>>()
                .map(Kind::Struct)
        }
        name => Kind::parse(name),
    }
}

fn type_of(kind: &Kind) -> Value {
    match kind {
        Kind::Json => "string".into(),
        Kind::Unsigned => type_of(&UNSIGNED),
        Kind::List(element) => {
            json!({"type": "array", "elementType": type_of(element), "containsNull": true})
        }
        Kind::Map(value) => {
            json!({"type": "map", "keyType": "string", "valueType": type_of(value), "valueContainsNull": true})
        }
        Kind::Struct(fields) => {
            json!({"type": "struct", "fields": Vec::from_iter(fields.iter().map(field_of))})
        }
        other => other.to_string().into(),
    }
}

fn field_of(column: &Column) -> Value {
    let mut kind = &column.kind;
    while let Kind::List(inner) | Kind::Map(inner) = kind {
        kind = inner;
    }
    let metadata = if *kind == Kind::Json {
        json!({IS_JSON_KEY: true})
    } else {
        json!({})
    };
    json!({"name": column.name, "type": type_of(&column.kind), "nullable": true, "metadata": metadata})
}

/// Adds to a type as Delta writes it the struct fields that `kind` has beyond it.
fn extend(written: &mut Value, kind: &Kind) {
    match kind {
        Kind::List(element) => extend(&mut written["elementType"], element),
        Kind::Map(value) => extend(&mut written["valueType"], value),
        Kind::Struct(columns) => {
            let Some(fields) = written["fields"].as_array_mut() else {
                return;
            };
            for column in columns {
                match fields.iter_mut().find(|it| it["name"] == column.name) {
                    Some(field) => extend(&mut field["type"], &column.kind),
                    None => fields.push(field_of(column)),
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(schema: &Schema, name: &str, kind: &str) -> Value {
        let mut columns = schema.columns.clone();
        columns.add(name, &Kind::parse(kind).unwrap());
        schema.action_for(&columns)["metaData"].take()
    }

    #[test]
    fn columns_come_back_as_they_were_added_and_keep_what_others_noted() {
        let plain = json!({"minWriterVersion": 2});
        let mut metadata = with(&Schema::new(0), "lines", "list<struct<any: list<json>>>");
        let text = metadata["schemaString"].as_str().unwrap();
        metadata["schemaString"] = text.replacen("{}", r#"{"comment":"theirs"}"#, 1).into();
        let schema = Schema::read(&plain, metadata).unwrap();
        let metadata = with(&schema, "lines", "list<struct<price: decimal(12,2)>>");
        assert!(metadata.to_string().contains("theirs"));
        assert_eq!(
            Kind::Struct(Schema::read(&plain, metadata).unwrap().columns.all).to_string(),
            "struct<lines: list<struct<any: list<json>, price: decimal(12,2)>>>"
        );
    }

    #[test]
    fn a_table_that_asks_more_of_its_writers_is_refused_by_what_it_asks() {
        let ours = || with(&Schema::new(0), "CURRENT_DEFAULT_ROUTE", "long");
        let refusal = |protocol: Value, metadata| {
            Schema::read(&protocol, metadata).err().unwrap().to_string()
        };
        let mut with_default = ours();
        assert!(Schema::read(&json!({"minWriterVersion": 2}), ours()).is_ok());
        let text = with_default["schemaString"].as_str().unwrap();
        with_default["schemaString"] = text.replacen("{}", r#"{"CURRENT_DEFAULT":"1"}"#, 1).into();
        assert!(refusal(json!({"minWriterVersion": 2}), with_default).contains("CURRENT_DEFAULT"));
        let features =
            json!({"minWriterVersion": 7, "writerFeatures": ["invariants", "rowTracking"]});
        assert!(refusal(features, ours()).contains("rowTracking"));
        for (key, value, cause) in [
            ("partitionColumns", json!([]), "partitioned by []"),
            (
                "configuration",
                json!({"delta.constraints.c": "a > 0"}),
                "delta.constraints.",
            ),
        ] {
            let mut metadata = ours();
            metadata[key] = value;
            assert!(refusal(json!({"minWriterVersion": 3}), metadata).contains(cause));
        }
    }
}
