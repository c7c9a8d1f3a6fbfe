//! The schema that a topic enforces, and whether a message fits it.
//!
//! A broker compares only the schema that a producer declares, and stores any bytes under it. So
//! this is all that keeps a message from being acked that no consumer can decode.

mod json;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use pulsar::proto::base_command::Type;
use pulsar::proto::schema::Type as SchemaType;
use pulsar::proto::{CommandGetSchema, Schema};
use sdp_engine::connection::Refusal;
use sdp_formats::avro::Decoder;
use sdp_formats::batching::{BatchFormat, Batching};
use sdp_formats::message::Message;

use self::json::JsonSchema;
use super::failure::Failure;
use super::socket::{Socket, Step, command};

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// No point becomes a dead letter by an older schema than this, as the topic may have a new version.
const FRESH: Duration = Duration::from_secs(5);

pub struct TopicSchema {
    /// Declaring just this adds no version to the topic.
    pub as_stored: Schema,
    rule: Rule,
    read_at: Instant,
    has_any_fit: AtomicBool,
}

enum Misfit {
    /// The settings or the topic are wrong, so points wait.
    OfAll(String),
    /// It must not hold up the points behind it.
    OfPoint(String),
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
            read_at: Instant::now(),
            has_any_fit: AtomicBool::new(false),
        }
    }

    /// A null value fits every schema. After "try again" the producer opens anew, and so asks for
    /// the latest schema.
    pub fn check(&self, message: &Message) -> Result<(), Refusal> {
        let Some(body) = &message.body else {
            return Ok(());
        };
        match self.check_body(body, message.is_batch) {
            Ok(()) => {
                self.has_any_fit.store(true, Ordering::Relaxed);
                Ok(())
            }
            // A new producer would forget the evidence against an Avro record.
            Err(misfit @ Misfit::OfPoint(_))
                if self.read_at.elapsed() < FRESH || matches!(self.rule, Rule::Avro(_)) =>
            {
                Err(Refusal::Rejected(self.explain(misfit)))
            }
            Err(misfit) => Err(Refusal::TryAgain(self.explain(misfit))),
        }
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
        (self.check_body(empty_batch, true)).map_err(|it| self.explain(it))
    }

    fn check_body(&self, body: &[u8], is_batch: bool) -> Result<(), Misfit> {
        let of_all = |cause: &str| Err(Misfit::OfAll(cause.into()));
        let of_point = |cause: String| {
            Misfit::OfPoint(format!("{cause}; change the schema to take such a point"))
        };
        match &self.rule {
            Rule::AnyBytes => Ok(()),
            Rule::Unknown(cause) => of_all(&format!("{cause}; use another topic")),
            Rule::Avro(_) if is_batch => of_all(
                "a batch is JSON; set `enable-batching: false` and send Avro records, or use a \
                 topic with a STRING or JSON schema",
            ),
            Rule::Avro(decoder) => (decoder.skim(body, &mut Vec::new(), &mut ())).map_err(|it| {
                // Avro does not tell a bad record from one of another schema, as all may be.
                let cause = format!("{it}; send Avro records of just that schema");
                match self.has_any_fit.load(Ordering::Relaxed) {
                    true => Misfit::OfPoint(cause),
                    false => Misfit::OfAll(cause),
                }
            }),
            _ if is_batch && body.starts_with(GZIP_MAGIC) => {
                of_all("a batch is gzip; use `compressionType` in place of `batch-compression`")
            }
            Rule::Utf8 => (str::from_utf8(body).map(drop)).map_err(|it| of_point(it.to_string())),
            Rule::Json(_) if is_batch && body.ends_with(b"\n") => {
                of_all("a consumer would read only a batch's first line; change `batch-format`")
            }
            Rule::Json(schema) => schema.check(body).map_err(|it| match it.is_of_the_whole {
                true if is_batch => Misfit::OfAll(format!(
                    "{it}; set `enable-batching: false`, or a `batch-format` that the schema describes"
                )),
                _ => of_point(it.to_string()),
            }),
        }
    }

    fn explain(&self, misfit: Misfit) -> String {
        let (Misfit::OfAll(cause) | Misfit::OfPoint(cause)) = misfit;
        let kind = SchemaType::try_from(self.as_stored.r#type);
        let kind = kind.map_or("unknown".into(), |it| it.as_str_name().to_uppercase());
        format!(
            "its consumers could not decode a message by the {kind} schema that the topic enforces: {cause}"
        )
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
            let schema = TopicSchema::new(stored(kind, RECORD));
            let misfit = schema.check_body(body, is_batch).err();
            let error = misfit.map(|it| schema.explain(it)).unwrap_or_default();
            let is_right = error.contains(cause) && error.is_empty() == cause.is_empty();
            assert!(is_right, "{kind:?} {body:?}: {error}");
        }
    }

    #[test]
    fn a_bad_avro_record_is_to_blame_only_once_another_has_fit() {
        let schema = TopicSchema::new(stored(SchemaType::Avro, RECORD));
        let check = || schema.check_body(b"\x02\x02", false);
        assert!(matches!(check(), Err(Misfit::OfAll(_))));
        schema.has_any_fit.store(true, Ordering::Relaxed);
        assert!(matches!(check(), Err(Misfit::OfPoint(_))));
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
