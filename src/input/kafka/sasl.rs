//! SASL PLAIN, which a client must pass before anything else when a login is set.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateResponse, SaslHandshakeResponse};
use openssl::sha::sha256;
use sdp_settings::Login;
use tokio::io::{AsyncBufRead, AsyncWrite};

use super::client::Client;
use super::complaints::{Complaint, Hangup};
use super::response::Envelope;
use super::wire::{Body, Request, SMALL_REQUEST_BYTES};
use super::{cluster, frame};

const MECHANISM: &str = "PLAIN";
const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
const WRONG_LOGIN: &str = "wrong SASL user name or password; they must match forwarder.kafka.sasl";

pub async fn log_in(
    client: &Client<'_>,
    login: Option<&Login>,
    reader: &mut (impl AsyncBufRead + Unpin),
    writer: &mut (impl AsyncWrite + Unpin),
) -> Result<(), Hangup> {
    let Some(login) = login else {
        return Ok(());
    };
    let exchange = async {
        match handshake(client, reader, writer).await? {
            0 => bare_token(client, login, reader, writer).await,
            _ => wrapped_token(client, login, reader, writer).await,
        }
    };
    let exchange = tokio::time::timeout(LOGIN_TIMEOUT, exchange);
    match (client.seat.client.dismissed.run_until_cancelled(exchange)).await {
        Some(Ok(result)) => result.inspect(|()| client.seat.client.logged_in()),
        Some(Err(_)) => Err(Hangup::because(
            Complaint::Slow,
            "it did not complete the SASL login in time; check the client's SASL settings and its \
             network",
        )),
        None => Err(Hangup::Quiet),
    }
}

pub fn unexpected_handshake(client: &Client<'_>) -> SaslHandshakeResponse {
    let cause = match client.listener.access.borrow().login {
        Some(_) => "it tried to log in a second time on one connection",
        None => {
            "it uses SASL, but this listener does not; set forwarder.kafka.sasl, or switch SASL \
             off in the client"
        }
    };
    client.complain(Complaint::Unauthorized, cause);
    SaslHandshakeResponse::default().with_error_code(ResponseError::IllegalSaslState.code())
}

async fn read(
    client: &Client<'_>,
    reader: &mut (impl AsyncBufRead + Unpin),
) -> Result<frame::Frame, Hangup> {
    frame::read(reader, client.seat, LOGIN_TIMEOUT, SMALL_REQUEST_BYTES).await
}

/// Returns the handshake's version, which decides how the token comes.
async fn handshake(
    client: &Client<'_>,
    reader: &mut (impl AsyncBufRead + Unpin),
    writer: &mut (impl AsyncWrite + Unpin),
) -> Result<i16, Hangup> {
    loop {
        let frame = read(client, reader).await?;
        let request = Request::parse(&frame.bytes)?;
        let envelope = Envelope::of(&request);
        let versions = match request.body {
            Body::ApiVersions => cluster::api_versions(),
            Body::NewerApiVersions => cluster::older_api_versions(),
            Body::SaslHandshake(handshake) => {
                let mut response =
                    SaslHandshakeResponse::default().with_mechanisms(vec![MECHANISM.into()]);
                if handshake.mechanism.as_str() == MECHANISM {
                    client.send(writer, &envelope.seal(&response)?).await?;
                    return Ok(envelope.version);
                }
                response.error_code = ResponseError::UnsupportedSaslMechanism.code();
                client.send(writer, &envelope.seal(&response)?).await?;
                return Err(unauthorized(
                    "its SASL mechanism is not supported; set the client's mechanism to PLAIN",
                ));
            }
            _ => {
                return Err(unauthorized(
                    "it did not log in; turn on SASL PLAIN in the client, with the user name and \
                     password of forwarder.kafka.sasl",
                ));
            }
        };
        client.send(writer, &envelope.seal(&versions)?).await?;
    }
}

async fn bare_token(
    client: &Client<'_>,
    login: &Login,
    reader: &mut (impl AsyncBufRead + Unpin),
    writer: &mut (impl AsyncWrite + Unpin),
) -> Result<(), Hangup> {
    let token = read(client, reader).await?;
    if !accepts(login, &token.bytes) {
        return Err(unauthorized(WRONG_LOGIN));
    }
    client.send(writer, &0_u32.to_be_bytes()).await
}

async fn wrapped_token(
    client: &Client<'_>,
    login: &Login,
    reader: &mut (impl AsyncBufRead + Unpin),
    writer: &mut (impl AsyncWrite + Unpin),
) -> Result<(), Hangup> {
    let frame = read(client, reader).await?;
    let request = Request::parse(&frame.bytes)?;
    let envelope = Envelope::of(&request);
    let Body::SaslAuthenticate(token) = request.body else {
        return Err(unauthorized("it sent no password after the SASL handshake"));
    };
    let response = SaslAuthenticateResponse::default().with_error_message(None);
    if accepts(login, &token.auth_bytes) {
        return client.send(writer, &envelope.seal(&response)?).await;
    }
    let response = response
        .with_error_code(ResponseError::SaslAuthenticationFailed.code())
        .with_error_message(Some(WRONG_LOGIN.into()));
    client.send(writer, &envelope.seal(&response)?).await?;
    Err(unauthorized(WRONG_LOGIN))
}

/// The token is `acting-as NUL user NUL password` (RFC 4616).
fn accepts(login: &Login, token: &[u8]) -> bool {
    let parts: Vec<_> = token.splitn(3, |&byte| byte == 0).collect();
    let [acting_as, user, password] = parts[..] else {
        return false;
    };
    // Digests, so that the time taken reveals not even a length.
    let same = |a: &[u8], b: &str| openssl::memcmp::eq(&sha256(a), &sha256(b.as_bytes()));
    (acting_as.is_empty() || acting_as == user)
        & same(user, &login.username)
        & same(password, login.password.expose())
}

fn unauthorized(cause: &str) -> Hangup {
    Hangup::because(Complaint::Unauthorized, cause)
}

#[cfg(test)]
mod tests {
    use super::*;
    use sdp_settings::Secret;

    #[test]
    fn only_the_exact_user_and_password_are_accepted() {
        let login = Login {
            username: "sdp".into(),
            password: Secret::new("secret"),
        };
        for good in ["\0sdp\0secret", "sdp\0sdp\0secret"] {
            assert!(accepts(&login, good.as_bytes()), "{good:?}");
        }
        let near_misses = ["\0sdp\0secre", "\0sdp\0secret\0", "\0SDP\0secret"];
        let misshapen = ["", "sdp\0secret", "root\0sdp\0secret"];
        for bad in near_misses.into_iter().chain(misshapen) {
            assert!(!accepts(&login, bad.as_bytes()), "{bad:?}");
        }
    }
}
