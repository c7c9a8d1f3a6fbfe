//! The roster of queues that is in force, and the one that is on disk.

use crate::layout::Roster;

/// What one layout leaves to the next. Its lock lets one change through at a time.
pub(super) struct Rosters {
    /// `None` until the first layout, if the queue folder has none.
    pub roster: Option<Roster>,
    /// As this process last wrote it, or found it on disk.
    pub saved: Option<Roster>,
}
