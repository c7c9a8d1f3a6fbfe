//! Which hub to reach, and as whom.
//!
//! Connection strings are read here because the crate cuts each value at its first `=`.

use url::Url;

use super::entra::Identity;
use super::{EventHubAuth, EventHubSettings};
use crate::logging::printable;
use crate::yaml::Secret;

pub struct Target {
    pub namespace: String,
    pub hub: String,
    pub custom_endpoint: Option<Url>,
    pub login: Login,
}

pub enum Login {
    Key { name: String, key: Secret },
    Signature(Secret),
    Entra(Identity),
}

impl Target {
    pub fn new(
        settings: &EventHubSettings,
        topic: &str,
        is_dead_letter_topic: bool,
    ) -> Result<Self, String> {
        let (address, entity_path, login) = match &settings.auth {
            EventHubAuth::ConnectionString(text) => {
                let text = text.expose();
                let address = field(text, "Endpoint").ok_or_else(|| lacks("Endpoint"))?;
                (address, field(text, "EntityPath"), login_of(text)?)
            }
            EventHubAuth::ClientSecret {
                namespace,
                authority_url,
                tenant_id,
                client_id,
                client_secret,
            } => {
                let identity = Identity::ClientSecret {
                    authority_url: authority_url.clone(),
                    tenant_id: tenant_id.clone(),
                    client_id: client_id.clone(),
                    client_secret: client_secret.clone(),
                };
                (namespace.as_str(), None, Login::Entra(identity))
            }
            EventHubAuth::ManagedIdentity {
                namespace,
                token_url,
                client_id,
            } => {
                let identity = Identity::Managed {
                    token_url: token_url.clone(),
                    client_id: client_id.clone(),
                };
                (namespace.as_str(), None, Login::Entra(identity))
            }
        };

        let (namespace, endpoint) = endpoint_of(address)
            .ok_or("the namespace is not a host name such as example.servicebus.windows.net")?;
        let custom_endpoint = match &settings.custom_endpoint {
            Some(address) => endpoint_of(address)
                .map(|(_, endpoint)| Some(endpoint))
                .ok_or("custom-endpoint is not an address such as amqps://gateway:5671")?,
            // A port is for dialling; tokens name the bare host.
            None => endpoint.port().is_some().then_some(endpoint),
        };
        let hub = entity_path
            .filter(|_| !is_dead_letter_topic)
            .unwrap_or(topic);
        if hub.is_empty() || !hub.chars().all(is_name_character) {
            return Err(format!(
                "\"{}\" cannot name an event hub; use letters, digits, '.', '-' and '_'",
                printable(hub)
            ));
        }
        Ok(Self {
            namespace,
            hub: hub.into(),
            custom_endpoint,
            login,
        })
    }
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || ".-_".contains(character)
}

/// The host, and the address to dial, of `[scheme://]host[:port][/]`.
fn endpoint_of(address: &str) -> Option<(String, Url)> {
    let authority = address.split_once("://").map_or(address, |(_, rest)| rest);
    let url = Url::parse(&format!("amqps://{}", authority.trim_end_matches('/'))).ok()?;
    let host = url.host_str().filter(|_| url.path().is_empty())?;
    let is_plain = url.username().is_empty() && host.chars().all(is_name_character);
    let host = host.to_ascii_lowercase();
    is_plain.then_some((host, url))
}

fn field<'a>(connection_string: &'a str, name: &str) -> Option<&'a str> {
    connection_string
        .trim_start_matches('\u{feff}')
        .split(';')
        .filter_map(|pair| pair.split_once('='))
        .find(|(key, _)| key.trim().eq_ignore_ascii_case(name))
        .map(|(_, value)| value.trim())
        .filter(|value| !value.is_empty())
}

fn login_of(connection_string: &str) -> Result<Login, String> {
    if let Some(signature) = field(connection_string, "SharedAccessSignature") {
        // The order of a signature's fields is free, but the crate wants `sr` first.
        let fields = signature.trim_start_matches("SharedAccessSignature").trim();
        let mut fields: Vec<_> = fields.split('&').collect();
        fields.sort_by_key(|field| !field.starts_with("sr="));
        let signature = format!("SharedAccessSignature {}", fields.join("&"));
        return Ok(Login::Signature(Secret::new(signature)));
    }
    let required = |name| field(connection_string, name).ok_or_else(|| lacks(name));
    Ok(Login::Key {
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

    fn target(connection_string: &str, is_dead_letter_topic: bool) -> Result<Target, String> {
        let settings = EventHubSettings {
            auth: EventHubAuth::ConnectionString(Secret::new(connection_string)),
            custom_endpoint: None,
        };
        Target::new(&settings, "topic", is_dead_letter_topic)
    }

    #[test]
    fn a_connection_string_may_come_in_any_case_with_a_bom_spaces_and_a_line_end() {
        let text = "\u{feff}endpoint = sb://NS.example/; sharedaccesskeyname=send;\
                    SHAREDACCESSKEY=c2VjcmV0==;\r\n";
        let target = target(text, false).unwrap();
        assert_eq!(target.namespace, "ns.example");
        assert_eq!(target.hub, "topic");
        assert_eq!(target.custom_endpoint, None);
        let Login::Key { name, key } = target.login else {
            panic!("not a key");
        };
        assert_eq!((name.as_str(), key.expose()), ("send", "c2VjcmV0=="));
    }

    #[test]
    fn entity_path_replaces_the_topic_but_not_the_dead_letter_topic() {
        let text = format!("Endpoint=sb://ns.example/;{KEY};EntityPath=hub");
        assert_eq!(target(&text, false).unwrap().hub, "hub");
        assert_eq!(target(&text, true).unwrap().hub, "topic");
    }

    #[test]
    fn a_port_in_the_endpoint_is_dialled() {
        let target = target(&format!("Endpoint=sb://ns.example:443/;{KEY}"), false).unwrap();
        assert_eq!(target.namespace, "ns.example");
        let endpoint = target.custom_endpoint.unwrap();
        assert_eq!(endpoint.as_str(), "amqps://ns.example:443");
    }

    #[test]
    fn a_ready_made_signature_is_kept_whole() {
        let text = "Endpoint=sb://ns.example;\
                    SharedAccessSignature=SharedAccessSignature sig=a%3D&se=1&skn=send&sr=ns";
        let Login::Signature(signature) = target(text, false).unwrap().login else {
            panic!("not a signature");
        };
        assert_eq!(
            signature.expose(),
            "SharedAccessSignature sr=ns&sig=a%3D&se=1&skn=send"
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
                "cannot name an event hub",
            ),
        ] {
            let error = target(&text, false).err().unwrap();
            assert!(error.contains(expected), "{text}: {error}");
            assert!(!error.contains("c2VjcmV0"), "{error}");
        }
    }
}
