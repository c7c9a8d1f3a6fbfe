//! Which hub to reach, and as whom.

use std::fmt;

use sdp_destination::keys::Contents;
use sdp_formats::text::printable;
use sdp_net::Waits;
use sdp_oauth::{Grant, Token, TokenUrl, azure};
use sdp_settings::Secret;
use url::Url;

use super::route::Route;
use super::settings::{NO_EMULATOR, asks_for_emulator, connection_string_part as field};
use super::signature;
use super::{EventHubAuth, EventHubSettings};

/// What Entra ID issues tokens for, in every cloud.
const RESOURCE: &str = "https://eventhubs.azure.net";

#[derive(Clone)]
pub struct HubAccess {
    pub namespace: String,
    pub hub: String,
    pub contents: Contents,
    pub route: Route,
    pub credentials: Credentials,
}

#[derive(Clone)]
pub enum Credentials {
    Key { name: String, key: Secret },
    Signature(Secret),
    Entra(Box<Grant>),
}

impl HubAccess {
    pub fn new(
        settings: &EventHubSettings,
        topic: &str,
        is_dead_letter_topic: bool,
    ) -> Result<Self, String> {
        let (address, entity_path, credentials) = match &settings.auth {
            EventHubAuth::ConnectionString(text) => {
                let text = text.expose();
                // A custom endpoint may put TLS in front of it.
                if asks_for_emulator(text) && settings.route.custom_endpoint.is_none() {
                    return Err(NO_EMULATOR.into());
                }
                let address = field(text, "Endpoint").ok_or_else(|| lacks("Endpoint"))?;
                (address, field(text, "EntityPath"), credentials_of(text)?)
            }
            EventHubAuth::ClientSecret {
                namespace,
                authority_url,
                tenant_id,
                client_id,
                client_secret,
            } => {
                let grant = Grant::ClientCredentials {
                    token_url: TokenUrl::Given(azure::token_url(authority_url, tenant_id)),
                    scope: Some(format!("{RESOURCE}/.default")),
                    audience: None,
                    tls: sdp_net::Tls::default(),
                    proxy: settings
                        .route
                        .own_proxy()
                        .unwrap_or(sdp_net::Proxy::Environment),
                    client_id: client_id.clone(),
                    client_secret: client_secret.clone(),
                };
                (namespace.as_str(), None, Credentials::Entra(grant.into()))
            }
            EventHubAuth::ManagedIdentity {
                namespace,
                token_url,
                client_id,
            } => {
                let grant = Grant::ManagedIdentity {
                    resource: RESOURCE.into(),
                    token_url: token_url.clone(),
                    client_id: client_id.clone(),
                };
                (namespace.as_str(), None, Credentials::Entra(grant.into()))
            }
        };

        let (namespace, port) = endpoint_of(address)
            .ok_or("the namespace is not a host name such as example.servicebus.windows.net")?;
        // A port is for dialling; tokens name the bare host.
        let route = settings.route.to(&namespace, port);
        let hub = entity_path
            .filter(|_| !is_dead_letter_topic)
            .unwrap_or(topic);
        if hub.is_empty() || !hub.chars().all(is_name_character) {
            return Err(format!(
                "\"{}\" is not a valid event hub name; use letters, digits, '.', '-' and '_'",
                printable(hub)
            ));
        }
        Ok(Self {
            namespace,
            hub: hub.into(),
            contents: Contents::of(is_dead_letter_topic),
            route,
            credentials,
        })
    }

    pub fn address(&self) -> String {
        format!("amqps://{}/{}", self.namespace, self.hub)
    }

    pub async fn token(&self, waits: &Waits) -> Result<Token, String> {
        match &self.credentials {
            Credentials::Key { name, key } => signature::sign(&self.address(), name, key)
                .map_err(|error| format!("cannot sign a token: {error}")),
            Credentials::Signature(signature) => Ok(signature::token_of(signature)),
            Credentials::Entra(grant) => {
                let what = "the request to Entra ID for a token";
                let token = waits.within(what, grant.token()).await;
                token.map_err(|silence| format!("{self}: {silence}"))?
            }
        }
    }

    pub fn report_refusal(&self) {
        if let Credentials::Entra(grant) = &self.credentials {
            grant.report_refusal();
        }
    }

    /// The error of the service or of a client crate, with what to do about it.
    pub fn explain(&self, what: &str, cause: &dyn fmt::Display) -> String {
        const ADVICE: [(&[&str], &str); 4] = [
            (
                &["server-busy"],
                "Event Hubs is throttling; add throughput units or set max-bytes-per-second",
            ),
            (
                &["StatusCode(401)", "UnauthorizedAccess"],
                "authorisation failed; check the credentials, their right to send and this host's clock",
            ),
            (
                &["StatusCode(404)", "NotFound"],
                "there is no such hub; check the topic, or the connection string's EntityPath",
            ),
            (
                &["certificate verify failed"],
                "its certificate is not trusted; set SSL_CERT_FILE to the certificate authority's \
                 file",
            ),
        ];
        let detail = printable(cause.to_string().trim());
        let advice =
            (ADVICE.iter()).find(|(signs, _)| signs.iter().any(|sign| detail.contains(sign)));
        match advice {
            Some((_, advice)) => format!("{self}: {what}: {advice} ({detail})"),
            None => format!("{self}: {what}: {detail}"),
        }
    }
}

impl fmt::Display for HubAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "event hub {}/{}", self.namespace, self.hub)
    }
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || ".-_".contains(character)
}

/// The host and the port of `[scheme://]host[:port][/]`.
fn endpoint_of(address: &str) -> Option<(String, Option<u16>)> {
    let authority = address.split_once("://").map_or(address, |(_, rest)| rest);
    let url = Url::parse(&format!("amqps://{}", authority.trim_end_matches('/'))).ok()?;
    let host = url.host_str().filter(|_| url.path().is_empty())?;
    let is_plain = url.username().is_empty() && host.chars().all(is_name_character);
    let host = host.to_ascii_lowercase();
    is_plain.then_some((host, url.port()))
}

fn credentials_of(connection_string: &str) -> Result<Credentials, String> {
    if let Some(signature) = field(connection_string, "SharedAccessSignature") {
        let fields = signature.trim_start_matches("SharedAccessSignature").trim();
        let signature = format!("SharedAccessSignature {fields}");
        return Ok(Credentials::Signature(Secret::new(signature)));
    }
    let required = |name| field(connection_string, name).ok_or_else(|| lacks(name));
    Ok(Credentials::Key {
        name: required("SharedAccessKeyName")?.into(),
        key: Secret::new(required("SharedAccessKey")?),
    })
}

fn lacks(name: &str) -> String {
    format!("the connection string has no {name}; copy all of it from the shared access policy")
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "SharedAccessKeyName=send;SharedAccessKey=c2VjcmV0==";

    fn access(connection_string: &str, is_dead_letter_topic: bool) -> Result<HubAccess, String> {
        let settings = EventHubSettings {
            auth: EventHubAuth::ConnectionString(Secret::new(connection_string)),
            route: Default::default(),
        };
        HubAccess::new(&settings, "topic", is_dead_letter_topic)
    }

    #[test]
    fn a_connection_string_may_come_in_any_case_with_a_bom_spaces_and_a_line_end() {
        let text = "\u{feff}endpoint = sb://NS.example/; sharedaccesskeyname=send;\
                    SHAREDACCESSKEY=c2VjcmV0==;\r\n";
        let access = access(text, false).unwrap();
        assert_eq!(access.namespace, "ns.example");
        assert_eq!(access.hub, "topic");
        assert_eq!(access.route.endpoint.to_string(), "ns.example:5671");
        let Credentials::Key { name, key } = access.credentials else {
            panic!("not a key");
        };
        assert_eq!((name.as_str(), key.expose()), ("send", "c2VjcmV0=="));
    }

    #[test]
    fn entity_path_replaces_the_topic_but_not_the_dead_letter_topic() {
        let text = format!("Endpoint=sb://ns.example/;{KEY};EntityPath=hub");
        assert_eq!(access(&text, false).unwrap().hub, "hub");
        assert_eq!(access(&text, true).unwrap().hub, "topic");
    }

    #[test]
    fn a_port_in_the_endpoint_is_dialled() {
        let access = access(&format!("Endpoint=sb://ns.example:443/;{KEY}"), false).unwrap();
        assert_eq!(access.namespace, "ns.example");
        assert_eq!(access.route.endpoint.to_string(), "ns.example:443");
    }

    #[test]
    fn a_ready_made_signature_is_kept_whole() {
        let text = "Endpoint=sb://ns.example;\
                    SharedAccessSignature=SharedAccessSignature sig=a%3D&se=1&skn=send&sr=ns";
        let Credentials::Signature(signature) = access(text, false).unwrap().credentials else {
            panic!("not a signature");
        };
        assert_eq!(
            signature.expose(),
            "SharedAccessSignature sig=a%3D&se=1&skn=send&sr=ns"
        );
    }

    #[test]
    fn a_faulty_connection_string_is_explained_without_its_key() {
        for (text, expected) in [
            (KEY.to_owned(), "has no Endpoint"),
            ("Endpoint=sb://ns/".into(), "has no SharedAccessKeyName"),
            (format!("Endpoint=sb://;{KEY}"), "not a host name"),
            (format!("Endpoint=sb://ns/hub;{KEY}"), "not a host name"),
            (format!("Endpoint=sb://ns,{KEY};{KEY}"), "not a host name"),
            (
                format!("Endpoint=sb://ns;{KEY};EntityPath=a/b"),
                "is not a valid event hub name",
            ),
        ] {
            let error = access(&text, false).err().unwrap();
            assert!(error.contains(expected), "{text}: {error}");
            assert!(!error.contains("c2VjcmV0"), "{error}");
        }
    }
}
