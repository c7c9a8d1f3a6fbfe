//! What the connection's thread knows of the hub, for delivery to read.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use parking_lot::Mutex;
use sdp_net::{Dialer, Tls, Waits};

use super::access::HubAccess;
use super::meter::Meter;

pub struct Hub {
    pub access: HubAccess,
    pub dialer: Dialer,
    pub partition_ids: Mutex<Vec<String>>,
    pub max_transfer_bytes: AtomicUsize,
    pub meter: Mutex<Meter>,
    /// Why the thread ended, once it has.
    pub failure: OnceLock<String>,
}

impl Hub {
    pub fn new(access: HubAccess, waits: &Waits) -> Self {
        Self {
            dialer: Dialer::new(&Tls::default(), &access.route.proxy, waits),
            access,
            partition_ids: Mutex::default(),
            max_transfer_bytes: AtomicUsize::new(0),
            meter: Mutex::new(Meter::new(Instant::now())),
            failure: OnceLock::new(),
        }
    }

    /// Gives a step its deadline. `what` ends the sentence "no answer to".
    pub async fn within<T>(
        &self,
        what: impl Into<String>,
        step: impl Future<Output = T>,
    ) -> Result<T, String> {
        let answer = self.dialer.waits().within(what, step).await;
        answer.map_err(|silence| format!("{}: {silence}", self.access))
    }
}
