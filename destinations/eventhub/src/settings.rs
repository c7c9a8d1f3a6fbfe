//! An Event Hubs publisher.

use sdp_destination::table::{HIDDEN, Table};
use sdp_oauth::azure;
use sdp_settings::keys::Keys;
use sdp_settings::{Result, Secret, Section, Value, address};

use super::route::RouteSettings;

pub(super) const KEYS: Keys = &[
    "connection-string",
    "connection-string-file",
    "custom-endpoint",
    "entra-id",
    "proxy",
    "transport",
];
pub(super) const ENTRA_ID: Keys = &["credential", "namespace", "client-id"];
pub(super) const ENTRA_CLIENT_SECRET: Keys = &[
    "tenant-id",
    "client-secret",
    "client-secret-file",
    "authority-url",
];
pub(super) const ENTRA_MANAGED_IDENTITY: Keys = &["token-url"];

pub const NO_EMULATOR: &str = "`UseDevelopmentEmulator` asks for AMQP without TLS, so this \
    publisher cannot reach the emulator; use a `kafka` publisher on the emulator's port 9092";

#[derive(Clone, Debug, PartialEq)]
pub struct EventHubSettings {
    pub auth: EventHubAuth,
    pub route: RouteSettings,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EventHubAuth {
    ConnectionString(Secret),
    ClientSecret {
        /// Such as `example.servicebus.windows.net`.
        namespace: String,
        authority_url: String,
        tenant_id: String,
        client_id: String,
        client_secret: Secret,
    },
    ManagedIdentity {
        namespace: String,
        token_url: String,
        /// Picks a user-assigned identity.
        client_id: Option<String>,
    },
}

pub(super) fn read(publisher: &Section) -> Result<EventHubSettings> {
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
    let string_asks_for_websockets =
        matches!(&auth, EventHubAuth::ConnectionString(text) if asks_for_websockets(text.expose()));
    let route = RouteSettings::read(publisher, string_asks_for_websockets)?;
    Ok(EventHubSettings { auth, route })
}

/// The hub that the connection string is for, if it is for one.
pub(super) fn entity_path(settings: &EventHubSettings) -> Option<String> {
    match &settings.auth {
        EventHubAuth::ConnectionString(text) => {
            connection_string_part(text.expose(), "EntityPath").map(str::to_owned)
        }
        _ => None,
    }
}

pub fn connection_string_part<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    (text.trim_start_matches('\u{feff}').split(';'))
        .filter_map(|part| part.split_once('='))
        .find(|(key, _)| key.trim().eq_ignore_ascii_case(name))
        .map(|(_, value)| value.trim())
        .filter(|value| !value.is_empty())
}

fn asks_for_websockets(connection_string: &str) -> bool {
    connection_string_part(connection_string, "TransportType")
        .is_some_and(|transport| transport.to_ascii_lowercase().contains("websocket"))
}

pub fn asks_for_emulator(connection_string: &str) -> bool {
    connection_string_part(connection_string, "UseDevelopmentEmulator")
        .is_some_and(|choice| choice.eq_ignore_ascii_case("true"))
}

fn connection_string(value: &Value) -> Result<EventHubAuth> {
    let part = |name| connection_string_part(value.text(), name);
    let lacks = if part("Endpoint").and_then(address::of_url).is_none() {
        "Endpoint=sb://NAMESPACE.servicebus.windows.net/"
    } else if part("SharedAccessSignature").is_none()
        && (part("SharedAccessKeyName").is_none() || part("SharedAccessKey").is_none())
    {
        if part("Authentication").is_some() {
            return Err(value.error(
                "`Authentication` in a connection string is not supported; \
                 use `entra-id` with `credential: managed-identity` instead",
            ));
        }
        "SharedAccessKeyName=NAME;SharedAccessKey=KEY"
    } else {
        // These load, so that the other publishers run. Connecting names them again if it fails.
        if asks_for_emulator(value.text()) {
            value.notice(NO_EMULATOR);
        }
        for name in ["Authentication", "Publisher"] {
            if part(name).is_some() {
                value.notice(format!("`{name}` is not supported, and has no effect"));
            }
        }
        return Ok(EventHubAuth::ConnectionString(Secret::new(value.text())));
    };
    Err(value.error(format!(
        "the connection string has no `{lacks}`; copy the whole string from the shared access \
         policy"
    )))
}

fn entra_id(section: &Section) -> Result<EventHubAuth> {
    let (secret_keys, identity_keys) = (ENTRA_CLIENT_SECRET, ENTRA_MANAGED_IDENTITY);
    section.allow_only(&[ENTRA_ID, secret_keys, identity_keys])?;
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
        return Err(stray.error(format!(
            "this cannot be combined with `{}`; remove one of the two",
            credential.text()
        )));
    }
    let namespace = namespace(&section.require("namespace")?)?;
    if has_secret {
        let authority_url = section.read("authority-url", Value::private_url)?;
        Ok(EventHubAuth::ClientSecret {
            authority_url: authority_url.unwrap_or(azure::authority_url(&namespace).into()),
            namespace,
            tenant_id: section.require("tenant-id")?.string()?,
            client_id: section.require("client-id")?.string()?,
            client_secret: section.require_secret("client-secret")?,
        })
    } else {
        let token_url = section.read("token-url", |v| v.url(&["http", "https"]))?;
        Ok(EventHubAuth::ManagedIdentity {
            namespace,
            token_url: token_url.unwrap_or(azure::METADATA_TOKEN_URL.into()),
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

pub(super) fn describe(table: &mut Table, settings: &EventHubSettings) {
    match &settings.auth {
        EventHubAuth::ConnectionString(text) => {
            table.row("connection-string", HIDDEN);
            for name in ["Endpoint", "EntityPath", "SharedAccessKeyName"] {
                // A lost semicolon must not bring the key along.
                let part = connection_string_part(text.expose(), name);
                table.optional(
                    &format!("  {name}"),
                    part.filter(|part| !part.contains('=')),
                );
            }
        }
        EventHubAuth::ClientSecret {
            namespace,
            authority_url,
            tenant_id,
            client_id,
            client_secret: _,
        } => {
            table.row("entra-id.credential", "client-secret");
            table.row("entra-id.namespace", namespace);
            table.row("entra-id.authority-url", authority_url);
            table.row("entra-id.tenant-id", tenant_id);
            table.row("entra-id.client-id", client_id);
            table.row("entra-id.client-secret", HIDDEN);
        }
        EventHubAuth::ManagedIdentity {
            namespace,
            token_url,
            client_id,
        } => {
            table.row("entra-id.credential", "managed-identity");
            table.row("entra-id.namespace", namespace);
            table.row("entra-id.token-url", token_url);
            table.optional("entra-id.client-id", client_id.as_ref());
        }
    }
    settings.route.describe(table);
}
