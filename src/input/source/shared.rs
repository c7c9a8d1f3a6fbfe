//! What the sources' threads have in common.

use std::path::PathBuf;
use std::sync::Arc;

use sdp_engine::Engine;
use tokio_util::sync::CancellationToken;

use super::groups::Groups;
use crate::input::memory::Budget;

/// What the sources of one configuration share.
pub(super) struct Shared {
    pub engine: Arc<Engine>,
    pub queue_dir: PathBuf,
    pub groups: Groups,
    pub budget: Arc<Budget>,
    /// Each source's part of the budget: a quarter for a chunk and its copy in the queues' hands,
    /// and the rest for the client. Up to a quarter more goes to knowing resends.
    pub own_bytes: usize,
    /// Cancelled at a stop, and when a reload changes the sources.
    pub leave: CancellationToken,
    pub stop: CancellationToken,
}
