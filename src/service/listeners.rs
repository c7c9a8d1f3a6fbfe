//! The listeners, as the service holds them.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::sockets::Sockets;
use crate::config::Config;
use crate::input::closing::Closing;
use crate::input::http::Role;
use crate::input::memory::Budget;
use crate::input::{access, http, kafka};
use crate::status::Monitor;

/// The set's tasks end once `closing` has ended their last connections.
pub(super) fn serve(
    sockets: Sockets,
    config: &Config,
    access: &access::Current,
    monitor: &Monitor,
    budget: &Arc<Budget>,
    closing: &Closing,
) -> anyhow::Result<JoinSet<()>> {
    let mut servers = JoinSet::new();
    let metrics = sockets.metrics.transpose().unwrap_or_else(|cause| {
        let problem = format!(
            "{cause:#}; the service runs without that port. Fix the cause, and restart the service"
        );
        tracing::error!("{problem}");
        monitor.unopened_port.get_or_init(|| problem);
        None
    });
    for (role, socket) in [(Role::Points, sockets.http), (Role::Metrics, metrics)] {
        let Some(socket) = socket else { continue };
        let (monitor, budget) = (monitor.clone(), budget.clone());
        servers.spawn(http::serve(
            role,
            socket,
            access.clone(),
            monitor,
            budget,
            closing.clone(),
        ));
    }
    if let Some((socket, settings)) = sockets.kafka.zip(config.kafka.as_ref()) {
        let server = kafka::Server::new(socket, settings, access.clone())?;
        servers.spawn(server.serve(monitor.engine.clone(), budget.clone(), closing.clone()));
    }
    Ok(servers)
}
