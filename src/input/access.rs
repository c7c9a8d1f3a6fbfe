//! What a listener demands of its clients. A reload replaces it; open connections stay.

use openssl::sha::sha256;
use tokio::sync::watch;

use super::tls::Acceptor;
use crate::config::{Config, ServerTls};
use crate::yaml::Login;
use sdp_engine::WrongUsage;

/// Always the latest.
pub type Current = watch::Receiver<Access>;

#[derive(Clone, Default)]
pub struct Access {
    pub http_tls: Option<Acceptor>,
    /// Digests have one length, so comparing them reveals nothing of the token's.
    pub token_digest: Option<[u8; 32]>,
    pub kafka_tls: Option<Acceptor>,
    pub login: Option<Login>,
}

impl Access {
    /// Reads the certificates and keys.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let mut access = Self::default();
        if let Some(http) = &config.http {
            access.http_tls = http.tls.as_ref().map(acceptor).transpose()?;
            let token = http.bearer_token.as_ref();
            access.token_digest = token.map(|token| sha256(token.expose().as_bytes()));
        }
        if let Some(kafka) = &config.kafka {
            access.kafka_tls = kafka.tls.as_ref().map(acceptor).transpose()?;
            access.login.clone_from(&kafka.sasl_plain);
        }
        Ok(access)
    }
}

/// A bad certificate is a fault of the configuration, which a restart would not mend.
fn acceptor(settings: &ServerTls) -> Result<Acceptor, WrongUsage> {
    Acceptor::new(settings).map_err(|cause| WrongUsage(format!("{cause:#}")))
}
