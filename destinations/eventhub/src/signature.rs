//! Shared access signatures, as tokens.

use std::time::{Duration, SystemTime};

use openssl::base64::encode_block;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use sdp_oauth::Token;
use sdp_settings::Secret;
use url::form_urlencoded::byte_serialize;

const LIFETIME: Duration = Duration::from_secs(30 * 60);

pub fn sign(resource: &str, key_name: &str, key: &Secret) -> Result<Token, ErrorStack> {
    let encode = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
    let expiry = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + LIFETIME).as_secs();
    let resource = encode(&resource.to_lowercase());
    let key = PKey::hmac(key.expose().as_bytes())?;
    let mut signer = Signer::new(MessageDigest::sha256(), &key)?;
    let signature = signer.sign_oneshot_to_vec(format!("{resource}\n{expiry}").as_bytes())?;
    let (signature, key_name) = (encode(&encode_block(&signature)), encode(key_name));
    Ok(token_of(&Secret::new(format!(
        "SharedAccessSignature sr={resource}&sig={signature}&se={expiry}&skn={key_name}"
    ))))
}

/// The service goes by the expiry in the signature, so a guess at it does no harm.
pub fn token_of(signature: &Secret) -> Token {
    let now = SystemTime::now();
    let mut fields = signature.expose().split(['&', ' ']);
    let expiry = fields.find_map(|field| field.strip_prefix("se=")?.parse::<u32>().ok());
    let expiry = expiry.map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.into()));
    Token {
        secret: signature.clone(),
        expires_at: expiry.unwrap_or(now + LIFETIME),
        renew_at: now + LIFETIME / 2,
    }
}
