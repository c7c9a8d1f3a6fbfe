//! Access tokens from an OAuth 2 server, for the destinations that log in with one.

pub mod azure;
mod cache;
mod exchange;
mod request;

use std::time::SystemTime;

use sdp_net::{Proxy, Tls};
use sdp_settings::Secret;

/// Where tokens come from, and for whom.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grant {
    ClientCredentials {
        token_url: TokenUrl,
        client_id: String,
        client_secret: Secret,
        scope: Option<String>,
        audience: Option<String>,
        /// For the identity server, whose authority need not be the broker's.
        tls: Tls,
        proxy: Proxy,
    },
    /// From Azure's instance metadata service.
    ManagedIdentity {
        token_url: String,
        client_id: Option<String>,
        resource: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TokenUrl {
    Given(String),
    /// The one that this OpenID issuer names.
    OfIssuer(String),
}

#[derive(Clone, Debug)]
pub struct Token {
    pub secret: Secret,
    pub expires_at: SystemTime,
    /// From when [`Grant::token`] will try for another: after half of this one's life.
    pub renew_at: SystemTime,
}
