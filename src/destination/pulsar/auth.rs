//! The token that a connection logs in with.

use pulsar::Authentication;

use super::PulsarAuth;
use crate::oauth::{Grant, TokenUrl};

pub async fn credentials(login: &PulsarAuth) -> Result<Option<Authentication>, String> {
    let token = match login {
        PulsarAuth::None => return Ok(None),
        PulsarAuth::Token(token) => token.clone(),
        PulsarAuth::OAuth2 {
            issuer_url,
            client_id,
            client_secret,
            audience,
            scope,
        } => {
            let grant = Grant::ClientCredentials {
                token_url: TokenUrl::OfIssuer(issuer_url.clone()),
                client_id: client_id.clone(),
                client_secret: client_secret.clone(),
                scope: scope.clone(),
                audience: audience.clone(),
            };
            // This connection may follow one that was refused.
            grant.report_refusal();
            grant.token().await?.secret
        }
    };
    Ok(Some(Authentication {
        name: "token".into(),
        data: token.expose().into(),
    }))
}
