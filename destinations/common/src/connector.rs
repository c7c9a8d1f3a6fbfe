//! Gives the engine its connections to a destination.

use std::path::PathBuf;
use std::sync::Arc;

use sdp_engine::Schemas;
use sdp_engine::connection::{Connecting, HasPoints, Precedent, Route, Topic};
use sdp_engine::settings::PublisherSettings;
use sdp_net::Waits;

use crate::{Destination, Request};

/// A destination as the engine sees it.
#[derive(Clone)]
pub struct Connector {
    pub publisher: PublisherSettings,
    pub destination: Destination,
    pub schemas: Schemas,
    pub own_dir: PathBuf,
    /// Why nothing may be sent. Live delivery, a replay and the dead letters then all wait.
    pub hold: Option<String>,
}

impl Connector {
    fn connect_to(&self, topic: Topic, memory_bytes: usize, has_points: HasPoints) -> Connecting {
        let (own, waits) = (self.clone(), Waits::new(self.publisher.send_timeout));
        let route = self.route(waits.clone());
        let outcome = Box::pin(async move {
            if let Some(cause) = own.hold {
                return Err(format!(
                    "delivery is on hold until you fix the configuration and reload: {cause}"
                ));
            }
            let request = Request {
                schemas: own.schemas,
                own_dir: own.own_dir,
                memory_bytes,
                has_points,
                waits,
                ..Request::new(&own.publisher, topic)
            };
            own.destination.latest().connect(request).await
        });
        Connecting { outcome, route }
    }

    fn route(&self, waits: Waits) -> Route {
        let hosts = self
            .destination
            .latest()
            .addresses()
            .into_iter()
            .map(|it| it.host);
        let period = self.publisher.renewal_period();
        Route {
            slow_step: Box::new(move || waits.slow_step()),
            moved: Box::pin(sdp_net::any_name_moves(hosts.collect(), period)),
        }
    }
}

impl sdp_engine::connection::Connector for Connector {
    /// A replay, a probe and the dead letters connect only with a message in hand.
    fn connect(&self, topic: Topic, memory_bytes: usize) -> Connecting {
        self.connect_to(topic, memory_bytes, Arc::new(|| true))
    }

    fn with_dead_letter_topic(
        &self,
        name: &str,
    ) -> Option<Arc<dyn sdp_engine::connection::Connector>> {
        let mut other = self.clone();
        other.publisher.dead_letter_topic = Some(name.to_owned());
        Some(Arc::new(other))
    }

    fn connect_live(&self, memory_bytes: usize, has_points: HasPoints) -> Connecting {
        self.connect_to(Topic::Own, memory_bytes, has_points)
    }

    fn unconfirmed(
        &self,
        precedent: Precedent,
    ) -> Option<Arc<dyn sdp_engine::connection::Connector>> {
        Some(Arc::new(Self {
            destination: self.destination.latest().unconfirmed(precedent)?,
            ..self.clone()
        }))
    }
}
