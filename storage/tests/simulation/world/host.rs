use std::time::Instant;

use fastrand::Rng;

use crate::disk::{Fault, SimulatedDisk};
use crate::model::Excuses;

/// What the two logs share.
pub struct Host {
    pub disk: SimulatedDisk,
    pub(super) rng: Rng,
    pub(super) now: Instant,
    pub(super) headless_batches: bool,
}

impl Host {
    pub(super) fn is_down(&self) -> bool {
        self.disk.state().down.is_some()
    }

    pub(super) fn excuses(&self) -> Excuses {
        let state = self.disk.state();
        let errors = state
            .struck
            .iter()
            .any(|fault| matches!(fault, Fault::Io | Fault::NoSpace));
        Excuses {
            headless_batches: self.headless_batches,
            failed_tidying: errors && state.struck.len() > 1,
        }
    }
}
