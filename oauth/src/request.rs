//! Getting one token.

use std::time::{Duration, SystemTime};

use sdp_net::http::header::CONTENT_TYPE;
use sdp_net::http::{Method, Request};
use sdp_net::{Proxy, Tls};
use sdp_settings::Secret;
use serde_json::Value;
use url::Url;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::exchange::{Failure, Route};
use super::{Grant, Token, TokenUrl};

/// `expires_in` is optional. A short guess only costs an early renewal.
const ASSUMED_LIFETIME_S: u64 = 300;
const MAX_LIFETIME_S: u64 = 365 * 24 * 3600;

/// How a client gives its id and its secret. Servers differ in which they take, and most do not say.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Presentation {
    #[default]
    InForm,
    /// As Kafka's own clients do.
    Basic,
    /// As RFC 6749 asks: each is encoded as in a form first.
    EscapedBasic,
}

/// Tries `usual` first, and returns the presentation that the server took.
pub async fn fetch(grant: &Grant, usual: Presentation) -> Result<(Token, Presentation), Failure> {
    let asked_at = SystemTime::now();
    let (answer, presentation) = match grant {
        Grant::ClientCredentials {
            token_url,
            client_id,
            client_secret,
            scope,
            audience,
            tls,
            proxy,
        } => {
            let route = Route { tls, proxy };
            let url = match token_url {
                TokenUrl::Given(url) => url.clone(),
                TokenUrl::OfIssuer(url) => discover(&route, url).await?,
            };
            let mut form = vec![("grant_type", "client_credentials")];
            form.extend(audience.as_deref().map(|audience| ("audience", audience)));
            form.extend(scope.as_deref().map(|scope| ("scope", scope)));
            let (id, secret) = (client_id.as_str(), client_secret.expose());
            (Application { id, secret, form }.submit(&route, &url, usual)).await?
        }
        Grant::ManagedIdentity {
            token_url,
            client_id,
            resource,
        } => {
            let mut query = vec![("api-version", "2018-02-01"), ("resource", resource)];
            query.extend(client_id.as_deref().map(|id| ("client_id", id)));
            let url = Url::parse_with_params(token_url, query);
            let url = url.as_ref().map_or(token_url.as_str(), Url::as_str);
            // The metadata service is local to the machine and refuses proxied requests.
            let (tls, proxy) = (&Tls::default(), &Proxy::None);
            let complete = |request: Request| request.header("Metadata", "true");
            (
                Route { tls, proxy }.ask(Method::GET, url, complete).await?,
                usual,
            )
        }
    };
    Ok((token_of(&answer, asked_at)?, presentation))
}

/// A client's request for a token.
struct Application<'a> {
    id: &'a str,
    secret: &'a str,
    form: Vec<(&'a str, &'a str)>,
}

impl Application<'_> {
    async fn submit(
        &self,
        route: &Route<'_>,
        url: &str,
        usual: Presentation,
    ) -> Result<(Value, Presentation), Failure> {
        let ask = |how| route.ask(Method::POST, url, move |it| self.complete(it, how));
        let mut first = match ask(usual).await {
            Ok(answer) => return Ok((answer, usual)),
            Err(failure) if failure.refusal.is_none() => return Err(failure),
            Err(failure) => failure,
        };
        let mut others = vec![Presentation::InForm, Presentation::Basic];
        let needs_escapes = [self.id, self.secret].iter().any(|it| escaped(it) != *it);
        others.extend(needs_escapes.then_some(Presentation::EscapedBasic));
        for other in others.into_iter().filter(|it| *it != usual) {
            match ask(other).await.map_err(|it| (it.refusal.clone(), it)) {
                Ok(answer) => return Ok((answer, other)),
                Err((None, failure)) => return Err(failure),
                // Only one of the refusals may give the true reason.
                Err((Some(refusal), _)) if !first.cause.contains(&refusal) => {
                    first.cause +=
                        &format!(" (with the credentials sent another way, it answered {refusal})");
                }
                Err(_) => {}
            }
        }
        Err(first)
    }

    fn complete(&self, mut request: Request, presentation: Presentation) -> Request {
        let mut form = Serializer::new(String::new());
        form.extend_pairs(&self.form);
        match presentation {
            Presentation::InForm => {
                form.extend_pairs([("client_id", self.id), ("client_secret", self.secret)]);
            }
            Presentation::Basic => request = request.basic_auth(self.id, self.secret),
            Presentation::EscapedBasic => {
                request = request.basic_auth(&escaped(self.id), &escaped(self.secret));
            }
        }
        (request.header(CONTENT_TYPE, "application/x-www-form-urlencoded")).body(form.finish())
    }
}

fn escaped(text: &str) -> String {
    byte_serialize(text.as_bytes()).collect()
}

async fn discover(route: &Route<'_>, issuer_url: &str) -> Result<String, Failure> {
    let issuer_url = issuer_url.trim_end_matches('/');
    let url = format!("{issuer_url}/.well-known/openid-configuration");
    let metadata = route.ask(Method::GET, &url, |request| request).await?;
    let is_https = |url: &str| {
        url.get(..6)
            .is_some_and(|start| start.eq_ignore_ascii_case("https:"))
    };
    let fault = match metadata.get("token_endpoint").and_then(Value::as_str) {
        None => "the OAuth 2 issuer's metadata has no token_endpoint; check issuer-url",
        Some(url) if is_https(issuer_url) && !is_https(url) => {
            "the OAuth 2 issuer's token_endpoint is not HTTPS, so the secret is not sent there"
        }
        Some(url) => return Ok(url.into()),
    };
    Err(fault.to_owned().into())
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
    fn an_answer_without_a_token_is_an_error() {
        for answer in [json!([]), json!({}), json!({"access_token": ""})] {
            let error = token_of(&answer, SystemTime::now()).unwrap_err();
            assert!(error.contains("no access_token"), "{error}");
        }
    }
}
