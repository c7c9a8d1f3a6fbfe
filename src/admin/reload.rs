//! `admin reload`: the command's way to the service's main loop, and the outcome's way back.

use std::sync::Arc;

use anyhow::{Context, ensure};
use sdp_engine::WrongUsage;
use tokio::sync::{mpsc, oneshot};

use super::output::Output;

/// What a reload that took effect has to say.
#[derive(Default)]
pub struct Reloaded {
    pub warnings: Vec<String>,
    /// A sentence for each change that waits for a restart.
    pub postponed: Vec<String>,
}

type Reply = oneshot::Sender<Result<Reloaded, String>>;

/// The main loop's end.
pub struct Reloads {
    requests: mpsc::Receiver<Reply>,
    reloader: Arc<Reloader>,
}

/// The commands' end.
pub(super) struct Reloader {
    requests: mpsc::Sender<Reply>,
}

/// A reload that is wanted, by a command or, by default, a signal.
#[derive(Default)]
pub struct Request(Option<Reply>);

impl Reloads {
    pub fn new() -> Self {
        let (sender, requests) = mpsc::channel(1);
        let reloader = Arc::new(Reloader { requests: sender });
        Self { requests, reloader }
    }

    pub(super) fn reloader(&self) -> Arc<Reloader> {
        self.reloader.clone()
    }

    pub async fn next(&mut self) -> Request {
        Request(self.requests.recv().await)
    }
}

impl Request {
    pub fn answer(self, outcome: Result<Reloaded, String>) {
        if let Some(reply) = self.0 {
            let _ = reply.send(outcome);
        }
    }
}

impl Reloader {
    /// Blocks, and returns the line that says what it did.
    pub fn reload(&self, out: &mut dyn Output) -> anyhow::Result<String> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.requests.blocking_send(reply);
        let reloaded = (outcome.blocking_recv().ok())
            .context("the service is stopping; it will read the configuration at its next start")?
            .map_err(|cause| {
                WrongUsage(format!(
                    "the reload failed, so the service keeps its old settings: {cause}"
                ))
            })?;
        for warning in &reloaded.warnings {
            out.warning(warning)?;
        }
        ensure!(
            reloaded.postponed.is_empty(),
            "reloaded the configuration, except for this: {}",
            reloaded.postponed.join("; ")
        );
        Ok("reloaded the configuration".into())
    }
}
