//! The layout that is in force, with the queue and the settings for each of its places.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::layout::{Layout, Place};
use crate::queue::Queue;
use crate::settings::Publisher;

#[derive(Default)]
pub(super) struct Routing {
    pub layout: Layout,
    /// For each of the layout's queues that accepts points: it, and the settings that store them.
    pub inlets: Vec<Option<(Arc<Queue>, Arc<Publisher>)>>,
    pub fed_by_sources: Vec<String>,
    /// For each queue's folder, how many points it had stored when this came into force.
    pub stored_before: BTreeMap<String, u64>,
}

impl Routing {
    pub fn select(
        &self,
        is_selected: impl Fn(&Place) -> bool,
    ) -> Vec<(Arc<Queue>, Arc<Publisher>)> {
        let all = self.layout.queues.iter().zip(&self.inlets);
        let selected = all.filter(|(place, _)| is_selected(place));
        selected.filter_map(|(_, inlet)| inlet.clone()).collect()
    }

    pub fn place_of(&self, queue: &Queue) -> Option<&Place> {
        self.layout
            .queues
            .iter()
            .find(|it| it.folder() == queue.folder())
    }
}
