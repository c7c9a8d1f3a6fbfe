//! One round of a replay, until each of its points is acked or refused for good.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use sdp_formats::message::Message;
use sdp_formats::point::is_unchecked;
use sdp_formats::text::printable;

use crate::connection::{Connection, MAX_MESSAGES_PER_SEND, Refusal, Topic};
use crate::delivery::copies::{Stretch, encode};
use crate::delivery::{RateLimit, unconfirmed};
use crate::queue::Queue;
use crate::replay_state::Replay;
use crate::report::Fault;
use crate::settings::Publisher;

/// A round starts this small, doubles while it is answered quickly, and is halved by a silence.
const LEAST_ROUND_BYTES: usize = 32 << 10;
/// A destination that asks for the same messages again and again is failing.
const MAX_FRUITLESS_TRIES: u32 = 24;
/// Under a rate limit, a step ends after this long, so that a pause or a reload takes effect.
const LONGEST_STEP: Duration = Duration::from_secs(1);

/// Asked at each step: a queue that was not there at the start may come with a reload.
pub(crate) type FindQueue = Box<dyn Fn() -> Option<Arc<Queue>> + Send + Sync>;

/// Some points of one of the round's stretches.
type Part = (usize, Range<usize>);

/// What is left of a round. An acked part never goes again, whatever becomes of the others.
pub(super) struct Unanswered {
    waiting: Vec<Part>,
    suspects: VecDeque<Part>,
    fruitless_tries: u32,
    began: Instant,
}

impl Unanswered {
    pub fn all_of(round: &[Stretch], now: Instant) -> Self {
        Self {
            waiting: round
                .iter()
                .map(|it| 0..it.records.len())
                .enumerate()
                .collect(),
            suspects: VecDeque::new(),
            fruitless_tries: 0,
            began: now,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.suspects.is_empty()
    }
}

pub(super) struct Sending<'a> {
    from: &'a Queue,
    to: FindQueue,
    replay: &'a Replay,
    link: Option<Link>,
    round_bytes: usize,
}

struct Link {
    publisher: Arc<Publisher>,
    connection: Box<dyn Connection>,
    rate: RateLimit,
}

impl<'a> Sending<'a> {
    pub fn new(from: &'a Queue, to: FindQueue, replay: &'a Replay) -> Self {
        Self {
            from,
            to,
            replay,
            link: None,
            round_bytes: LEAST_ROUND_BYTES,
        }
    }

    fn publisher(&self) -> Result<Arc<Publisher>, String> {
        let to = (self.to)();
        let name = printable(to.as_ref().map_or(&self.replay.order.to, |it| it.name()));
        match to.and_then(|to| Some((to.publisher()?, to.is_paused()))) {
            Some((publisher, false)) => Ok(publisher),
            Some(_) => Err(format!("{name} is paused until `admin resume {name}`")),
            None => Err(format!(
                "{name} has left the configuration; put it back, or cancel the replay"
            )),
        }
    }

    pub fn round_bytes(&self) -> Result<usize, String> {
        let publisher = self.publisher()?;
        // Each round ends a file there.
        let gathers = publisher.settings.gathering.is_some();
        Ok(publisher
            .memory
            .copy_bytes()
            .min(if gathers {
                usize::MAX
            } else {
                self.round_bytes
            })
            .max(1))
    }

    /// Points that were stored unchecked still have their mark. The note that one of them became a
    /// dead letter may have failed, so they are checked again.
    pub async fn check_marked(&mut self, round: &mut [Stretch]) -> Result<(), String> {
        let publisher = self.publisher()?;
        for stretch in round {
            let records = stretch.records.iter();
            let marked: Vec<_> = records.filter(|it| is_unchecked(*it)).collect();
            if !marked.is_empty() {
                publisher.screen.make_ready_for(marked.into_iter()).await?;
                stretch.check_marked(&publisher);
            }
        }
        Ok(())
    }

    /// Sends some of what is left, and counts the answers.
    pub async fn step(&mut self, round: &[Stretch], left: &mut Unanswered) -> Result<(), String> {
        let (publisher, host) = (self.publisher()?, &self.from.store.host);
        let (settings, began) = (&publisher.settings, host.now());
        let mut link = match self
            .link
            .take()
            .filter(|it| Arc::ptr_eq(&it.publisher, &publisher))
        {
            Some(link) => link,
            None => {
                let connector = match (self.to)() {
                    Some(to) => unconfirmed::connector_of(&to.store, &publisher),
                    None => publisher.connector.clone(),
                };
                let connecting =
                    connector.connect(Topic::Replay, 4 * publisher.memory.copy_bytes());
                Link {
                    connection: host
                        .timeout(2 * settings.send_timeout, connecting)
                        .await
                        .ok_or_else(silence)??,
                    rate: RateLimit::new(
                        settings.max_bytes_per_second,
                        settings.max_messages_per_second,
                        began,
                    ),
                    publisher: publisher.clone(),
                }
            }
        };
        // A broker can refuse several messages for the fault of one, so those go one by one.
        let parts = match left.waiting.is_empty() {
            true => Vec::from_iter(left.suspects.pop_front()),
            false => std::mem::take(&mut left.waiting),
        };
        let answers = self.ask(&mut link, round, parts.clone()).await;
        self.take_answers(answers.inspect_err(|_| left.waiting.extend(parts))?, left)?;
        if left.is_empty() {
            self.round_bytes = match host.now() - left.began < settings.send_timeout / 8 {
                true => (self.round_bytes.saturating_mul(2)).min(publisher.memory.copy_bytes()),
                false => LEAST_ROUND_BYTES.max(self.round_bytes / 2),
            };
        }
        self.link = Some(link);
        Ok(())
    }

    fn take_answers(
        &self,
        answers: Vec<(Part, Result<(), Refusal>)>,
        left: &mut Unanswered,
    ) -> Result<(), String> {
        let (is_alone, mut obstacle) = (answers.len() == 1, None);
        let is_fruitless = answers.iter().all(|it| it.1 == Err(Refusal::Resend));
        left.fruitless_tries = if is_fruitless {
            left.fruitless_tries + 1
        } else {
            0
        };
        if left.fruitless_tries > MAX_FRUITLESS_TRIES {
            obstacle = Some("the broker keeps refusing messages, and blames none".into());
        }
        for ((stretch, points), answer) in answers {
            match answer {
                Ok(()) => {
                    self.replay.reached.lock().sent_points += points.len() as u64;
                    self.from
                        .metrics()
                        .replayed_points
                        .inc_by(points.len() as u64);
                }
                Err(Refusal::TryAgain(cause)) => {
                    obstacle.get_or_insert(cause);
                    left.waiting.push((stretch, points));
                }
                Err(Refusal::Resend) => left.waiting.push((stretch, points)),
                Err(_) if !is_alone => left.suspects.push_back((stretch, points)),
                Err(_) if points.len() > 1 => {
                    let middle = points.start + points.len() / 2;
                    (left.waiting).extend([
                        (stretch, points.start..middle),
                        (stretch, middle..points.end),
                    ]);
                }
                Err(Refusal::TooLarge(cause) | Refusal::Rejected(cause)) => {
                    self.replay.reached.lock().refused_points += 1;
                    let said = format!("the replay leaves out a point: {cause}");
                    self.from.store.report.faults.report(Fault::Replay, &said);
                }
            }
        }
        // Answers come in any order, and a lake must get its points in theirs.
        left.waiting
            .sort_by_key(|(stretch, points)| (*stretch, points.start));
        obstacle.map_or(Ok(()), Err)
    }

    /// Sends these, and returns the answer to each message that they made.
    async fn ask(
        &mut self,
        link: &mut Link,
        round: &[Stretch],
        parts: Vec<Part>,
    ) -> Result<Vec<(Part, Result<(), Refusal>)>, String> {
        let (store, partitions) = (&self.from.store, link.connection.partitions());
        let is_another = link.publisher.settings.name != store.name.get();
        let (mut answers, mut shares) = (
            Vec::new(),
            BTreeMap::<u32, VecDeque<(Part, Message)>>::new(),
        );
        for (stretch, mut points) in parts {
            while !points.is_empty() {
                let encoded = encode(
                    store,
                    &link.publisher,
                    &round[stretch],
                    points.clone(),
                    is_another,
                );
                let encoded = encoded.map_err(|error| error.to_string())?;
                let end = points.start + encoded.as_ref().map_or(1, |it| it.id.count);
                let part = (stretch, std::mem::replace(&mut points.start, end)..end);
                match encoded {
                    Ok(message) => shares
                        .entry(partitions.of(&message))
                        .or_default()
                        .push_back((part, message)),
                    Err(cause) => answers.push((part, Err(Refusal::Rejected(cause)))),
                }
            }
        }
        let (mut receipts, mut flying) = (FuturesUnordered::new(), Vec::new());
        let ends_at = store.host.now() + LONGEST_STEP;
        for (partition, mut share) in shares {
            link.connection.resume(partition);
            while let Some(first) = share.pop_front() {
                if let Some(at) = link.rate.held_until(store.host.now()) {
                    if at > ends_at && !flying.is_empty() {
                        let unsent = [first].into_iter().chain(share);
                        answers.extend(unsent.map(|(part, _)| (part, Err(Refusal::Resend))));
                        break;
                    }
                    store.host.sleep_until(at).await;
                }
                let (now, is_batch, mut together) =
                    (store.host.now(), first.1.is_batch, vec![first]);
                link.rate.spend(together[0].1.size(), now);
                while !is_batch
                    && together.len() < MAX_MESSAGES_PER_SEND
                    && link.rate.held_until(now).is_none()
                    && let Some(next) = share.pop_front_if(|it| !it.1.is_batch)
                {
                    link.rate.spend(next.1.size(), now);
                    together.push(next);
                }
                let (parts, messages): (Vec<_>, Vec<_>) = together.into_iter().unzip();
                let receipt = link.connection.send(partition, messages);
                let at = flying.len();
                flying.push(parts);
                receipts.push(async move { (at, receipt.await) });
            }
        }
        link.connection.flush();
        // Writing files has bounds of its own.
        let settings = &link.publisher.settings;
        let patience = settings.send_timeout * if settings.gathering.is_some() { 100 } else { 2 };
        while let Some(Some((at, its_answers))) =
            store.host.timeout(patience, receipts.next()).await
        {
            let answered = its_answers.len().min(flying[at].len());
            answers.extend(flying[at].drain(..answered).zip(its_answers));
        }
        let unanswered = flying.into_iter().flatten();
        answers.extend(unanswered.map(|part| (part, Err(Refusal::TryAgain(silence())))));
        Ok(answers)
    }
}

fn silence() -> String {
    "no answer from the broker within send-timeout-ms".into()
}
