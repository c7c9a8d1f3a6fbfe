//! A client's properties, while they are read and once they are resolved.

use std::collections::BTreeMap;

use sdp_net::Authorities;
use sdp_settings::{Contents, Result, Secret, Value};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct KafkaSettings {
    /// librdkafka properties: our defaults, then the file's, then those the delivery promise fixes.
    pub properties: BTreeMap<String, Secret>,
    /// For each property that names a file which the client opens, what that held when it was read.
    pub files: BTreeMap<String, Contents>,
    /// For the server that issues its tokens. `None` means the system's.
    pub issuer_authorities: Option<Authorities>,
}

impl KafkaSettings {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(Secret::expose)
    }
}

/// By librdkafka's names, each still knowing its line.
pub(super) type Properties<'a> = BTreeMap<String, Value<'a>>;

#[derive(Clone, Copy, Default)]
pub(super) struct Security {
    pub tls: bool,
    pub sasl: bool,
}

impl Security {
    pub fn of(given: &mut Properties) -> Result<Self> {
        let Some(value) = given.get_mut("security.protocol") else {
            return Ok(Self::default());
        };
        let protocols = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
        let protocol = value.choice(&protocols.map(|protocol| (protocol, protocol)))?;
        *value = value.with_text(protocol);
        Ok(Self {
            tls: protocol.ends_with("SSL"),
            sasl: protocol.starts_with("SASL"),
        })
    }
}

/// Drops the properties that start with `prefix`, saying once why they have no effect.
pub(super) fn drop_family(given: &mut Properties, prefix: &str, why: &str) {
    let family = given.iter().filter(|(name, _)| name.starts_with(prefix));
    if let Some((_, first)) = family.min_by_key(|(_, value)| value.line) {
        first.notice(format!("the `{prefix}*` settings have no effect, as {why}"));
    }
    given.retain(|name, _| !name.starts_with(prefix));
}

pub fn is_secret_property(name: &str) -> bool {
    ["password", "passphrase", "secret", "key.pem", ".config"]
        .iter()
        .any(|mark| name.contains(mark))
}
