//! The client of a Confluent-compatible Schema Registry. It asks as Confluent's own client does.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use parking_lot::Mutex;
use sdp_formats::avro::{self, Decoder};
use sdp_formats::confluent::SchemaTag;
use sdp_net::http::StatusCode;
use serde::Deserialize;
use url::Url;

use super::bundle;
use super::settings::SchemaRegistry;
use super::transport::{Answer, MAX_ANSWER_BYTES, Transport};

/// How long a request that got no answer counts as recent.
const SILENCE_LASTS: Duration = Duration::from_secs(5);
const MAX_REFERENCES: usize = 100;

pub(super) struct Registry {
    url: String,
    transport: Transport,
    /// When the latest request got no answer at all, and why.
    silence: Mutex<Option<(Instant, String)>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    schema: String,
    /// The registry leaves it out for Avro.
    schema_type: Option<String>,
    /// Where it was found. Not every answer says.
    subject: Option<String>,
    #[serde(default)]
    references: Vec<Reference>,
}

#[derive(Deserialize)]
struct Reference {
    /// What the schema calls it.
    name: String,
    subject: String,
    /// -1 stands for the latest.
    version: i64,
}

impl Version {
    fn is_avro(&self) -> bool {
        matches!(self.schema_type.as_deref(), None | Some("AVRO"))
    }

    /// Its references, last first. One that names no context is in this version's own.
    fn take_references(&mut self, asked_under: &str) -> Vec<Reference> {
        let mut references = std::mem::take(&mut self.references);
        let own = self.subject.as_deref().and_then(context_of);
        if let Some(context) = own.or(context_of(asked_under)) {
            let unqualified =
                (references.iter_mut()).filter(|it| context_of(&it.subject).is_none());
            unqualified.for_each(|it| it.subject.insert_str(0, context));
        }
        references.reverse();
        references
    }
}

/// The `:.prod:` of `:.prod:orders-value`. Each context has its own subjects and its own ids.
fn context_of(subject: &str) -> Option<&str> {
    let name_bytes = subject.strip_prefix(":.")?.find(':')?;
    subject.get(..":.".len() + name_bytes + 1)
}

fn explain(error: anyhow::Error) -> String {
    format!("{error:#}")
}

impl Registry {
    pub fn new(settings: &SchemaRegistry) -> Self {
        Self {
            url: settings.url.clone(),
            transport: Transport::new(settings.login.clone()),
            silence: Mutex::default(),
        }
    }

    /// The subject's latest version as one JSON Schema. Avro has its rules in itself, so for that
    /// it is the schema that any point meets.
    pub async fn latest(&self, subject: &str) -> Result<String, String> {
        let asked = async {
            let route = ["subjects", subject, "versions", "latest"];
            let mut version = self.ask(&route, None).await?.context(
                "the registry has no such subject; correct `subject`, or register the schema",
            )?;
            if version.is_avro() {
                return Ok("{}".to_owned());
            }
            ensure!(
                version.schema_type.as_deref() == Some("JSON"),
                "the schema is Protobuf, which is not supported; name a subject that holds a JSON \
                 Schema or Avro"
            );
            let others = self.referenced(version.take_references(subject)).await?;
            bundle::bundle(&version.schema, &others)
        };
        asked.await.map_err(explain)
    }

    /// For the records of `subject` that have this tag. The outer error means that the registry
    /// gave no answer.
    pub async fn avro(
        &self,
        subject: &str,
        tag: SchemaTag,
    ) -> Result<Result<Decoder, String>, String> {
        let (kind, query) = match tag {
            SchemaTag::GuidInHeader(_) => ("guids", None),
            // Ids repeat between contexts, and the subject tells which is meant.
            _ => ("ids", Some(("subject", subject))),
        };
        let version = self.ask(&["schemas", kind, &tag.to_string()], query).await;
        let Some(mut version) = version.map_err(explain)?.filter(Version::is_avro) else {
            return Ok(Err("the registry has no Avro schema of that id".into()));
        };
        let others = self.referenced(version.take_references(subject)).await;
        let others = others.map_err(explain)?;
        let whole = match others.iter().map(|(_, text)| &**text).collect::<Vec<_>>() {
            none if none.is_empty() => Ok(version.schema),
            others => avro::self_contained(&version.schema, &others),
        };
        let bare = whole.and_then(|text| Decoder::new(Some(&text)));
        Ok(match tag.is_in_prefix() {
            true => bare.and_then(|it| it.framed()),
            false => bare,
        })
    }

    /// Succeeds if it is a registry, and takes our login.
    pub async fn try_login(&self) -> Result<(), String> {
        let listing = self.get(&["subjects"], None).await.map_err(explain)?;
        (listing.map(drop)).ok_or_else(|| "this is not a Schema Registry; check its url".into())
    }

    /// Why the latest request got no answer, if that was a moment ago.
    pub fn recent_silence(&self) -> Option<String> {
        let (at, cause) = self.silence.lock().clone()?;
        (at.elapsed() < SILENCE_LASTS).then_some(cause)
    }

    /// The names and texts of all the schemas that these lead to. Of two with one name, the first
    /// that is met counts.
    async fn referenced(
        &self,
        mut wanted: Vec<Reference>,
    ) -> anyhow::Result<Vec<(String, String)>> {
        let mut found: Vec<(String, String)> = Vec::new();
        while let Some(Reference {
            name,
            subject,
            version,
        }) = wanted.pop()
        {
            if found.iter().any(|(known, _)| *known == name) {
                continue;
            }
            ensure!(
                found.len() < MAX_REFERENCES,
                "the schema has over {MAX_REFERENCES} references"
            );
            let version = match version {
                -1 => "latest".to_owned(),
                number => number.to_string(),
            };
            // A version that is soft-deleted still serves the schemas that refer to it.
            let route = ["subjects", &subject, "versions", &version];
            let answer = self.ask(&route, Some(("deleted", "true"))).await?;
            let mut answer = answer.with_context(|| {
                format!(
                    "the registry lacks version {version} of {subject}, which the schema refers to"
                )
            })?;
            wanted.extend(answer.take_references(&subject));
            found.push((name, answer.schema));
            let bytes: usize = found.iter().map(|(_, text)| text.len()).sum();
            ensure!(
                bytes <= MAX_ANSWER_BYTES,
                "the schema's references are larger than 4 MiB"
            );
        }
        Ok(found)
    }

    /// `None` if the registry has no such thing.
    async fn ask(
        &self,
        route: &[&str],
        query: Option<(&str, &str)>,
    ) -> anyhow::Result<Option<Version>> {
        let Some(answer) = self.get(route, query).await? else {
            return Ok(None);
        };
        let body = answer
            .body
            .context("the registry's answer is larger than 4 MiB")?;
        serde_json::from_slice(&body)
            .map(Some)
            .context("the answer is not a Schema Registry's; check its url")
    }

    async fn get(
        &self,
        route: &[&str],
        query: Option<(&str, &str)>,
    ) -> anyhow::Result<Option<Answer>> {
        let mut url = Url::parse(&self.url)?;
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(route);
        }
        if let Some((name, value)) = query {
            url.query_pairs_mut().append_pair(name, value);
        }
        let sent = (self.transport.get(&url).await)
            .map_err(|cause| format!("the registry does not answer; check its url: {cause}"));
        *self.silence.lock() = (sent.as_ref().err()).map(|cause| (Instant::now(), cause.clone()));
        let answer = sent.map_err(|cause| anyhow!(cause))?;
        match answer.status {
            StatusCode::OK => Ok(Some(answer)),
            StatusCode::NOT_FOUND => Ok(None),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                bail!("the registry refuses the login; check username and password")
            }
            status => bail!("the registry answers {status}; check the registry and its url"),
        }
    }
}
