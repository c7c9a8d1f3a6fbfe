//! The two listeners, as the service holds them.

use std::sync::Arc;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::sockets::Sockets;
use crate::config::Config;
use crate::input::memory::Budget;
use crate::input::{access, http, kafka};
use sdp_engine::Engine;

/// The set's tasks end once `stop` is cancelled and the last request is answered.
pub(super) fn serve(
    sockets: Sockets,
    config: &Config,
    access: &access::Current,
    engine: &Arc<Engine>,
    budget: &Arc<Budget>,
    stop: &CancellationToken,
) -> anyhow::Result<JoinSet<()>> {
    let mut servers = JoinSet::new();
    if let Some(socket) = sockets.http {
        let (engine, budget) = (engine.clone(), budget.clone());
        servers.spawn(http::serve(
            socket,
            access.clone(),
            engine,
            budget,
            stop.clone(),
        ));
    }
    if let Some((socket, settings)) = sockets.kafka.zip(config.kafka.as_ref()) {
        let server = kafka::Server::new(socket, settings, access.clone())?;
        servers.spawn(server.serve(engine.clone(), budget.clone(), stop.clone()));
    }
    Ok(servers)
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
