//! What a connection to a topic leaves for the next one, for as long as the process runs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;

/// Only reloads and migrations add to them, so this is seldom reached.
const MAX_REMEMBERED: usize = 256;

static ALL: Mutex<VecDeque<Arc<History>>> = Mutex::new(VecDeque::new());

/// That of one topic under one service URL.
pub struct History {
    service_url: String,
    topic: String,
    /// The index of the host that answered last. The one after `usize::MAX` is the first.
    pub last_host: AtomicUsize,
    /// The service URL that the topic was last followed to.
    pub migrated_to: Mutex<Option<String>>,
}

impl History {
    pub fn of(service_url: &str, topic: &str) -> Arc<Self> {
        let mut all = ALL.lock();
        let is_it = |it: &Arc<Self>| it.service_url == service_url && it.topic == topic;
        let known = all.iter().position(is_it).and_then(|at| all.remove(at));
        let history = known.unwrap_or_else(|| {
            Arc::new(Self {
                service_url: service_url.into(),
                topic: topic.into(),
                last_host: AtomicUsize::new(usize::MAX),
                migrated_to: Mutex::default(),
            })
        });
        all.push_front(history.clone());
        all.truncate(MAX_REMEMBERED);
        history
    }
}
