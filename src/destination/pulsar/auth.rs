//! The token that a connection logs in with.
//!
//! The crate does not offer the broker to renew a token. When one expires the broker closes the
//! connection, and the next connection brings a new one.

use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use pulsar::Authentication;

use super::PulsarAuth;
use crate::destination::oauth::{self, Token};
use crate::yaml::Secret;

/// Spares the identity server during a broker's outage, yet soon replaces a revoked token.
const MAX_REUSE: Duration = Duration::from_secs(60);

struct Recent {
    login: PulsarAuth,
    token: Secret,
    until: Instant,
}

static RECENT: Mutex<Vec<Recent>> = Mutex::new(Vec::new());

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
        } => match recent(login) {
            Some(token) => token,
            None => {
                let mut form = vec![
                    ("client_id", client_id.as_str()),
                    ("client_secret", client_secret.expose()),
                ];
                form.extend(audience.as_deref().map(|audience| ("audience", audience)));
                form.extend(scope.as_deref().map(|scope| ("scope", scope)));
                let token_url = token_url(issuer_url).await?;
                remember(login, oauth::client_credentials(&token_url, &form).await?)
            }
        },
    };
    Ok(Some(Authentication {
        name: "token".into(),
        data: token.expose().into(),
    }))
}

async fn token_url(issuer_url: &str) -> Result<String, String> {
    let url = format!(
        "{}/.well-known/openid-configuration",
        issuer_url.trim_end_matches('/')
    );
    let metadata = oauth::fetch_json(oauth::client()?.get(url)).await?;
    let token_url = metadata
        .get("token_endpoint")
        .and_then(|url| url.as_str())
        .ok_or("the OAuth 2 issuer names no token_endpoint; check issuer-url")?;
    let is_https = |url: &str| {
        url.get(..6)
            .is_some_and(|start| start.eq_ignore_ascii_case("https:"))
    };
    if is_https(issuer_url) && !is_https(token_url) {
        return Err(
            "the OAuth 2 issuer's token_endpoint is not HTTPS, so the secret is not sent there"
                .into(),
        );
    }
    Ok(token_url.into())
}

fn recent(login: &PulsarAuth) -> Option<Secret> {
    let mut recent = RECENT.lock();
    recent.retain(|entry| entry.until > Instant::now());
    let entry = recent.iter().find(|entry| entry.login == *login)?;
    Some(entry.token.clone())
}

fn remember(login: &PulsarAuth, token: Token) -> Secret {
    let lifetime = token
        .expires_at
        .duration_since(SystemTime::now())
        .unwrap_or_default();
    RECENT.lock().push(Recent {
        login: login.clone(),
        token: token.secret.clone(),
        until: Instant::now() + MAX_REUSE.min(lifetime / 2),
    });
    token.secret
}
