//! What the connection's thread knows of the hub, for delivery to read.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use parking_lot::Mutex;

use super::access::HubAccess;
use super::meter::Meter;

pub struct Hub {
    pub access: HubAccess,
    pub partition_ids: Mutex<Vec<String>>,
    pub max_transfer_bytes: AtomicUsize,
    pub meter: Mutex<Meter>,
    /// Why the thread ended, once it has.
    pub failure: OnceLock<String>,
}

impl Hub {
    pub fn new(access: HubAccess) -> Self {
        Self {
            access,
            partition_ids: Mutex::default(),
            max_transfer_bytes: AtomicUsize::new(0),
            meter: Mutex::new(Meter::new(Instant::now())),
            failure: OnceLock::new(),
        }
    }
}
