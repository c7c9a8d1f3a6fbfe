//! The threads of the sources, each of which can be started again alone.

use futures::future::join_all;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::reader;
use super::shared::Shared;
use crate::config::SourceConfig;

pub(super) struct Running {
    shared: Shared,
    sources: Vec<Source>,
}

struct Source {
    config: SourceConfig,
    leave: CancellationToken,
    /// `None` once it has ended.
    thread: Option<JoinHandle<()>>,
}

impl Running {
    pub fn start(configs: Vec<SourceConfig>, shared: Shared) -> Self {
        let sources = configs.into_iter().map(|it| Source::start(it, &shared));
        let sources = sources.collect();
        Self { shared, sources }
    }

    pub fn has_the_names_of(&self, configs: &[SourceConfig]) -> bool {
        let names = self.sources.iter().map(|it| &it.config.name);
        names.eq(configs.iter().map(|it| &it.name))
    }

    /// `configs` have the same names. All that change leave before any joins, as one may be
    /// taking over another's topic.
    pub async fn restart_changed(&mut self, configs: Vec<SourceConfig>) {
        let pairs = self.sources.iter_mut().zip(&configs);
        let changed = pairs.filter(|(source, new)| source.config != **new);
        join_all(changed.map(|(source, _)| source.end(&self.shared))).await;
        for (source, config) in self.sources.iter_mut().zip(configs) {
            match source.thread.is_some() {
                // It is the new one whose registry login is renewed from now on.
                true => source.config = config,
                false => *source = Source::start(config, &self.shared),
            }
        }
    }

    pub async fn end(mut self) {
        join_all(self.sources.iter_mut().map(|it| it.end(&self.shared))).await;
    }
}

impl Source {
    fn start(config: SourceConfig, shared: &Shared) -> Self {
        let leave = shared.stop.child_token();
        let own = Shared {
            leave: leave.clone(),
            ..shared.clone()
        };
        let copy = config.clone();
        let thread = tokio::task::spawn_blocking(move || reader::run(&copy, &own));
        Self {
            config,
            leave,
            thread: Some(thread),
        }
    }

    async fn end(&mut self, shared: &Shared) {
        self.leave.cancel();
        if let Some(thread) = self.thread.take() {
            _ = thread.await;
        }
        shared.groups.forget(&self.config);
    }
}
