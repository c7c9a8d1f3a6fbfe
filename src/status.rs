//! One look at the whole forwarder. `admin status`, `admin health` and `/metrics` all show this.

use std::sync::Arc;

use parking_lot::Mutex;
use sdp_engine::{Engine, InputStatus, PublisherStatus, SourceStatus};
use serde::{Deserialize, Serialize};

use crate::health::{self, Facts, Problem, Setup};

/// The document of `admin status --json`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub running: bool,
    /// Why `admin health` fails. It passes exactly when there is none.
    pub problems: Vec<Problem>,
    pub publishers: Vec<PublisherStatus>,
    pub sources: Vec<SourceStatus>,
    pub inputs: Vec<InputStatus>,
    /// Until a reload succeeds.
    pub last_reload_error: Option<String>,
}

/// The engine, and what the service knows beside it.
#[derive(Clone)]
pub struct Monitor {
    pub engine: Arc<Engine>,
    pub setup: Arc<Mutex<Setup>>,
    /// Why each port that is not open could not be. No reload opens a port, so none clears this.
    pub unopened_ports: Arc<Mutex<Vec<String>>>,
}

impl Monitor {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self {
            engine,
            setup: Arc::default(),
            unopened_ports: Arc::default(),
        }
    }

    pub fn report(&self) -> Report {
        let (engine, mut setup) = (&self.engine, self.setup.lock().clone());
        (setup.awaiting_restart).extend(self.unopened_ports.lock().iter().cloned());
        let facts = Facts {
            is_running: engine.delivers(),
            engine_failure: engine.alive().err(),
            layout_refusals: engine.refusals(),
            unopened_queues: engine.unopened(),
            publishers: engine.status(),
            sources: engine.sources().status(),
            inputs: engine.inputs().status(),
            setup,
        };
        Report {
            running: facts.is_running,
            problems: health::judge(&facts),
            publishers: facts.publishers,
            sources: facts.sources,
            inputs: facts.inputs,
            last_reload_error: facts.setup.last_reload_error,
        }
    }
}
