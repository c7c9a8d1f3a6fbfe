//! What a listener demands of its clients. A reload or a new credential replaces it.

use openssl::sha::sha256;
use sdp_engine::WrongUsage;
use sdp_settings::{Login, Secret};
use tokio::sync::watch;

use super::capacity::Demand;
use super::tls::Acceptor;
use crate::certificate::Certificate;
use crate::config::{Config, HttpListener, ServerTls};

/// Always the latest.
pub type Current = watch::Receiver<Access>;

#[derive(Clone, Default)]
pub struct Access {
    pub http: HttpAccess,
    pub metrics: HttpAccess,
    pub kafka_tls: Option<Acceptor>,
    pub kafka_demand: Demand,
    pub login: Option<Login>,
    /// The brokers' too: those in use, whatever their files hold now.
    pub certificates: Vec<Certificate>,
}

#[derive(Clone, Default)]
pub struct HttpAccess {
    pub tls: Option<Acceptor>,
    /// Digests have one length, so comparing them reveals nothing of the token's.
    pub token_digest: Option<[u8; 32]>,
    pub metrics_token_digest: Option<[u8; 32]>,
}

impl HttpAccess {
    fn new(listener: Option<&HttpListener>) -> Result<Self, WrongUsage> {
        let Some(listener) = listener else {
            return Ok(Self::default());
        };
        let digest = |token: &Secret| sha256(token.expose().as_bytes());
        Ok(Self {
            tls: listener.tls.as_ref().map(acceptor).transpose()?,
            token_digest: listener.bearer_token.as_ref().map(digest),
            metrics_token_digest: listener.metrics_token.as_ref().map(digest),
        })
    }
}

impl Access {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let (access, fault_of_metrics) = Self::at_a_start(config)?;
        fault_of_metrics.map_or(Ok(access), |fault| Err(fault.into()))
    }

    /// A fault that only the metrics' port has comes beside the rest. That port must then stay closed.
    pub fn at_a_start(config: &Config) -> anyhow::Result<(Self, Option<WrongUsage>)> {
        let mut access = Self {
            http: HttpAccess::new(config.http.as_ref())?,
            certificates: Certificate::all_in(&config.origin.files),
            ..Self::default()
        };
        if let Some(kafka) = &config.kafka {
            access.kafka_tls = kafka.tls.as_ref().map(acceptor).transpose()?;
            access.kafka_demand = Demand::of(kafka);
            access.login.clone_from(&kafka.sasl_plain);
        }
        let fault = HttpAccess::new(config.metrics.as_ref())
            .map(|it| access.metrics = it)
            .err();
        Ok((access, fault))
    }

    /// Why each listener that cannot use its certificate and key cannot.
    pub fn faults(config: &Config) -> impl Iterator<Item = String> {
        let of_http = [&config.http, &config.metrics].into_iter().flatten();
        let all = (of_http.map(|it| &it.tls)).chain(config.kafka.iter().map(|it| &it.tls));
        all.flatten().filter_map(|it| Some(acceptor(it).err()?.0))
    }
}

/// Completes once the Kafka listener demands a login other than the one that a client gave.
pub async fn login_withdrawn(mut current: Current, given: Option<Login>) {
    let differs = |access: &Access| access.login.is_some() && access.login != given;
    if current.wait_for(differs).await.is_err() {
        std::future::pending().await
    }
}

/// A bad certificate is a fault of the configuration, which a restart would not mend.
fn acceptor(settings: &ServerTls) -> Result<Acceptor, WrongUsage> {
    Acceptor::new(settings).map_err(|cause| WrongUsage(format!("{cause:#}")))
}
