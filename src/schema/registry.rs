//! A Confluent-compatible Schema Registry, and the copy that outlasts its outages.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use reqwest::StatusCode;
use sdp_formats::avro::{self, Decoder};
use sdp_storage::OsDisk;
use sdp_storage::state_file::StateFile;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{SchemaRegistry, bundle};

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ANSWER_BYTES: usize = 4 << 20;
const MAX_REFERENCES: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    schema: String,
    /// The registry leaves it out for Avro.
    schema_type: Option<String>,
    #[serde(default)]
    references: Vec<Reference>,
}

#[derive(Deserialize)]
struct Reference {
    /// What the schema calls it.
    name: String,
    subject: String,
    version: i64,
}

#[derive(Serialize, Deserialize)]
struct Cached {
    subject: String,
    schema: String,
}

/// The subject's latest version as one JSON Schema. Avro has its rules in itself, so for that it
/// is the schema that any point meets.
pub(super) async fn latest(registry: &SchemaRegistry) -> Result<String, String> {
    let asked = async {
        let version = ask(
            registry,
            &["subjects", &registry.subject, "versions", "latest"],
        )
        .await?;
        let version = version.context(
            "the registry has no such subject; correct `subject`, or register the schema",
        )?;
        match version.schema_type.as_deref() {
            None | Some("AVRO") => Ok("{}".to_owned()),
            Some("JSON") => bundle::bundle(
                &version.schema,
                &referenced(registry, version.references).await?,
            ),
            _ => bail!("it is Protobuf; name a subject that holds a JSON Schema or Avro"),
        }
    };
    asked
        .await
        .map_err(|error: anyhow::Error| format!("{error:#}"))
}

/// The outer error means that the registry gave no answer.
pub(super) async fn avro(
    registry: &SchemaRegistry,
    id: u32,
) -> Result<Result<Decoder, String>, String> {
    let asked = async {
        let version = ask(registry, &["schemas", "ids", &id.to_string()]).await?;
        let Some(version) =
            version.filter(|it| matches!(it.schema_type.as_deref(), None | Some("AVRO")))
        else {
            return Ok(Err("the registry has no Avro schema of that id".into()));
        };
        let others = referenced(registry, version.references).await?;
        let whole = match others.iter().map(|(_, text)| &**text).collect::<Vec<_>>() {
            none if none.is_empty() => Ok(version.schema),
            others => avro::self_contained(&version.schema, &others),
        };
        Ok(whole.and_then(|text| Decoder::new(Some(&text))?.framed()))
    };
    asked
        .await
        .map_err(|error: anyhow::Error| format!("{error:#}"))
}

/// The names and texts of all the schemas that these lead to.
async fn referenced(
    registry: &SchemaRegistry,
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
            "it has over {MAX_REFERENCES} references"
        );
        let answer = ask(
            registry,
            &["subjects", &subject, "versions", &version.to_string()],
        )
        .await?;
        let answer = answer.with_context(|| {
            format!("the registry lacks version {version} of {subject}, which it refers to")
        })?;
        wanted.extend(answer.references);
        found.push((name, answer.schema));
        let bytes: usize = found.iter().map(|(_, text)| text.len()).sum();
        ensure!(
            bytes <= MAX_ANSWER_BYTES,
            "its references are larger than 4 MiB"
        );
    }
    Ok(found)
}

/// `None` if the registry has no such thing.
async fn ask(registry: &SchemaRegistry, route: &[&str]) -> anyhow::Result<Option<Version>> {
    let mut url = Url::parse(&registry.url)?;
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(route);
    }
    let client = reqwest::Client::builder().use_native_tls().timeout(TIMEOUT);
    let mut request = client.build()?.get(url);
    if let Some(login) = &registry.login {
        request = request.basic_auth(&login.username, Some(login.password.expose()));
    }
    let sent = request.send().await.map_err(reqwest::Error::without_url);
    let mut response = sent.context("the registry does not answer; check its url")?;
    match response.status() {
        StatusCode::OK => {}
        StatusCode::NOT_FOUND => return Ok(None),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            bail!("the registry refuses the login; check username and password")
        }
        status => bail!("the registry answers {status}; check the registry and its url"),
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= MAX_ANSWER_BYTES, "it is larger than 4 MiB");
    }
    serde_json::from_slice(&body)
        .map(Some)
        .context("the answer is not a Schema Registry's")
}

pub(super) fn cached(registry: &SchemaRegistry, file: &StateFile) -> Option<String> {
    let cached: Cached = file.read(&OsDisk).ok()??;
    (cached.subject == registry.subject).then_some(cached.schema)
}

pub(super) fn cache(
    registry: &SchemaRegistry,
    schema: &str,
    file: &StateFile,
) -> sdp_storage::Result<()> {
    let cached = Cached {
        subject: registry.subject.clone(),
        schema: schema.to_owned(),
    };
    file.write(&OsDisk, &cached)
}
