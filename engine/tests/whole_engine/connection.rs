//! A connection to the model broker. It keeps to a destination's contract, and checks that
//! the engine does too.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sdp_engine::connection::{Flushing, Partitions, Receipt, Streaming, Trouble};
use sdp_formats::message::Message;
use tokio::sync::oneshot;

use crate::broker::Client;
use crate::link_state::{Shared, State};
use crate::send::Send;

pub struct Link(Arc<Shared>);

impl Link {
    pub fn new(client: Client) -> Self {
        let outages = client.broker.behaviour.lock().outages;
        let spoilings = client.broker.behaviour.lock().spoilings;
        let state = State {
            answered_at: client.broker.host.clock.elapsed(),
            ..State::default()
        };
        Self(Arc::new(Shared {
            client,
            outages,
            spoilings,
            state: Mutex::new(state),
        }))
    }
}

impl Streaming for Link {
    fn partitions(&self) -> Partitions {
        let behaviour = self.0.client.broker.behaviour.lock();
        Partitions {
            count: match self.0.client.gathers {
                true => 1,
                false => behaviour.partitions,
            },
            hash: behaviour.hash,
        }
    }

    fn send(&mut self, partition: u32, messages: Vec<Message>) -> Receipt {
        let (shared, client) = (self.0.clone(), &self.0.client);
        let broker = &client.broker;
        if broker.host.is_down() {
            return Box::pin(std::future::pending());
        }
        let bytes: usize = messages.iter().map(Message::size).sum();
        let parcels = (messages.into_iter())
            .map(|it| broker.ledger.lock().sent(client.channel, it))
            .collect();
        let (now, mut behaviour) = (broker.host.clock.now(), broker.behaviour.lock());
        let send = Send::new(shared, partition, parcels, bytes);
        behaviour.flying_bytes += send.live_bytes();
        behaviour.messages += send.parcels.len() as u64;
        let (flying, most) = (behaviour.flying_bytes, behaviour.max_flying_bytes);
        let crossing = (behaviour.bytes_per_second).map_or(0.0, |rate| bytes as f64 / rate);
        let sent_at = behaviour.link_free_at.map_or(now, |at| at.max(now))
            + Duration::from_secs_f64(crossing);
        behaviour.link_free_at = Some(sent_at);
        let (one_way, health) = (
            behaviour.round_trip / 2,
            behaviour.health[partition as usize],
        );
        drop(behaviour);

        let (turn, next_turn) = oneshot::channel();
        let mut state = self.0.state.lock();
        let lane = &mut state.lanes[partition as usize];
        lane.is_troubled |= health.is_sick();
        let (previous, in_flight) = (lane.last.replace(next_turn), lane.unanswered.len());
        drop(state);
        assert!(
            client.gathers || flying <= most,
            "{flying} bytes are in flight, of {most}"
        );
        assert!(
            client.max_in_flight.is_none_or(|most| in_flight <= most),
            "{in_flight} sends are in flight to one partition of {:?}, which is over max-in-flight",
            client.channel
        );
        Box::pin(async move {
            let clock = &send.shared.client.broker.host.clock;
            clock.sleep_until(sent_at + one_way).await;
            if let Some(previous) = previous {
                let _ = previous.await;
            }
            let (answers, delay) = send.arrive().await;
            drop::<oneshot::Sender<()>>(turn);
            clock.sleep(one_way + delay).await;
            send.answer(answers)
        })
    }

    fn max_message_bytes(&self) -> Option<usize> {
        let behaviour = self.0.client.broker.behaviour.lock();
        (behaviour.states_max_bytes && !self.0.client.gathers).then_some(behaviour.max_bytes)
    }

    fn failure(&mut self) -> Option<String> {
        let is_cut = self.0.state.lock().is_cut;
        is_cut.then(|| "the connection was cut".into())
    }

    fn trouble(&mut self, partition: u32) -> Option<Trouble> {
        let is_blamed = self.0.state.lock().lanes[partition as usize].is_blamed;
        is_blamed.then(|| Trouble {
            cause: "not enough replicas".into(),
            is_broker_answering: true,
        })
    }

    fn give_up(&mut self, partition: u32) {
        let (client, mut state) = (&self.0.client, self.0.state.lock());
        let lane = &mut state.lanes[partition as usize];
        let waited = lane.longest_wait(client.broker.host.clock.elapsed());
        lane.has_failed = true;
        let is_too_soon = !lane.is_troubled && waited.is_some_and(|it| it < client.send_timeout);
        drop(state);
        assert!(
            !is_too_soon,
            "partition {partition} is given up on after {waited:?}"
        );
        client.broker.changed.notify_waiters();
    }

    fn resume(&mut self, partition: u32) {
        let lane = &mut self.0.state.lock().lanes[partition as usize];
        assert!(
            lane.unanswered.is_empty(),
            "partition {partition} is resumed too soon"
        );
        lane.has_failed = false;
    }
}

impl Flushing for Link {
    fn send(&mut self, messages: Vec<Message>) -> Receipt {
        Streaming::send(self, 0, messages)
    }

    fn is_full(&self) -> bool {
        false
    }

    fn failure(&mut self) -> Option<String> {
        let has_failed = self.0.state.lock().lanes[0].has_failed;
        Streaming::failure(self).or(has_failed.then(|| "the flush failed".into()))
    }

    fn flush(&mut self) {
        let mut state = self.0.state.lock();
        state.flushed_sends = state.sends;
        self.0.client.broker.changed.notify_waiters();
    }
}
