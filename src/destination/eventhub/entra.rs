//! Tokens from Microsoft Entra ID.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use azure_core::auth::{AccessToken, TokenCredential};
use reqwest::redirect;

use crate::destination::oauth;
use crate::yaml::Secret;

const RESOURCE: &str = "https://eventhubs.azure.net";

pub enum Identity {
    ClientSecret {
        authority_url: String,
        tenant_id: String,
        client_id: String,
        client_secret: Secret,
    },
    Managed {
        token_url: String,
        client_id: Option<String>,
    },
}

/// One token serves one client, which is replaced before the token expires.
#[derive(Debug)]
pub struct Credential(oauth::Token);

impl Identity {
    pub async fn fetch_token(&self) -> Result<Credential, String> {
        let token = match self {
            Self::ClientSecret {
                authority_url,
                tenant_id,
                client_id,
                client_secret,
            } => {
                let authority_url = authority_url.trim_end_matches('/');
                let token_url = format!("{authority_url}/{tenant_id}/oauth2/v2.0/token");
                let form = [
                    ("client_id", client_id.as_str()),
                    ("client_secret", client_secret.expose()),
                    ("scope", &format!("{RESOURCE}/.default")),
                ];
                oauth::client_credentials(&token_url, &form).await
            }
            Self::Managed {
                token_url,
                client_id,
            } => {
                // The metadata service is local to the machine and refuses proxied requests.
                let client = reqwest::Client::builder()
                    .no_proxy()
                    .redirect(redirect::Policy::none())
                    .build()
                    .map_err(|error| format!("cannot set up HTTP: {error}"))?;
                let mut query = vec![("api-version", "2018-02-01"), ("resource", RESOURCE)];
                query.extend(client_id.as_deref().map(|id| ("client_id", id)));
                let request = client.get(token_url).query(&query);
                oauth::fetch(request.header("Metadata", "true")).await
            }
        };
        token.map(Credential)
    }
}

impl Credential {
    pub fn time_left(&self) -> Duration {
        let left = self.0.expires_at.duration_since(SystemTime::now());
        left.unwrap_or_default()
    }
}

#[async_trait]
impl TokenCredential for Credential {
    async fn get_token(&self, _scopes: &[&str]) -> azure_core::Result<AccessToken> {
        let secret = self.0.secret.expose().to_owned();
        Ok(AccessToken::new(secret, self.0.expires_at.into()))
    }

    async fn clear_cache(&self) -> azure_core::Result<()> {
        Ok(())
    }
}
