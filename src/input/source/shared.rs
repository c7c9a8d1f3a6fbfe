//! What the sources' threads have in common.

use std::path::PathBuf;
use std::sync::Arc;

use sdp_engine::Engine;
use tokio_util::sync::CancellationToken;

use super::groups::Groups;
use crate::input::memory::Budget;

/// What the sources of one configuration share.
#[derive(Clone)]
pub(super) struct Shared {
    pub engine: Arc<Engine>,
    pub queue_dir: PathBuf,
    pub groups: Groups,
    pub budget: Arc<Budget>,
    /// Each source's part of the budget: a quarter for a chunk and its copy in the queues' hands,
    /// and the rest for the client. Up to a quarter more goes to knowing resends.
    pub own_bytes: usize,
    /// Each source has its own. It is cancelled at a stop, and when that source is to start again.
    pub leave: CancellationToken,
    pub stop: CancellationToken,
}
