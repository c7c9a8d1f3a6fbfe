//! Telling the operator what a survey of the queue folder has found.

use std::sync::Arc;

use sdp_formats::text::printable;
use tracing::warn;

use super::Engine;
use crate::queue::Queue;
use crate::report::Fault;
use crate::survey::{Finding, survey};

impl Engine {
    /// A sentence for each small file of these queues, or of the whole folder, that cannot be used.
    /// Each comes with the queue under which it is shown.
    pub fn check_small_files(&self, queues: &[Arc<Queue>]) -> Vec<(Arc<Queue>, String)> {
        let folders = self.host.folders(&self.dir.join("queues"));
        let shown = |finding: Finding| {
            let queue = match self.owner_of(&finding) {
                Some(owner) => queues.iter().find(|it| Arc::ptr_eq(it, &owner)),
                None => queues.first(),
            };
            Some((queue?.clone(), printable(&finding.message)))
        };
        let found = survey(&*self.host.disk(), &self.dir, &folders);
        found.into_iter().filter_map(shown).collect()
    }

    /// Logs them, and has status show them and health fail, as for any damage. What is of the whole
    /// folder is shown under the first queue.
    pub(super) fn report_findings(&self, findings: &[Finding]) {
        let queues = self.queues();
        for (at, queue) in queues.iter().enumerate() {
            let is_its = |it: &&Finding| {
                self.owner_of(it)
                    .map_or(at == 0, |owner| Arc::ptr_eq(&owner, queue))
            };
            let messages = Vec::from_iter(findings.iter().filter(is_its).map(|it| &it.message));
            let Some((first, others)) = messages.split_first() else {
                continue;
            };
            // A queue's faults are logged only now and then, and its status shows only the last.
            for message in others {
                warn!(publisher = queue.name(), "{}", printable(message));
            }
            let summary = match others.len() {
                0 => (*first).clone(),
                more => format!("{first}. The log lists {more} more such files"),
            };
            queue.store.report.faults.report(Fault::Damage, &summary);
            queue.note_damage_found();
        }
    }

    /// Only a queue that status shows can own a finding.
    fn owner_of(&self, finding: &Finding) -> Option<Arc<Queue>> {
        let mut queues = self.queues().into_iter();
        queues.find(|it| finding.path.starts_with(it.store.log.dir()))
    }
}
