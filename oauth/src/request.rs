//! One request for a token.

use std::error::Error;
use std::time::{Duration, SystemTime};

use reqwest::header::RETRY_AFTER;
use reqwest::{Client, ClientBuilder, RequestBuilder, redirect};
use sdp_formats::text::printable;
use sdp_settings::Secret;
use serde_json::Value;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc2822;

use super::{Grant, Token, TokenUrl};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: usize = 256 * 1024;
/// `expires_in` is optional. A short guess only costs an early renewal.
const ASSUMED_LIFETIME_S: u64 = 300;
const MAX_LIFETIME_S: u64 = 365 * 24 * 3600;

pub struct Failure {
    pub cause: String,
    pub retry_after: Option<Duration>,
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self {
            cause,
            retry_after: None,
        }
    }
}

pub async fn fetch(grant: &Grant) -> Result<Token, Failure> {
    let request = match grant {
        Grant::ClientCredentials {
            token_url,
            client_id,
            client_secret,
            scope,
            audience,
        } => {
            let client = client(Client::builder())?;
            let token_url = match token_url {
                TokenUrl::Given(url) => url.clone(),
                TokenUrl::OfIssuer(url) => discover(&client, url).await?,
            };
            let mut form = vec![
                ("grant_type", "client_credentials"),
                ("client_id", client_id),
                ("client_secret", client_secret.expose()),
            ];
            form.extend(audience.as_deref().map(|audience| ("audience", audience)));
            form.extend(scope.as_deref().map(|scope| ("scope", scope)));
            client.post(token_url).form(&form)
        }
        Grant::ManagedIdentity {
            token_url,
            client_id,
            resource,
        } => {
            let mut query = vec![("api-version", "2018-02-01"), ("resource", resource)];
            query.extend(client_id.as_deref().map(|id| ("client_id", id)));
            // The metadata service is local to the machine and refuses proxied requests.
            let request = client(Client::builder().no_proxy())?.get(token_url);
            request.query(&query).header("Metadata", "true")
        }
    };
    let asked_at = SystemTime::now();
    Ok(token_of(&fetch_json(request).await?, asked_at)?)
}

/// It follows no redirect, since that would resend the secret elsewhere.
fn client(builder: ClientBuilder) -> Result<Client, String> {
    let client = builder.redirect(redirect::Policy::none()).build();
    client.map_err(|error| format!("cannot set up HTTPS: {}", causes(&error)))
}

async fn discover(client: &Client, issuer_url: &str) -> Result<String, Failure> {
    let issuer_url = issuer_url.trim_end_matches('/');
    let url = format!("{issuer_url}/.well-known/openid-configuration");
    let metadata = fetch_json(client.get(url)).await?;
    let is_https = |url: &str| {
        url.get(..6)
            .is_some_and(|start| start.eq_ignore_ascii_case("https:"))
    };
    let fault = match metadata.get("token_endpoint").and_then(Value::as_str) {
        None => "the OAuth 2 issuer names no token_endpoint; check issuer-url",
        Some(url) if is_https(issuer_url) && !is_https(url) => {
            "the OAuth 2 issuer's token_endpoint is not HTTPS, so the secret is not sent there"
        }
        Some(url) => return Ok(url.into()),
    };
    Err(fault.to_owned().into())
}

/// Sends a request whose answer is a small JSON document.
async fn fetch_json(request: RequestBuilder) -> Result<Value, Failure> {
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
            return Err(Failure::from(format!(
                "the identity server {server} sent more than {MAX_ANSWER_BYTES} bytes; check its URL"
            )));
        }
        body.extend_from_slice(&chunk);
    }

    let answer = serde_json::from_slice(&body).ok();
    let status = response.status();
    if !status.is_success() {
        let reason = answer.as_ref().map(reason_of).unwrap_or_default();
        let retry_after = (response.headers().get(RETRY_AFTER))
            .and_then(|value| wait_of(value.to_str().ok()?, SystemTime::now()));
        let advice = match retry_after {
            Some(wait) => format!("it asks for a wait of {} s", wait.as_secs()),
            None => "check its URL and the credentials".into(),
        };
        return Err(Failure {
            cause: format!("the identity server {server} answered {status}{reason}; {advice}"),
            retry_after,
        });
    }
    answer.ok_or_else(|| {
        format!("the identity server {server} did not answer with JSON; check its URL").into()
    })
}

/// `Retry-After` is a number of seconds, or a date.
fn wait_of(retry_after: &str, now: SystemTime) -> Option<Duration> {
    let seconds = retry_after.trim().parse().ok().map(Duration::from_secs);
    seconds.or_else(|| {
        let date = OffsetDateTime::parse(retry_after.trim(), &Rfc2822).ok()?;
        SystemTime::from(date).duration_since(now).ok()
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
    // A server that caches tokens may give `expires_in` as it was when the token was made.
    // A date that has passed says only that our clock is ahead.
    let by_date = seconds("expires_on").and_then(|date| date.checked_sub(now_s));
    let lifetimes = [seconds("expires_in"), by_date].into_iter().flatten();
    let lifetime_s = lifetimes.min().unwrap_or(ASSUMED_LIFETIME_S);
    let lifetime = Duration::from_secs(lifetime_s.min(MAX_LIFETIME_S));
    Ok(Token {
        secret: Secret::new(secret),
        expires_at: asked_at + lifetime,
        renew_at: asked_at + lifetime / 2,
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
    fn the_earlier_of_two_expiries_counts_unless_our_clock_is_past_it() {
        for (expires_on, expected) in [("1060", 60), ("9000", 3600), ("900", 3600)] {
            let answer = json!({"access_token": "t", "expires_in": 3600, "expires_on": expires_on});
            assert_eq!(lifetime_s(answer), expected);
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let wait_s = |text| wait_of(text, SystemTime::UNIX_EPOCH).map(|wait| wait.as_secs());
        assert_eq!(wait_s("7"), Some(7));
        assert_eq!(wait_s("Thu, 01 Jan 1970 00:01:30 GMT"), Some(90));
        assert_eq!(wait_s("soon"), None);
    }

    #[test]
    fn an_answer_without_a_token_is_an_error() {
        for answer in [json!([]), json!({}), json!({"access_token": ""})] {
            let error = token_of(&answer, SystemTime::now()).unwrap_err();
            assert!(error.contains("no access_token"), "{error}");
        }
    }
}
