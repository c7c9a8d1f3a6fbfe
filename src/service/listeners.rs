//! The two listeners, as the service holds them.

use std::sync::Arc;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::config::Config;
use crate::input::{access, http, kafka};
use sdp_engine::Engine;

#[derive(Default)]
pub(super) struct Listeners {
    http: Option<http::Server>,
    kafka: Option<kafka::Server>,
}

impl Listeners {
    pub async fn bind(config: &Config, access: access::Current) -> anyhow::Result<Self> {
        let mut listeners = Self::default();
        if let Some(settings) = &config.http {
            listeners.http = Some(http::Server::bind(settings, access.clone())?);
        }
        if let Some(settings) = &config.kafka {
            listeners.kafka = Some(kafka::Server::bind(settings, access).await?);
        }
        Ok(listeners)
    }

    /// Returns once `stop` is cancelled and the last request is answered.
    pub async fn serve(self, engine: &Arc<Engine>, stop: &CancellationToken) {
        let mut servers = JoinSet::new();
        if let Some(server) = self.http {
            servers.spawn(server.serve(engine.clone(), stop.clone()));
        }
        if let Some(server) = self.kafka {
            servers.spawn(server.serve(engine.clone(), stop.clone()));
        }
        servers.join_all().await;
        stop.cancelled().await;
    }
}

/// A listener that is to move or close keeps all its settings until the restart that does it:
/// the new ones may be safe only at the new address.
pub(super) fn keep_bound(running: &Config, new: &mut Config) {
    let http = |config: &Config| config.http.as_ref().map(|http| http.listen);
    let kafka = |config: &Config| {
        let kafka = config.kafka.as_ref();
        kafka.map(|kafka| (kafka.listen, kafka.advertise.clone()))
    };
    if http(running) != http(new) {
        warn!("forwarder.http has another address, so its changes wait for a restart");
        new.http.clone_from(&running.http);
    }
    if kafka(running) != kafka(new) {
        warn!("forwarder.kafka has another address, so its changes wait for a restart");
        new.kafka.clone_from(&running.kafka);
    }
}
