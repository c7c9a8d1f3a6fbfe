//! What it takes to be let in by any broker of the cluster.

use pulsar::proto::{AuthData, ServerError};
use sdp_net::{Dialer, Proxy, Tls, Waits};
use sdp_oauth::{Grant, TokenUrl};
use sdp_settings::Secret;

use super::settings::{PulsarAuth, PulsarSettings};

#[derive(Clone)]
pub struct Access {
    pub dialer: Dialer,
    pub is_tls: bool,
    pub has_certificate: bool,
    pub auth: PulsarAuth,
}

impl Access {
    pub fn new(settings: &PulsarSettings, waits: &Waits) -> Result<Self, String> {
        let tls = settings.tls.as_ref().map(|it| it.usable()).transpose()?;
        Ok(Self {
            is_tls: tls.is_some(),
            has_certificate: tls.is_some_and(|it| it.identity.is_some()),
            dialer: Dialer::new(&tls.cloned().unwrap_or_default(), &Proxy::None, waits),
            auth: settings.auth.clone(),
        })
    }

    pub fn waits(&self) -> &Waits {
        self.dialer.waits()
    }

    /// Asked for each login, and when a broker wants a new one for a token that has expired.
    pub async fn login(&self) -> Result<AuthData, String> {
        let (method, data) = match self.token().await? {
            Some(token) => ("token", token.expose().into()),
            // The broker takes the role from the certificate that the handshake showed it.
            None if self.has_certificate => ("tls", Vec::new()),
            None => return Ok(AuthData::default()),
        };
        Ok(AuthData {
            auth_method_name: Some(method.into()),
            auth_data: Some(data),
        })
    }

    async fn token(&self) -> Result<Option<Secret>, String> {
        Ok(match (&self.auth, self.grant()) {
            (_, Some(grant)) => {
                let what = "the request to the OAuth 2 issuer for a token";
                Some(self.waits().within(what, grant.token()).await??.secret)
            }
            (PulsarAuth::Token(token), _) => Some(token.clone()),
            _ => None,
        })
    }

    /// Hears of each refusal, since some are the token's fault.
    pub fn note(&self, error: ServerError) {
        if let ServerError::AuthenticationError | ServerError::AuthorizationError = error
            && let Some(grant) = self.grant()
        {
            grant.report_refusal();
        }
    }

    fn grant(&self) -> Option<Grant> {
        let PulsarAuth::OAuth2 {
            issuer_url,
            client_id,
            client_secret,
            audience,
            scope,
            authorities,
        } = self.auth.clone()
        else {
            return None;
        };
        Some(Grant::ClientCredentials {
            token_url: TokenUrl::OfIssuer(issuer_url),
            client_id,
            client_secret,
            scope,
            audience,
            tls: Tls {
                authorities,
                ..Tls::default()
            },
            proxy: Proxy::Environment,
        })
    }
}
