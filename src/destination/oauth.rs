//! Access tokens from an OAuth 2 server, for the publishers that log in with one.

use std::error::Error;
use std::time::{Duration, SystemTime};

use reqwest::{Client, RequestBuilder, redirect};
use serde_json::Value;

use crate::logging::printable;
use crate::yaml::Secret;

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: usize = 256 * 1024;
/// `expires_in` is optional. A short guess only costs an early renewal.
const ASSUMED_LIFETIME_S: u64 = 300;
const MAX_LIFETIME_S: u64 = 365 * 24 * 3600;

#[derive(Clone, Debug)]
pub struct Token {
    pub secret: Secret,
    pub expires_at: SystemTime,
}

/// A client that follows no redirect, since that would resend the secret elsewhere.
pub fn client() -> Result<Client, String> {
    Client::builder()
        .redirect(redirect::Policy::none())
        .build()
        .map_err(|error| format!("cannot set up HTTPS: {}", causes(&error)))
}

/// The client-credentials grant. `form` holds everything but `grant_type`.
pub async fn client_credentials(token_url: &str, form: &[(&str, &str)]) -> Result<Token, String> {
    let mut fields = vec![("grant_type", "client_credentials")];
    fields.extend(form.iter().filter(|(name, _)| *name != "grant_type"));
    fetch(client()?.post(token_url).form(&fields)).await
}

/// Sends a request whose answer is a token response.
pub async fn fetch(request: RequestBuilder) -> Result<Token, String> {
    let asked_at = SystemTime::now();
    token_of(&fetch_json(request).await?, asked_at)
}

/// Sends a request whose answer is a small JSON document.
pub async fn fetch_json(request: RequestBuilder) -> Result<Value, String> {
    let (client, request) = request.timeout(TIMEOUT).build_split();
    let request = request.map_err(|error| {
        format!(
            "the identity server's URL is not usable: {}",
            causes(&error.without_url())
        )
    })?;
    // The rest of a URL may hold a secret.
    let url = request.url();
    let server = format!("{}{}", url.origin().ascii_serialization(), url.path());
    let unreachable = |error: reqwest::Error| {
        format!(
            "no answer from the identity server {server}: {}",
            causes(&error.without_url())
        )
    };

    let mut response = client.execute(request).await.map_err(unreachable)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        if body.len() + chunk.len() > MAX_ANSWER_BYTES {
            return Err(format!(
                "the identity server {server} sent more than {MAX_ANSWER_BYTES} bytes; check its URL"
            ));
        }
        body.extend_from_slice(&chunk);
    }

    let answer = serde_json::from_slice(&body).ok();
    let status = response.status();
    if !status.is_success() {
        let reason = answer.as_ref().map(reason_of).unwrap_or_default();
        return Err(format!(
            "the identity server {server} answered {status}{reason}; check its URL and the credentials"
        ));
    }
    answer.ok_or_else(|| {
        format!("the identity server {server} did not answer with JSON; check its URL")
    })
}

fn token_of(answer: &Value, asked_at: SystemTime) -> Result<Token, String> {
    let secret = answer
        .get("access_token")
        .and_then(Value::as_str)
        .filter(|secret| !secret.is_empty())
        .ok_or("the identity server's answer has no access_token; check its URL")?;
    // Azure's managed identity sends numbers as strings.
    let seconds = |name| {
        let value = answer.get(name)?;
        value.as_u64().or_else(|| value.as_str()?.parse().ok())
    };
    let now_s = asked_at
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs();
    let lifetime_s = seconds("expires_in")
        .or_else(|| Some(seconds("expires_on")?.saturating_sub(now_s)))
        .unwrap_or(ASSUMED_LIFETIME_S);
    Ok(Token {
        secret: Secret::new(secret),
        expires_at: asked_at + Duration::from_secs(lifetime_s.min(MAX_LIFETIME_S)),
    })
}

fn reason_of(answer: &Value) -> String {
    ["error", "error_description"]
        .iter()
        .filter_map(|name| answer.get(name)?.as_str())
        .map(|text| format!(": {}", printable(text)))
        .collect()
}

/// reqwest's own text leaves out the cause, such as a refused connection or a bad certificate.
fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    chain
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lifetime_s(answer: Value) -> u64 {
        let asked_at = SystemTime::UNIX_EPOCH + Duration::from_secs(1000);
        let token = token_of(&answer, asked_at).unwrap();
        token.expires_at.duration_since(asked_at).unwrap().as_secs()
    }

    #[test]
    fn a_lifetime_may_be_a_number_a_string_a_date_missing_or_absurd() {
        assert_eq!(
            lifetime_s(json!({"access_token": "t", "expires_in": 60})),
            60
        );
        assert_eq!(
            lifetime_s(json!({"access_token": "t", "expires_in": "60"})),
            60
        );
        assert_eq!(
            lifetime_s(json!({"access_token": "t", "expires_on": "1060"})),
            60
        );
        assert_eq!(lifetime_s(json!({"access_token": "t"})), ASSUMED_LIFETIME_S);
        assert_eq!(
            lifetime_s(json!({"access_token": "t", "expires_in": u64::MAX})),
            MAX_LIFETIME_S
        );
    }

    #[test]
    fn an_answer_without_a_token_is_an_error() {
        for answer in [json!([]), json!({}), json!({"access_token": ""})] {
            let error = token_of(&answer, SystemTime::now()).unwrap_err();
            assert!(error.contains("no access_token"), "{error}");
        }
    }
}
