//! A mock OAuth 2 server, Entra ID and Azure metadata service, whose signed tokens Kafka checks.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use openssl::sign::Signer;
use serde_json::json;
use tempfile::NamedTempFile;

use super::node::Plan;
use crate::PulsarIssuer;
use crate::pulsar::issuer::{Form, is_valid, serve};
use crate::pulsar::token::base64_url;

pub struct KafkaIssuer {
    address: SocketAddr,
    granted: Arc<Mutex<Vec<(String, Form)>>>,
    public_keys: NamedTempFile,
    key: PKey<Private>,
}

impl KafkaIssuer {
    pub const CLIENT_ID: &str = PulsarIssuer::CLIENT_ID;
    pub const CLIENT_SECRET: &str = PulsarIssuer::CLIENT_SECRET;

    /// A POST to any path needs the client's credentials. A GET needs none.
    pub fn start(token_lifetime: Duration) -> Self {
        let key = Rsa::generate(2048).unwrap();
        let (n, e) = (base64_url(&key.n().to_vec()), base64_url(&key.e().to_vec()));
        let keys = json!({"keys": [{"kty": "RSA", "kid": "1", "n": n, "e": e}]});
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let issuer = Self {
            address: listener.local_addr().unwrap(),
            granted: Arc::default(),
            public_keys: NamedTempFile::new().unwrap(),
            key: PKey::from_rsa(key).unwrap(),
        };
        fs::write(&issuer.public_keys, keys.to_string()).unwrap();
        let key = issuer.key.clone();
        let granted = Arc::downgrade(&issuer.granted);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(granted) = granted.upgrade() else {
                    return;
                };
                let _ = serve(&client, |request, form| {
                    if request.starts_with("POST") && !is_valid(&form) {
                        return (401, json!({"error": "invalid_client"}));
                    }
                    granted.lock().unwrap().push((request.into(), form));
                    let (token, seconds) = (token(&key, token_lifetime), token_lifetime.as_secs());
                    (200, json!({"access_token": token, "expires_in": seconds}))
                });
            }
        });
        issuer
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// One that the broker takes, for another issuer to give out.
    pub fn token(&self, lifetime: Duration) -> String {
        token(&self.key, lifetime)
    }

    /// The method and target, and the form, of each request that got a token.
    pub fn granted(&self) -> Vec<(String, Form)> {
        self.granted.lock().unwrap().clone()
    }

    /// The broker closes a connection that is used after its token's expiry.
    pub(super) fn broker_plan(&self) -> Plan {
        let keys = format!("file:{}", self.public_keys.path().display());
        let (ours, package) = (
            "listener.name.login.oauthbearer",
            "org.apache.kafka.common.security.oauthbearer",
        );
        Plan {
            settings: format!(
                "listener.name.login.sasl.enabled.mechanisms=OAUTHBEARER\n\
                 {ours}.sasl.jaas.config={package}.OAuthBearerLoginModule required;\n\
                 {ours}.sasl.server.callback.handler.class=\
                 {package}.OAuthBearerValidatorCallbackHandler\n\
                 {ours}.connections.max.reauth.ms=3600000\n\
                 sasl.oauthbearer.jwks.endpoint.url={keys}\n\
                 sasl.oauthbearer.expected.audience=kafka\n\
                 sasl.oauthbearer.clock.skew.seconds=0\n"
            ),
            jvm_flags: vec![format!(
                "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys}"
            )],
            ..Plan::alone()
        }
    }
}

fn token(key: &PKey<Private>, lifetime: Duration) -> String {
    let now_s = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    // Rounded up, so that it lasts as long as the answer says.
    let expiry_s = now_s + lifetime.as_secs() + 1;
    let parts = [
        json!({"alg": "RS256", "kid": "1"}),
        json!({"sub": "forwarder", "aud": "kafka", "iat": now_s, "exp": expiry_s}),
    ];
    let signed = parts
        .map(|part| base64_url(part.to_string().as_bytes()))
        .join(".");
    let mut signer = Signer::new(MessageDigest::sha256(), key).unwrap();
    let signature = signer.sign_oneshot_to_vec(signed.as_bytes()).unwrap();
    format!("{signed}.{}", base64_url(&signature))
}
