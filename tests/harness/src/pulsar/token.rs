//! The JSON Web Tokens that the test broker takes.

use std::time::{Duration, SystemTime};

use openssl::base64::encode_block;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use serde_json::json;

const KEY: &[u8] = b"signs tokens for a broker on loopback only";

/// For the broker's `tokenSecretKey`.
pub fn key_url() -> String {
    format!("data:;base64,{}", encode_block(KEY))
}

pub fn token(role: &str, lifetime: Option<Duration>) -> String {
    let mut claims = json!({"sub": role});
    if let Some(lifetime) = lifetime {
        claims["exp"] = (SystemTime::UNIX_EPOCH.elapsed().unwrap() + lifetime)
            .as_secs()
            .into();
    }
    let text = [json!({"alg": "HS256"}), claims]
        .map(|part| base64_url(part.to_string().as_bytes()))
        .join(".");
    let key = PKey::hmac(KEY).unwrap();
    let mut signer = Signer::new(MessageDigest::sha256(), &key).unwrap();
    let signature = signer.sign_oneshot_to_vec(text.as_bytes()).unwrap();
    format!("{text}.{}", base64_url(&signature))
}

pub(crate) fn base64_url(bytes: &[u8]) -> String {
    encode_block(bytes)
        .replace('+', "-")
        .replace('/', "_")
        .replace('=', "")
}
