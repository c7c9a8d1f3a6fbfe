//! Tokens from Microsoft Entra ID.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use azure_core::auth::{AccessToken, TokenCredential};

use crate::oauth::{self, Grant, TokenUrl, azure};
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
        let grant = match self {
            Self::ClientSecret {
                authority_url,
                tenant_id,
                client_id,
                client_secret,
            } => Grant::ClientCredentials {
                token_url: TokenUrl::Given(azure::token_url(authority_url, tenant_id)),
                client_id: client_id.clone(),
                client_secret: client_secret.clone(),
                scope: Some(format!("{RESOURCE}/.default")),
                audience: None,
            },
            Self::Managed {
                token_url,
                client_id,
            } => Grant::ManagedIdentity {
                token_url: token_url.clone(),
                client_id: client_id.clone(),
                resource: RESOURCE.into(),
            },
        };
        grant.token().await.map(Credential)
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
