//! A Pulsar publisher. `client` and `producer` use the Java client's names, as SDP's file does.

use super::section::Section;
use super::value::Value;
use super::{PulsarAuth, PulsarCompression, PulsarSettings, Result, keys};

/// The broker's own default.
const DEFAULT_MAX_MESSAGE_BYTES: usize = 5 << 20;
const NOT_STORED: &str = "a non-persistent topic acks messages that it has not stored";

pub fn read(publisher: &Section, producer: &Section) -> Result<PulsarSettings> {
    let client = publisher.section("client")?;
    client.allow_foreign(&[keys::PULSAR_CLIENT])?;
    producer.allow_foreign(&[keys::PULSAR_PRODUCER])?;
    publisher.read("topic-type", topic_type)?;

    let service_url = service_url(&client)?;
    let trust_certs_file = match service_url.starts_with("pulsar+ssl:") {
        true => client.read("tlsTrustCertsFilePath", Value::readable_file)?,
        false => {
            if let Some(file) = client.filled("tlsTrustCertsFilePath")? {
                file.notice("TLS is off; turn it on with a `serviceUrl` of pulsar+ssl://HOST:6651");
            }
            None
        }
    };
    let verify_hostname = client.read("tlsHostnameVerificationEnable", Value::boolean)?;
    let allow_insecure_tls = client.read("tlsAllowInsecureConnection", allow_insecure)?;
    let compression = producer.read("compressionType", compression)?;
    let max_message_bytes = producer.read("maxMessageSize", |v| v.bytes(1024..=1 << 30))?;
    Ok(PulsarSettings {
        service_url,
        tenant: (publisher.read("tenant", path_part)?).unwrap_or("public".into()),
        namespace: (publisher.read("namespace", path_part)?).unwrap_or("default".into()),
        trust_certs_file,
        verify_hostname: verify_hostname.unwrap_or(true),
        allow_insecure_tls: allow_insecure_tls.unwrap_or(false),
        auth: auth(&client)?,
        compression: compression.unwrap_or(PulsarCompression::None),
        max_message_bytes: max_message_bytes.unwrap_or(DEFAULT_MAX_MESSAGE_BYTES),
    })
}

pub fn check_topic(topic: &Value) -> Result<()> {
    let text = topic.text();
    if text.starts_with("non-persistent://") {
        return Err(topic.error(format!("{NOT_STORED}; use a persistent:// one")));
    }
    let (path, parts) = match text.strip_prefix("persistent://") {
        Some(path) => (path, 3..=4),
        None if text.contains('/') => (text, 3..=3),
        None => (text, 1..=1),
    };
    if !parts.contains(&path.split('/').count()) || path.split('/').any(str::is_empty) {
        return Err(topic.expected("a name, or persistent://TENANT/NAMESPACE/NAME"));
    }
    Ok(())
}

fn topic_type(value: &Value) -> Result<()> {
    if !value.choice(&[("persistent", true), ("non-persistent", false)])? {
        value.notice(format!(
            "overridden with `persistent`, because {NOT_STORED}"
        ));
    }
    Ok(())
}

fn path_part(value: &Value) -> Result<String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_=:.".contains(c);
    match value.text().chars().all(is_allowed) {
        true => value.string(),
        false => Err(value.expected("a name of letters, digits and - _ = : .")),
    }
}

fn service_url(client: &Section) -> Result<String> {
    let value = client.require("serviceUrl")?;
    if value.text().contains(',') {
        return Err(
            value.error("give one address; a proxy or a DNS name can cover several brokers")
        );
    }
    let url = value.url(&["pulsar", "pulsar+ssl"])?;
    let (scheme, rest) = url.split_once(':').unwrap_or_default();
    let use_tls = client.read("useTls", Value::boolean)?.unwrap_or(false);
    Ok(match use_tls || scheme.eq_ignore_ascii_case("pulsar+ssl") {
        true => format!("pulsar+ssl:{rest}"),
        false => format!("pulsar:{rest}"),
    })
}

fn allow_insecure(value: &Value) -> Result<bool> {
    let allowed = value.boolean()?;
    if allowed {
        value.notice("the broker's certificate is not checked, so anyone can pose as the broker");
    }
    Ok(allowed)
}

fn compression(value: &Value) -> Result<PulsarCompression> {
    let chosen = value.choice(&[
        ("none", Some(PulsarCompression::None)),
        ("lz4", Some(PulsarCompression::Lz4)),
        ("zlib", Some(PulsarCompression::Zlib)),
        ("zstd", Some(PulsarCompression::Zstd)),
        ("snappy", None),
    ])?;
    Ok(chosen.unwrap_or_else(|| {
        value.notice("overridden with `lz4`, because this client's Snappy is not Pulsar's kind");
        PulsarCompression::Lz4
    }))
}

fn auth(client: &Section) -> Result<PulsarAuth> {
    let mut ways = Vec::new();
    if client.mentions("token") || client.mentions("token-file") {
        ways.push(PulsarAuth::Token(client.require_secret("token")?));
    }
    if let Some(params) = client
        .secret("authParams")?
        .filter(|p| !p.text().is_empty())
    {
        ways.push(auth_params(&params)?);
    }
    if client.mentions("oauth2") {
        ways.push(oauth2(&client.section("oauth2")?)?);
    }
    if ways.len() > 1 {
        return Err(client.error("may have only one of `token`, `authParams` and `oauth2`"));
    }
    Ok(ways.pop().unwrap_or(PulsarAuth::None))
}

/// The forms that the Java client's token plugin takes.
fn auth_params(params: &Value) -> Result<PulsarAuth> {
    let text = params.text();
    if text.contains("tlsCertFile") {
        return Err(params.error(
            "the Pulsar publisher cannot present a client certificate; use `token` or `oauth2`",
        ));
    }
    let token = if let Some(path) = text.strip_prefix("file:") {
        let path = path.strip_prefix("//").unwrap_or(path);
        params.with_text(path).secret_in_file()?
    } else if text.starts_with('{') {
        let json: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
        let token = json.get("token").and_then(|token| token.as_str());
        params.with_text(token.ok_or_else(|| {
            params.error("expected token:TOKEN or file:PATH; for OAuth2, use `oauth2`")
        })?)
    } else {
        params.with_text(text.strip_prefix("token:").unwrap_or(text))
    };
    Ok(PulsarAuth::Token(token.secret()))
}

fn oauth2(section: &Section) -> Result<PulsarAuth> {
    section.allow_only(&[keys::PULSAR_OAUTH2])?;
    Ok(PulsarAuth::OAuth2 {
        issuer_url: section.require("issuer-url")?.private_url()?,
        client_id: section.require("client-id")?.string()?,
        client_secret: section.require_secret("client-secret")?,
        audience: section.read("audience", Value::string)?,
        scope: section.read("scope", Value::string)?,
    })
}
