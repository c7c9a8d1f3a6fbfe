//! An Event Hubs publisher.

use super::section::Section;
use super::value::Value;
use super::{EventHubAuth, EventHubSettings, Result, Secret, address, keys};

const DEFAULT_AUTHORITY_URL: &str = "https://login.microsoftonline.com";
/// Azure's instance metadata service.
const DEFAULT_TOKEN_URL: &str = "http://169.254.169.254/metadata/identity/oauth2/token";

pub fn read(publisher: &Section) -> Result<EventHubSettings> {
    let auth = match (
        publisher.secret("connection-string")?,
        publisher.find("entra-id"),
    ) {
        (Some(text), None) => connection_string(&text)?,
        (None, Some(_)) => entra_id(&publisher.section("entra-id")?)?,
        _ => {
            return Err(publisher.error(
                "needs exactly one of `connection-string`, `connection-string-file` and `entra-id`",
            ));
        }
    };
    let custom_endpoint = publisher.read("custom-endpoint", |v| v.url(&["amqps", "sb"]))?;
    Ok(EventHubSettings {
        auth,
        custom_endpoint,
    })
}

/// The hub that the connection string is for, if it is for one.
pub fn entity_path(settings: &EventHubSettings) -> Option<String> {
    match &settings.auth {
        EventHubAuth::ConnectionString(text) => {
            connection_string_part(text.expose(), "EntityPath").map(str::to_owned)
        }
        _ => None,
    }
}

pub fn connection_string_part<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    (text.split(';').filter_map(|part| part.split_once('=')))
        .find(|(key, _)| key.trim().eq_ignore_ascii_case(name))
        .map(|(_, value)| value.trim())
        .filter(|value| !value.is_empty())
}

fn connection_string(value: &Value) -> Result<EventHubAuth> {
    let part = |name| connection_string_part(value.text(), name);
    let lacks = if part("Endpoint").and_then(address::of_url).is_none() {
        "Endpoint=sb://NAMESPACE.servicebus.windows.net/"
    } else if part("SharedAccessSignature").is_none()
        && (part("SharedAccessKeyName").is_none() || part("SharedAccessKey").is_none())
    {
        "SharedAccessKeyName=NAME;SharedAccessKey=KEY"
    } else {
        return Ok(EventHubAuth::ConnectionString(Secret::new(value.text())));
    };
    Err(value.error(format!(
        "it lacks `{lacks}`; copy the whole string from the shared access policy"
    )))
}

fn entra_id(section: &Section) -> Result<EventHubAuth> {
    let (secret_keys, identity_keys) = (keys::ENTRA_CLIENT_SECRET, keys::ENTRA_MANAGED_IDENTITY);
    section.allow_only(&[keys::ENTRA_ID, secret_keys, identity_keys])?;
    let Some(credential) = section.filled("credential")? else {
        return Err(section.error("needs `credential`: client-secret or managed-identity"));
    };
    let has_secret = credential.choice(&[("client-secret", true), ("managed-identity", false)])?;
    let other_keys = if has_secret {
        identity_keys
    } else {
        secret_keys
    };
    if let Some(stray) = other_keys.iter().find_map(|key| section.find(key)) {
        return Err(stray.error(format!("this does not go with `{}`", credential.text())));
    }
    let namespace = namespace(&section.require("namespace")?)?;
    if has_secret {
        let authority_url = section.read("authority-url", Value::private_url)?;
        Ok(EventHubAuth::ClientSecret {
            namespace,
            authority_url: authority_url.unwrap_or(DEFAULT_AUTHORITY_URL.into()),
            tenant_id: section.require("tenant-id")?.string()?,
            client_id: section.require("client-id")?.string()?,
            client_secret: section.require_secret("client-secret")?,
        })
    } else {
        let token_url = section.read("token-url", |v| v.url(&["http", "https"]))?;
        Ok(EventHubAuth::ManagedIdentity {
            namespace,
            token_url: token_url.unwrap_or(DEFAULT_TOKEN_URL.into()),
            client_id: section.read("client-id", Value::string)?,
        })
    }
}

fn namespace(value: &Value) -> Result<String> {
    address::parse(value.text())
        .filter(|at| at.port.is_none() && (at.host.contains('.') || at.is_loopback()))
        .map(|at| at.host)
        .ok_or_else(|| value.expected("a host name such as NAME.servicebus.windows.net"))
}
