//! Noticing that a host's name now leads somewhere else.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::net::lookup_host;
use tokio::task::JoinSet;

/// Looks names up again and again, until it is dropped.
pub struct Moves {
    has_moved: Arc<AtomicBool>,
    _lookups: JoinSet<()>,
}

impl Moves {
    /// IP addresses among the `hosts` are left out.
    pub fn watch(hosts: impl IntoIterator<Item = String>, period: Duration) -> Self {
        let (has_moved, mut lookups) = (Arc::new(AtomicBool::new(false)), JoinSet::new());
        for name in (hosts.into_iter()).filter(|it| it.parse::<IpAddr>().is_err()) {
            let has_moved = has_moved.clone();
            lookups.spawn(async move {
                if moves(&name, period).await {
                    has_moved.store(true, Ordering::Relaxed);
                }
            });
        }
        Self {
            has_moved,
            _lookups: lookups,
        }
    }

    /// Whether a name has none of the addresses that it had at first. Some services answer with
    /// a part of their addresses each time, so a smaller change means nothing.
    pub fn any_has_moved(&self) -> bool {
        self.has_moved.load(Ordering::Relaxed)
    }
}

/// Returns false at once for a name that this host cannot look up, as only its proxy may.
async fn moves(name: &str, period: Duration) -> bool {
    let Some(first) = addresses_of(name).await else {
        return false;
    };
    loop {
        tokio::time::sleep(period).await;
        if (addresses_of(name).await).is_some_and(|now| now.is_disjoint(&first)) {
            return true;
        }
    }
}

/// The system's resolver bounds this wait, and nothing else waits for it.
async fn addresses_of(name: &str) -> Option<HashSet<IpAddr>> {
    let found = lookup_host((name, 0)).await.ok()?;
    Some(found.map(|it| it.ip()).collect())
}
