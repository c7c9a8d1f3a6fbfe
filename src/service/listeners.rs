//! The two listeners, as the service holds them.

use std::sync::Arc;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::sockets::Sockets;
use crate::config::Config;
use crate::input::memory::Budget;
use crate::input::{access, http, kafka};
use crate::status::Monitor;

/// The set's tasks end once `stop` is cancelled and the last request is answered.
pub(super) fn serve(
    sockets: Sockets,
    config: &Config,
    access: &access::Current,
    monitor: &Monitor,
    budget: &Arc<Budget>,
    stop: &CancellationToken,
) -> anyhow::Result<JoinSet<()>> {
    let mut servers = JoinSet::new();
    if let Some(socket) = sockets.http {
        let (monitor, budget) = (monitor.clone(), budget.clone());
        servers.spawn(http::serve(
            socket,
            access.clone(),
            monitor,
            budget,
            stop.clone(),
        ));
    }
    if let Some((socket, settings)) = sockets.kafka.zip(config.kafka.as_ref()) {
        let server = kafka::Server::new(socket, settings, access.clone())?;
        servers.spawn(server.serve(monitor.engine.clone(), budget.clone(), stop.clone()));
    }
    Ok(servers)
}
