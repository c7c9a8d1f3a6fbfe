//! The schema that a topic enforces, and whether a message fits it.
//!
//! A broker compares only the schema that a producer declares, and stores any bytes under it. So
//! this is all that keeps a message from being acked that no consumer can decode.

mod json;

use pulsar::proto::base_command::Type;
use pulsar::proto::schema::Type as SchemaType;
use pulsar::proto::{CommandGetSchema, Schema};
use sdp_formats::avro::Decoder;
use sdp_formats::batching::{BatchFormat, Batching};
use sdp_formats::message::Message;

use self::json::JsonSchema;
use super::failure::Failure;
use super::socket::{Socket, Step, command};

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

pub struct TopicSchema {
    /// Declaring just this adds no version to the topic.
    pub as_stored: Schema,
    rule: Rule,
}

enum Rule {
    AnyBytes,
    Utf8,
    Json(JsonSchema),
    Avro(Decoder),
    /// Nothing can be shown to fit, for this reason.
    Unknown(String),
}

impl TopicSchema {
    /// The topic's latest.
    pub async fn ask(socket: &mut Socket, topic: &str) -> Result<Self, Failure> {
        let request = command(Type::GetSchema, |command| {
            command.get_schema = Some(CommandGetSchema {
                topic: topic.into(),
                ..Default::default()
            });
        });
        let what = "the request for the schema of";
        let answer = socket.ask(Step { what, topic }, request).await?;
        let mut found = answer.get_schema_response.unwrap_or_default();
        let schema = found.schema.take().map(Self::new);
        schema.ok_or_else(|| socket.refusal(topic, found.error_code(), found.error_message()))
    }

    fn new(as_stored: Schema) -> Self {
        let text = String::from_utf8_lossy(&as_stored.schema_data);
        let charset = as_stored.properties.iter().find(|it| it.key == "__charset");
        let rule = match SchemaType::try_from(as_stored.r#type) {
            Ok(SchemaType::None) => Ok(Rule::AnyBytes),
            Ok(SchemaType::String) => match charset.map(|it| it.value.to_ascii_uppercase()) {
                Some(name) if name != "UTF-8" => Err(format!("its text is in {name}, not UTF-8")),
                _ => Ok(Rule::Utf8),
            },
            Ok(SchemaType::Json) => JsonSchema::parse(&text).map(Rule::Json),
            Ok(SchemaType::Avro) => Decoder::new(Some(&text)).map(Rule::Avro),
            _ => Err("only STRING, JSON and AVRO can be checked".into()),
        };
        Self {
            rule: rule.unwrap_or_else(Rule::Unknown),
            as_stored,
        }
    }

    /// A null value fits every schema.
    pub fn check(&self, message: &Message) -> Result<(), String> {
        (message.body.as_ref()).map_or(Ok(()), |body| self.check_body(body, message.is_batch))
    }

    /// Fails if no message can fit, whatever its points. `batching` is `None` for single points.
    pub fn check_form(&self, batching: Option<&Batching>) -> Result<(), String> {
        let empty_batch: &[u8] = match batching {
            None if matches!(self.rule, Rule::Unknown(_)) => b"",
            None => return Ok(()),
            Some(batching) if batching.is_compressed() => GZIP_MAGIC,
            Some(batching) => match batching.format {
                BatchFormat::Array => b"[]",
                BatchFormat::Envelope => br#"{"Timestamp":"1970-01-01T00:00:00Z","Events":[]}"#,
                BatchFormat::Lines => b"\n",
            },
        };
        self.check_body(empty_batch, true)
    }

    fn check_body(&self, body: &[u8], is_batch: bool) -> Result<(), String> {
        let misfit = |cause: String| format!("{cause}; change the schema to take such a message");
        let checked = match &self.rule {
            Rule::AnyBytes => Ok(()),
            Rule::Unknown(cause) => Err(format!("{cause}; use another topic")),
            Rule::Avro(_) if is_batch => Err("a batch is JSON; set `enable-batching: false` and \
                send Avro records, or use a topic with a STRING or JSON schema"
                .into()),
            Rule::Avro(decoder) => (decoder.skim(body, &mut Vec::new(), &mut ()))
                .map_err(|cause| format!("{cause}; send Avro records of just that schema")),
            _ if is_batch && body.starts_with(GZIP_MAGIC) => {
                Err("a batch is gzip; use `compressionType` in place of `batch-compression`".into())
            }
            Rule::Utf8 => (str::from_utf8(body).map(drop)).map_err(|it| misfit(it.to_string())),
            Rule::Json(_) if is_batch && body.ends_with(b"\n") => {
                Err("a consumer would read only a batch's first line; change `batch-format`".into())
            }
            Rule::Json(schema) => schema.check(body).map_err(|it| match it.is_of_the_whole {
                true if is_batch => format!(
                    "{it}; set `enable-batching: false`, or a `batch-format` that the schema describes"
                ),
                _ => misfit(it.to_string()),
            }),
        };
        checked.map_err(|cause| {
            let kind = SchemaType::try_from(self.as_stored.r#type);
            let kind = kind.map_or("unknown".into(), |it| it.as_str_name().to_uppercase());
            format!("its consumers could not decode a message by the {kind} schema that the topic enforces: {cause}")
        })
    }
}

#[cfg(test)]
mod tests {
    use pulsar::proto::KeyValue;

    use super::*;

    const RECORD: &str = r#"{"type":"record","name":"P","fields":[{"name":"n","type":"int"}]}"#;

    fn stored(kind: SchemaType, text: &str) -> Schema {
        Schema {
            r#type: kind.into(),
            schema_data: text.into(),
            ..Default::default()
        }
    }

    #[test]
    fn a_body_passes_only_if_its_type_of_schema_decodes_all_of_it() {
        use SchemaType::{Avro, Json, Protobuf};
        let cases: [(_, &[u8], _, _); 12] = [
            (SchemaType::None, b"\xff", true, ""),
            (SchemaType::String, b"{}\n{}\n", true, ""),
            (SchemaType::String, b"\xff", false, "utf-8"),
            (SchemaType::String, GZIP_MAGIC, true, "compressionType"),
            (Json, br#"{"n":1}"#, false, ""),
            (Json, br#"[{"n":1}]"#, true, "enable-batching"),
            (Json, b"{\"n\":1}\n", true, "first line"),
            (Avro, b"\x02", false, ""),
            (Avro, b"\x02\x02", false, "just that schema"),
            (Avro, br#"{"n":1}"#, false, "JSON, not Avro"),
            (Avro, b"[", true, "a batch is JSON"),
            (Protobuf, b"", false, "PROTOBUF"),
        ];
        for (kind, body, is_batch, cause) in cases {
            let checked = TopicSchema::new(stored(kind, RECORD)).check_body(body, is_batch);
            let error = checked.err().unwrap_or_default();
            let is_right = error.contains(cause) && error.is_empty() == cause.is_empty();
            assert!(is_right, "{kind:?} {body:?}: {error}");
        }
    }

    #[test]
    fn nothing_fits_an_unknown_type_or_another_charset() {
        let (key, value) = ("__charset".into(), "UTF-16".into());
        let mut wide = stored(SchemaType::String, "");
        wide.properties.push(KeyValue { key, value });
        let unknown = Schema {
            r#type: 99,
            ..Default::default()
        };
        for schema in [wide, unknown] {
            assert!(TopicSchema::new(schema).check_form(None).is_err());
        }
    }
}
