//! A Confluent-compatible Schema Registry, and the copy that outlasts its outages.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use reqwest::StatusCode;
use serde::{Deserialize, Serialize};
use url::Url;

use super::SchemaRegistry;

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ANSWER_BYTES: usize = 4 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    schema: String,
    /// The registry leaves it out for Avro.
    schema_type: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Cached {
    subject: String,
    schema: String,
}

pub(super) async fn latest(registry: &SchemaRegistry) -> Result<String, String> {
    ask(registry).await.map_err(|error| format!("{error:#}"))
}

async fn ask(registry: &SchemaRegistry) -> anyhow::Result<String> {
    let mut url = Url::parse(&registry.url)?;
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty()
            .extend(["subjects", &registry.subject, "versions", "latest"]);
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
        StatusCode::NOT_FOUND => bail!("the registry has no such subject"),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            bail!("the registry refuses the login; check username and password")
        }
        status => bail!("the registry answers {status}"),
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= MAX_ANSWER_BYTES, "it is larger than 4 MiB");
    }
    let version: Version =
        serde_json::from_slice(&body).context("the answer is not a Schema Registry's")?;
    ensure!(
        version.schema_type.as_deref() == Some("JSON"),
        "it is Avro or Protobuf; name a subject that holds a JSON Schema"
    );
    Ok(version.schema)
}

pub(super) fn cached(registry: &SchemaRegistry, file: &Path) -> Option<String> {
    let cached: Cached = serde_json::from_slice(&std::fs::read(file).ok()?).ok()?;
    (cached.subject == registry.subject).then_some(cached.schema)
}

pub(super) fn cache(registry: &SchemaRegistry, schema: &str, file: &Path) -> io::Result<()> {
    let cached = Cached {
        subject: registry.subject.clone(),
        schema: schema.to_owned(),
    };
    let draft = file.with_extension("tmp");
    let mut out = std::fs::File::create(&draft)?;
    out.write_all(&serde_json::to_vec(&cached)?)?;
    out.sync_all()?;
    std::fs::rename(draft, file)
}
