//! The `sasl.oauthbearer.*` properties. We fetch the tokens, so librdkafka never sees these.

use sdp_net::{Proxy, Tls};
use sdp_oauth::{Grant, TokenUrl, azure};
use sdp_settings::address::Address;
use sdp_settings::{Result, Secret, Section, Value};

use super::properties::{KafkaSettings, Properties};

pub const FAMILY: &str = "sasl.oauthbearer.";
pub const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
pub const CLIENT_SECRET: &str = "sasl.oauthbearer.client.secret";
pub const SCOPE: &str = "sasl.oauthbearer.scope";
pub const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const AUDIENCE: &str = "sasl.oauthbearer.audience";
pub const TOKEN_URL: &str = "sasl.oauthbearer.token.endpoint.url";
const TENANT_ID: &str = "sasl.oauthbearer.tenant.id";
const METADATA: &str = "sasl.oauthbearer.metadata.authentication.type";

pub const NAMES: &[&str] = &[
    CLIENT_ID,
    CLIENT_SECRET,
    SCOPE,
    EXTENSIONS,
    AUDIENCE,
    TOKEN_URL,
    TENANT_ID,
    METADATA,
];

/// Checks them, and fills in what Entra ID implies.
pub fn translate<'a>(
    section: &Section,
    given: &mut Properties<'a>,
    brokers: &[Address],
    at: &Value<'a>,
) -> Result<()> {
    given.retain(|name, value| {
        let is_stray = name.starts_with(FAMILY) && !NAMES.contains(&name.as_str());
        if is_stray && !value.text().eq_ignore_ascii_case("oidc") {
            value.unused();
        }
        !is_stray
    });
    if let Some(value) = given.get(EXTENSIONS) {
        pairs(value.text())
            .ok_or_else(|| value.expected("NAME=VALUE pairs, separated by commas"))?;
    }
    let is_managed = match given.remove(METADATA) {
        Some(value) => value.choice(&[("azure_imds", true), ("none", false)])?,
        None => false,
    };
    let host = brokers.first().map_or("", |broker| &broker.host);
    if is_managed {
        given.insert(METADATA.into(), at.with_text("azure_imds"));
        if let Some(stray) = [CLIENT_SECRET, TENANT_ID]
            .iter()
            .find_map(|it| given.get(*it))
        {
            return Err(
                stray.error("this cannot be combined with `azure_imds`; remove one of the two")
            );
        }
        let url = given.entry(TOKEN_URL.into());
        url.or_insert(at.with_text(azure::METADATA_TOKEN_URL))
            .url(&["http", "https"])?;
    } else {
        if let Some(tenant) = given.get(TENANT_ID).cloned() {
            let url = azure::token_url(azure::authority_url(host), tenant.text());
            given
                .entry(TOKEN_URL.into())
                .or_insert(tenant.with_text(url));
        }
        let needed = [TOKEN_URL, CLIENT_ID, CLIENT_SECRET];
        if let Some(name) = needed.iter().find(|name| !given.contains_key(**name)) {
            return Err(section.error(format!("needs a value for `{name}`, for OAUTHBEARER")));
        }
        given[TOKEN_URL].private_url()?;
    }
    if is_managed || given.contains_key(TENANT_ID) || azure::is_namespace(host) {
        let scope = at.with_text(format!("https://{host}/.default"));
        given.entry(SCOPE.into()).or_insert(scope);
    }
    Ok(())
}

impl KafkaSettings {
    /// Where its tokens come from, if it logs in with OAUTHBEARER.
    pub fn grant(&self) -> Option<Grant> {
        let text = |name| self.get(name).map(str::to_owned);
        let token_url = text(TOKEN_URL)?;
        Some(match self.get(METADATA) {
            Some(_) => Grant::ManagedIdentity {
                token_url,
                client_id: text(CLIENT_ID),
                resource: self.get(SCOPE)?.trim_end_matches("/.default").into(),
            },
            None => Grant::ClientCredentials {
                token_url: TokenUrl::Given(token_url),
                client_id: text(CLIENT_ID)?,
                client_secret: Secret::new(self.get(CLIENT_SECRET)?),
                scope: text(SCOPE),
                audience: text(AUDIENCE),
                tls: Tls {
                    authorities: self.issuer_authorities.clone(),
                    ..Tls::default()
                },
                proxy: Proxy::Environment,
            },
        })
    }

    /// What the broker is told beside the token: names and values, in turn.
    pub fn sasl_extensions(&self) -> Vec<&str> {
        self.get(EXTENSIONS).and_then(pairs).unwrap_or_default()
    }
}

fn pairs(text: &str) -> Option<Vec<&str>> {
    let pairs: Option<Vec<_>> = text.split(',').map(|it| it.split_once('=')).collect();
    let words = pairs?.into_iter().flat_map(|(name, value)| [name, value]);
    Some(words.map(str::trim).collect())
}
