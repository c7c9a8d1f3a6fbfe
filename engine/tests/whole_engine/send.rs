//! What the model broker does with one send, and when the engine may stop waiting for it.

use std::sync::Arc;
use std::time::Duration;

use sdp_engine::connection::{Answers, Refusal};

use crate::broker::{Behaviour, Client, Health, Reach};
use crate::ledger::{Channel, Ledger, Parcel};
use crate::link_state::{Lane, RefusedSend, Shared};

/// A stop, a reload or a pause waits at least this long for an answer.
const SETTLE_TIME: Duration = Duration::from_secs(2);
/// When a connection has been silent for `send-timeout`, a send this old shares its fate.
const LEAST_SILENCE: Duration = Duration::from_millis(1000);

/// One send, until it is answered or the engine drops its receipt.
pub struct Send {
    pub shared: Arc<Shared>,
    partition: u32,
    number: u64,
    pub parcels: Vec<Parcel>,
    bytes: usize,
    is_answered: bool,
}

impl Drop for Send {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let Client {
            broker, channel, ..
        } = &self.shared.client;
        broker.behaviour.lock().flying_bytes -= self.live_bytes();
        if self.is_answered {
            return;
        }
        let (partition, serials) = (self.partition, self.serials());
        let reason = self.reason_to_abandon();
        let mut ledger = broker.ledger.lock();
        ledger.tell(|| format!("{serials:?} are abandoned on {channel:?}: {reason:?}"));
        let Some(reason) = reason else {
            let when = if ledger.orders.is_stopping {
                " by a stop"
            } else {
                ""
            };
            panic!(
                "{serials:?} are abandoned{when} on their way to the sound partition {partition} of {channel:?}"
            );
        };
        for parcel in &self.parcels {
            ledger.unacked(*channel, parcel, reason);
        }
    }
}

impl Send {
    pub fn new(shared: Arc<Shared>, partition: u32, parcels: Vec<Parcel>, bytes: usize) -> Self {
        let mut state = shared.state.lock();
        state.sends += 1;
        let (number, now) = (state.sends, shared.client.broker.host.clock.elapsed());
        state.lanes[partition as usize]
            .unanswered
            .insert(number, now);
        drop(state);
        Self {
            shared,
            partition,
            number,
            parcels,
            bytes,
            is_answered: false,
        }
    }

    pub fn live_bytes(&self) -> usize {
        match self.shared.client.channel {
            Channel::Live(_) => self.bytes,
            _ => 0,
        }
    }

    fn serials(&self) -> Vec<usize> {
        let serials = self.parcels.iter().flat_map(|it| &it.serials);
        serials.copied().collect()
    }

    /// What allows the engine to stop waiting for this send, and so to send its points again.
    fn reason_to_abandon(&self) -> Option<&'static str> {
        let client = &self.shared.client;
        let (broker, channel) = (&client.broker, client.channel);
        let is_cut = broker.behaviour.lock().outages != self.shared.outages;
        let (state, mut ledger) = (self.shared.state.lock(), broker.ledger.lock());
        let (lane, now) = (&state.lanes[self.partition as usize], ledger.now());
        let waited = lane.longest_wait(now).unwrap_or_default();
        let is_cancelled =
            channel == Channel::Replay && ledger.is_of_cancelled_replay(&self.parcels[0]);
        let orders = &ledger.orders;
        // The turn to or from a fallback changes the settings, as a reload does.
        let is_ordered = orders.is_stopping
            || orders.given != client.orders_given
            || broker.is_fallback
            || !matches!(channel, Channel::Live(_)) && orders.has_fallback.contains(&true);
        let has_timed_out = waited >= client.send_timeout
            || now - state.answered_at >= client.send_timeout && waited >= LEAST_SILENCE;
        Some(match channel {
            _ if orders.is_dying || broker.host.is_down() => "it was in flight at a crash",
            _ if client.gathers && self.number > state.flushed_sends => "it was not yet flushed",
            _ if is_cut => "its connection was lost",
            _ if lane.is_troubled || lane.has_failed => "its partition failed",
            _ if has_timed_out => "it timed out",
            _ if is_ordered && waited >= SETTLE_TIME => "a stop, reload or pause waited 2 s for it",
            _ if is_cancelled => "its replay was cancelled",
            Channel::Probe(_) => "it was a fallback's probe",
            Channel::Live(queue) if orders.is_purging[queue] => "it was in flight at a purge",
            Channel::Live(queue) if orders.has_fallback[queue] && !broker.is_fallback => {
                "it was in flight at the turn to a fallback"
            }
            _ => return None,
        })
    }

    /// The broker's answers, and how long it takes over them.
    pub async fn arrive(&self) -> (Answers, Duration) {
        let mut met = None;
        loop {
            let changed = self.shared.client.broker.changed.notified();
            if let Some(outcome) = self.meet(&mut met) {
                return outcome;
            }
            changed.await;
        }
    }

    /// `None` while it waits. `met` is the fault that it waits for.
    fn meet(&self, met: &mut Option<&'static str>) -> Option<(Answers, Duration)> {
        const SILENT: &str = "sends into a silent partition";
        let (client, broker) = (&self.shared.client, &self.shared.client.broker);
        let (behaviour, mut state) = (broker.behaviour.lock(), self.shared.state.lock());
        let health = match behaviour.spoilings == self.shared.spoilings {
            true => behaviour.health[self.partition as usize],
            false => Health::Refusing,
        };
        if client.gathers && self.number > state.flushed_sends {
            return None;
        }
        let is_dead = behaviour.outages != self.shared.outages;
        let is_cut = is_dead && (behaviour.reach == Reach::Down || client.gathers);
        state.is_cut |= is_cut;
        let (lane, ledger) = (
            &mut state.lanes[self.partition as usize],
            &mut *broker.ledger.lock(),
        );
        lane.is_troubled |= health.is_sick();
        lane.is_blamed = false;
        let mut note = |what| {
            if met.replace(what) != Some(what) {
                ledger.count(what);
            }
        };
        match health {
            _ if lane.has_failed => {}
            _ if is_cut => note("sends into a cut connection"),
            _ if is_dead => return (note("sends into a black hole"), None).1,
            Health::Silent | Health::Blamed if client.gathers => note("refused sends"),
            Health::Silent => return (note(SILENT), None).1,
            _ if *met == Some(SILENT) => return None,
            Health::Blamed => {
                lane.is_blamed = true;
                ledger.count("sends into a partition that lacks replicas");
                return None;
            }
            Health::Refusing => ledger.count("refused sends"),
            Health::LosingAcks => {
                ledger.count("lost acks");
                self.judge(&behaviour, lane, ledger);
            }
            Health::Slow(delay) => {
                ledger.count("slow answers");
                return Some((self.judge(&behaviour, lane, ledger), delay));
            }
            Health::Sound => return Some((self.judge(&behaviour, lane, ledger), Duration::ZERO)),
        }
        (lane.has_failed, lane.is_troubled) = (true, true);
        let not_now = Err(Refusal::TryAgain("not now".into()));
        Some((vec![not_now; self.parcels.len()], Duration::ZERO))
    }

    /// Like Kafka, it stores all of a request or none.
    fn judge(&self, behaviour: &Behaviour, lane: &mut Lane, ledger: &mut Ledger) -> Answers {
        let client = &self.shared.client;
        let is_poison = |parcel: &Parcel| {
            let has_poison = parcel.serials.iter().any(|&it| ledger.points[it].is_poison);
            has_poison && behaviour.rejects_poison && !client.gathers && !parcel.is_notice
        };
        let poisoned: Vec<bool> = self.parcels.iter().map(is_poison).collect();
        let is_too_large = self.bytes > behaviour.max_bytes && !client.gathers;
        if !is_too_large && !poisoned.contains(&true) {
            self.store(&self.parcels, lane, ledger);
            return vec![Ok(()); self.parcels.len()];
        }
        if let Channel::Live(queue) = client.channel
            && client.broker.is_fallback
        {
            ledger.fallback_refused_at[queue] = Some(ledger.now());
        }
        let serials = self.serials();
        let is_one_batch = self.parcels.len() == 1 && serials.len() > 1;
        if is_one_batch && behaviour.names_culprits && !is_too_large && !client.broker.is_fallback {
            return vec![Err(self.judge_each_point(lane, ledger))];
        }
        if let [serial] = serials[..]
            && !client.broker.is_fallback
        {
            ledger.refused_alone(client.channel, &self.parcels[0]);
            ledger.points[serial].was_too_large |=
                is_too_large && matches!(client.channel, Channel::Live(_));
        }
        lane.refused.push(RefusedSend {
            number: self.number,
            serials,
            last_unaware: None,
        });
        if is_too_large {
            ledger.count("sends over a lowered limit");
            return vec![Err(Refusal::TooLarge("too large".into())); self.parcels.len()];
        }
        ledger.count("sends with a rejected point");
        let verdict = |is_poison| match is_poison || !behaviour.names_culprits {
            true => Err(Refusal::Rejected("invalid".into())),
            false => Err(Refusal::Resend),
        };
        poisoned.into_iter().map(verdict).collect()
    }

    /// Like an index, it stores the batch's sound points and names the others.
    fn judge_each_point(&self, lane: &mut Lane, ledger: &mut Ledger) -> Refusal {
        ledger.count("sends with a rejected point");
        let (mut sound, mut named) = (Vec::new(), Vec::new());
        for (at, point) in self.parcels[0].points().enumerate() {
            if ledger.points[point.serials[0]].is_poison {
                ledger.refused_alone(self.shared.client.channel, &point);
                if let Channel::Live(queue) = self.shared.client.channel {
                    let passage = ledger.passage(point.serials[0], queue);
                    passage
                        .excuse_order("the broker refused it, and stored the rest of its message");
                }
                named.push((at, "invalid".into()));
            } else {
                sound.push(point);
            }
        }
        if !sound.is_empty() {
            self.store(&sound, lane, ledger);
        }
        Refusal::RejectedPoints(named)
    }

    fn store(&self, parcels: &[Parcel], lane: &mut Lane, ledger: &mut Ledger) {
        let Client {
            broker, channel, ..
        } = &self.shared.client;
        for refused in lane.refused.drain(..) {
            if let Channel::Live(queue) = *channel
                && refused.last_unaware.is_none_or(|last| self.number <= last)
            {
                for serial in refused.serials {
                    let passage = ledger.passage(serial, queue);
                    passage.excuse_order("its message was refused while the next was in flight");
                }
            }
        }
        for parcel in parcels {
            ledger.stored(*channel, parcel, self.partition, broker.is_fallback);
        }
        match channel {
            Channel::Probe(_) => ledger.count("probes that are acked"),
            Channel::Live(_) if broker.is_fallback => ledger.count("sends that a fallback acks"),
            _ => {}
        }
    }

    pub fn answer(mut self, answers: Answers) -> Answers {
        self.is_answered = true;
        let client = &self.shared.client;
        let (mut state, mut ledger) = (self.shared.state.lock(), client.broker.ledger.lock());
        if !matches!(answers[0], Err(Refusal::TryAgain(_))) {
            state.answered_at = ledger.now();
        }
        let sends = state.sends;
        let lane = &mut state.lanes[self.partition as usize];
        lane.unanswered.remove(&self.number);
        // A partition has recovered once all that it was sent is answered, the last with an ack.
        lane.is_troubled &= !lane.unanswered.is_empty() || answers.iter().any(Result::is_err);
        if let Some(refused) = lane.refused.iter_mut().find(|it| it.number == self.number) {
            refused.last_unaware = Some(sends);
        }
        for (parcel, answer) in self.parcels.iter().zip(&answers) {
            match answer {
                Ok(()) => ledger.acked(client.channel, parcel),
                Err(Refusal::RejectedPoints(named)) => {
                    for (at, point) in parcel.points().enumerate() {
                        match named.iter().any(|it| it.0 == at) {
                            true => ledger.unacked(client.channel, &point, "its ack was lost"),
                            false => ledger.acked(client.channel, &point),
                        }
                    }
                }
                Err(_) => ledger.unacked(client.channel, parcel, "its ack was lost"),
            }
        }
        drop((state, ledger));
        answers
    }
}
