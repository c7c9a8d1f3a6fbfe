//! What it takes to be let in by any broker of the cluster.

use std::path::Path;

use pulsar::proto::ServerError;
use sdp_oauth::{Grant, TokenUrl};
use sdp_settings::Secret;
use tokio_native_tls::{TlsConnector, native_tls};

use super::settings::{PulsarAuth, PulsarSettings};

pub struct Access {
    pub tls: Option<TlsConnector>,
    pub auth: PulsarAuth,
}

impl Access {
    pub fn new(settings: &PulsarSettings) -> Result<Self, String> {
        let is_tls = settings.service_url.starts_with("pulsar+ssl:");
        Ok(Self {
            tls: is_tls.then(|| tls(settings)).transpose()?,
            auth: settings.auth.clone(),
        })
    }

    /// Asked for each login, and when a broker wants a new one for a token that has expired.
    pub async fn token(&self) -> Result<Option<Secret>, String> {
        Ok(match (&self.auth, self.grant()) {
            (_, Some(grant)) => Some(grant.token().await?.secret),
            (PulsarAuth::Token(token), _) => Some(token.clone()),
            (PulsarAuth::TokenFile { path, as_loaded }, _) => {
                Some(token_in(path).unwrap_or_else(|| as_loaded.clone()))
            }
            _ => None,
        })
    }

    /// Hears of each refusal, since some are the token's fault.
    pub fn note(&self, error: ServerError) {
        if let ServerError::AuthenticationError | ServerError::AuthorizationError = error
            && let Some(grant) = self.grant()
        {
            grant.report_refusal();
        }
    }

    fn grant(&self) -> Option<Grant> {
        let PulsarAuth::OAuth2 {
            issuer_url,
            client_id,
            client_secret,
            audience,
            scope,
        } = self.auth.clone()
        else {
            return None;
        };
        Some(Grant::ClientCredentials {
            token_url: TokenUrl::OfIssuer(issuer_url),
            client_id,
            client_secret,
            scope,
            audience,
            tls: sdp_net::Tls::default(),
            proxy: sdp_net::Proxy::Environment,
        })
    }
}

/// `None` if the file is missing or empty, as it may be half-way through a rotation. A pipe is
/// not opened again, since that would block.
fn token_in(path: &Path) -> Option<Secret> {
    let text = path
        .is_file()
        .then(|| std::fs::read_to_string(path))?
        .ok()?;
    let token = text.trim_start_matches('\u{feff}').trim();
    (!token.is_empty()).then(|| Secret::new(token))
}

fn tls(settings: &PulsarSettings) -> Result<TlsConnector, String> {
    let mut builder = native_tls::TlsConnector::builder();
    if let Some(path) = &settings.trust_certs_file {
        let read = || {
            let certificates = native_tls::Certificate::stack_from_pem(&std::fs::read(path)?)?;
            anyhow::ensure!(!certificates.is_empty(), "it holds no PEM certificate");
            Ok(certificates)
        };
        let unusable = |error| format!("cannot use tlsTrustCertsFilePath {path:?}: {error}");
        for certificate in read().map_err(unusable)? {
            builder.add_root_certificate(certificate);
        }
        // Whoever names the authorities means that no other may vouch for where the token goes.
        builder.disable_built_in_roots(true);
    }
    builder.danger_accept_invalid_certs(settings.allow_insecure_tls);
    builder
        .danger_accept_invalid_hostnames(settings.allow_insecure_tls || !settings.verify_hostname);
    let connector = builder.build();
    Ok(connector
        .map_err(|error| format!("cannot set up TLS: {error}"))?
        .into())
}
