//! The two listeners, as the service holds them.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::input::{http, kafka};
use crate::pipeline::Pipeline;

#[derive(Default)]
pub(super) struct Listeners {
    servers: Mutex<(Option<http::Server>, Option<kafka::Server>)>,
}

impl Listeners {
    pub async fn bind(config: &Config) -> anyhow::Result<Self> {
        let http = match &config.http {
            Some(settings) => Some(http::Server::bind(settings).await?),
            None => None,
        };
        let kafka = match &config.kafka {
            Some(settings) => Some(kafka::Server::bind(settings).await?),
            None => None,
        };
        Ok(Self {
            servers: Mutex::new((http, kafka)),
        })
    }

    /// Returns once `stop` is cancelled and the last request is answered.
    pub async fn serve(&self, pipeline: &Arc<Pipeline>, stop: &CancellationToken) {
        let (http, kafka) = std::mem::take(&mut *self.servers.lock());
        let mut servers = JoinSet::new();
        if let Some(server) = http {
            servers.spawn(server.serve(pipeline.clone(), stop.clone()));
        }
        if let Some(server) = kafka {
            servers.spawn(server.serve(pipeline.clone(), stop.clone()));
        }
        servers.join_all().await;
        stop.cancelled().await;
    }
}
