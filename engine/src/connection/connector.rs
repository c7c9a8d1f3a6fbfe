//! How the engine gets a connection.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::any::Connection;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Own,
    DeadLetters,
    /// Its own, beside the connection that delivers, and never in a transaction. Likewise the next.
    Replay,
    /// To see whether it works again, while the fallback is in use.
    Probe,
}

/// What a queue has done before, which may earn it leave to go on with a server that is unfit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precedent {
    /// It has delivered points.
    Delivered,
    /// It did so before servers had to confirm what they store, and has met none since that does.
    DeliveredUnconfirmed,
}

/// An attempt to connect.
pub struct Connecting {
    pub outcome: BoxFuture<'static, Result<Connection, String>>,
    pub route: Route,
}

/// What can be seen of the way to a destination, from the attempt to connect until the
/// connection is dropped.
pub struct Route {
    /// Says which wait for the network has long been unanswered, if any has.
    pub slow_step: Box<dyn Fn() -> Option<String> + Send>,
    /// Completes once the destination's name leads elsewhere. It is polled once connected.
    pub moved: BoxFuture<'static, ()>,
}

impl Default for Route {
    /// Nothing can be seen of it.
    fn default() -> Self {
        Self {
            slow_step: Box::new(|| None),
            moved: Box::pin(std::future::pending()),
        }
    }
}

/// Whether a point waits for the connection that is being made.
pub type HasPoints = Arc<dyn Fn() -> bool + Send + Sync>;

pub trait Connector: Send + Sync {
    /// Success means that the broker answered and took the credentials; some partitions may be
    /// sick. `memory_bytes` is what a destination that gathers may hold.
    fn connect(&self, topic: Topic, memory_bytes: usize) -> Connecting;

    /// One like this, but whose [`Topic::DeadLetters`] has that name, if it has topics.
    fn with_dead_letter_topic(&self, _name: &str) -> Option<Arc<dyn Connector>> {
        None
    }

    /// Connects to [`Topic::Own`] for live delivery, which does so before any point has come. Only a
    /// point may make a broker create a topic, so one that is missing stays so until `has_points`.
    fn connect_live(&self, memory_bytes: usize, _has_points: HasPoints) -> Connecting {
        self.connect(Topic::Own, memory_bytes)
    }

    /// If it refuses a server that cannot confirm that it stores points rightly, and `precedent` is
    /// reason to go on: one that does not refuse it.
    fn unconfirmed(&self, _precedent: Precedent) -> Option<Arc<dyn Connector>> {
        None
    }
}
