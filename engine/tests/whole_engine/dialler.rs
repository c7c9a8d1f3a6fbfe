//! Making connections to the model brokers.

use std::sync::Arc;

use sdp_engine::connection::{Connecting, Connection, Connector, Route, Topic};
use sdp_engine::settings::PublisherSettings;

use crate::broker::{Broker, Client, Reach};
use crate::connection::Link;
use crate::ledger::Channel;
use crate::plan::SHORTEST_SEND_TIMEOUT;
use crate::transactions::Transactions;

/// The way to one publisher's destination.
pub struct Dialler {
    pub queue: usize,
    pub settings: PublisherSettings,
    pub broker: Arc<Broker>,
    pub letter_topic: Arc<Broker>,
}

impl Connector for Dialler {
    fn connect(&self, topic: Topic, _: usize) -> Connecting {
        let (broker, channel) = match topic {
            Topic::Own => (&self.broker, Channel::Live(self.queue)),
            Topic::Probe => (&self.broker, Channel::Probe(self.queue)),
            Topic::Replay => (&self.broker, Channel::Replay),
            Topic::DeadLetters => (&self.letter_topic, Channel::Letters(self.queue)),
        };
        let gathers = self.settings.gathering.is_some();
        // The limit is there to keep order, which a lake and a dead-letter topic do not have.
        let is_in_order = !gathers && topic != Topic::DeadLetters;
        let client = Client {
            gathers,
            send_timeout: self.settings.send_timeout,
            max_in_flight: self.settings.max_in_flight.filter(|_| is_in_order),
            ..Client::of(broker, channel)
        };
        client.connect(self.settings.is_exactly_once && topic == Topic::Own)
    }
}

/// The way to the source's dead-letter topic.
pub struct SourceDialler(pub Arc<Broker>);

impl Connector for SourceDialler {
    fn connect(&self, _: Topic, _: usize) -> Connecting {
        Client::of(&self.0, Channel::SourceLetters).connect(false)
    }
}

impl Client {
    fn of(broker: &Arc<Broker>, channel: Channel) -> Self {
        Self {
            broker: broker.clone(),
            channel,
            gathers: false,
            send_timeout: SHORTEST_SEND_TIMEOUT,
            max_in_flight: None,
            orders_given: broker.ledger.lock().orders.given,
        }
    }

    fn connect(self, is_transactional: bool) -> Connecting {
        self.broker.behaviour.lock().connects += 1;
        let route = Route {
            moved: Box::pin(name_moves(self.broker.clone())),
            ..Route::default()
        };
        let outcome = Box::pin(async move {
            let round_trip = self.broker.behaviour.lock().round_trip;
            self.broker.host.clock.sleep(2 * round_trip).await;
            let reach = self.broker.behaviour.lock().reach;
            match reach {
                Reach::Up if is_transactional => {
                    Ok(Connection::committing(Transactions::new(self)))
                }
                Reach::Up if self.gathers => Ok(Connection::flushing(Link::new(self))),
                Reach::Up => Ok(Connection::streaming(Link::new(self))),
                Reach::Down => Err("connection refused".into()),
                Reach::BlackHole => std::future::pending().await,
            }
        });
        Connecting { outcome, route }
    }
}

async fn name_moves(broker: Arc<Broker>) {
    let moves = broker.behaviour.lock().moves;
    loop {
        let changed = broker.changed.notified();
        if broker.behaviour.lock().moves != moves {
            return broker.ledger.lock().count("names that move");
        }
        changed.await;
    }
}
