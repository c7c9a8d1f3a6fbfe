//! The listeners, as the service holds them.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::sockets::{Sockets, Unopened};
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
    for (role, outcome) in [
        (Role::Points, sockets.http),
        (Role::Metrics, sockets.metrics),
    ] {
        let Some(outcome) = outcome else { continue };
        let outcome = outcome.map_err(|unopened| (report(&unopened, monitor), unopened.to_retry));
        let (access, monitor) = (access.clone(), monitor.clone());
        let (budget, closing) = (budget.clone(), closing.clone());
        servers.spawn(async move {
            let socket = match outcome {
                Ok(socket) => socket,
                Err((_, None)) => return,
                Err((problem, Some(port))) => {
                    let Some(socket) = closing.unless_announced(port.open_once_free()).await else {
                        return;
                    };
                    monitor.unopened_ports.lock().retain(|it| *it != problem);
                    socket
                }
            };
            http::serve(role, socket, access, monitor, budget, closing).await;
        });
    }
    if let Some((socket, settings)) = sockets.kafka.zip(config.kafka.as_ref()) {
        let server = kafka::Server::new(socket, settings, access.clone())?;
        servers.spawn(server.serve(monitor.engine.clone(), budget.clone(), closing.clone()));
    }
    Ok(servers)
}

/// Fails health, and returns the sentence that does so.
fn report(unopened: &Unopened, monitor: &Monitor) -> String {
    let advice = match unopened.to_retry {
        Some(_) => {
            "Free the port, which it then opens by itself, or set another address and restart"
        }
        None => "Fix the cause, and restart the service",
    };
    let problem = format!(
        "{:#}; the service runs without that port. {advice}",
        unopened.cause
    );
    tracing::error!("{problem}");
    monitor.unopened_ports.lock().push(problem.clone());
    problem
}
