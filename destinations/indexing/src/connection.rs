//! Delivery's messages as requests to one node, and the verdicts on their points as its answers.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sdp_destination::Request;
use sdp_engine::connection::{Connection, Handover, Receipt, Refusal, Streaming, Trouble, Written};
use sdp_formats::message::{BatchId, Message};
use sdp_formats::point_time;
use tokio::sync::{OnceCell, Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use super::indexer::{GREETING, Indexer};
use super::point::{Point, PointId};
use super::rota::Rota;
use super::settled::{Fate, Settled, answer_for};
use super::taken::Taken;
use super::verdict::{MAX_CAUSE_BYTES, Setback, Verdict};
use super::{Client, Server};

/// Before the rest of a request goes again, when the server has taken some of it. If it took
/// none, delivery backs off.
const PAUSE: Duration = Duration::from_millis(50);
/// What a point in a request costs beside its part of the body: its id, its verdict and its fate.
const POINT_BYTES: usize = 320;

pub struct Indexing<I> {
    node: Arc<Node<I>>,
    /// Ends the requests under way.
    abandon: CancellationToken,
    /// That of the latest send.
    handover: Option<Handover>,
}

struct Node<I> {
    indexer: I,
    client: Client,
    /// Its place in the rota.
    place: usize,
    rota: Rota,
    /// It is empty while the node has been too busy for its greeting.
    greeted: OnceCell<()>,
    turns: Semaphore,
    /// One permit for each point that the requests under way may have. Delivery counts only the
    /// points' own bytes, which can be a hundredth of what they cost here.
    points: Semaphore,
    max_points: u32,
    settled: Mutex<Settled>,
    /// That of the latest request to end.
    setback: Mutex<Option<Setback>>,
    written: Mutex<Written>,
}

impl<I: Indexer> Indexing<I> {
    /// Half of the request's memory is left for the bodies, which delivery bounds.
    pub async fn connect(
        server: &Server,
        indexer: I,
        request: &Request<'_>,
    ) -> Result<Connection, String> {
        let max_points = request.memory_bytes / 2 / (POINT_BYTES + indexer.envelope_bytes());
        let max_points = u32::try_from(max_points).unwrap_or(u32::MAX).max(1);
        let choice = server.choose(&indexer, &request.waits).await?;
        let node = Node {
            client: choice.client,
            indexer,
            place: choice.node,
            rota: server.rota.clone(),
            greeted: OnceCell::new_with(choice.throttling.is_none().then_some(())),
            turns: Semaphore::new(I::MAX_REQUESTS),
            points: Semaphore::new(max_points as usize),
            max_points,
            settled: Mutex::default(),
            setback: Mutex::default(),
            written: Mutex::default(),
        };
        Ok(Connection::streaming(Self {
            node: Arc::new(node),
            abandon: CancellationToken::new(),
            handover: None,
        }))
    }
}

impl<I: Indexer> Node<I> {
    /// `handover` is told if all that is left is to wait for the server's confirmation.
    async fn deliver(
        &self,
        message: Message,
        handover: Option<oneshot::Sender<()>>,
    ) -> Result<(), Refusal> {
        let (id, turn) = (message.id, self.turns.acquire().await);
        let points = id.count.min(self.max_points as usize) as u32;
        let memory = self.points.acquire_many(points).await;
        let (mut fates, mut taken) = (self.settled.lock().take(id), Taken::default());
        let mut outcome = self.settle(&message, &mut fates, &mut taken).await;
        drop((message, turn));
        if outcome.is_ok() && !taken.runs.is_empty() {
            if fates.iter().flatten().all(Fate::is_ok) {
                fates = Vec::new();
                drop(memory);
                if let Some(handover) = handover {
                    let _ = handover.send(());
                }
            }
            outcome = self.confirm(id, &taken, &mut fates).await;
        }
        *self.setback.lock() = outcome.clone().err();
        let answer = match outcome {
            Ok(()) => answer_for(&fates),
            Err(setback) => Err(self.refusal_for(setback)),
        };
        // A point that is known to be rejected becomes a dead letter, or else deserves another try.
        let comes_again = !matches!(answer, Ok(()) | Err(Refusal::RejectedPoints(_)));
        if comes_again && fates.len() > 1 {
            self.settled.lock().keep(id, fates);
        }
        answer
    }

    /// `fates` is empty if it was let go of.
    async fn confirm(
        &self,
        id: BatchId,
        taken: &Taken,
        fates: &mut [Option<Fate>],
    ) -> Result<(), Setback> {
        self.indexer.confirm(id.stream, &taken.runs).await?;
        self.written.lock().undated_points += taken.undated_points;
        for run in &taken.runs {
            let places = (run.start - id.first) as usize..(run.end - id.first) as usize;
            fates.get_mut(places).unwrap_or_default().fill(Some(Ok(())));
        }
        Ok(())
    }

    fn refusal_for(&self, setback: Setback) -> Refusal {
        self.rota.note_setback(self.place, &setback);
        match setback {
            Setback::TooLarge(cause) => Refusal::TooLarge(cause),
            Setback::Rejected(cause) => Refusal::Rejected(cause),
            Setback::Busy { cause, wait } => {
                // The pause is this node's alone, and another may be worth a try before it is over.
                let for_another = self.rota.wait_for_other_than(self.place);
                let wait = wait.map(|own| own.min(for_another.unwrap_or(own)));
                Refusal::Busy { cause, wait }
            }
            setback => Refusal::TryAgain(setback.into()),
        }
    }

    /// Fails unless the node may get a request now.
    async fn be_ready(&self) -> Result<(), Setback> {
        self.rota.check_pause(self.place)?;
        let greet = || (self.client).within(GREETING, self.indexer.greet(&self.client));
        self.greeted.get_or_try_init(greet).await.copied()
    }

    /// Sends the points that have no fate yet, for as long as that gives some of them one.
    async fn settle(
        &self,
        message: &Message,
        fates: &mut [Option<Fate>],
        taken: &mut Taken,
    ) -> Result<(), Setback> {
        self.be_ready().await?;
        let fields = self.indexer.time_fields();
        let (mut points, mut marks) = (Vec::new(), Vec::new());
        let lines = message.lines().enumerate().take(fates.len());
        for (at, line) in lines.filter(|(at, _)| fates[*at].is_none()) {
            let sent_ms = line.provenance.sent_ms;
            let sent = sent_ms.and_then(|ms| i64::try_from(ms).ok()?.checked_mul(1000));
            let own_time = fields.map(|fields| point_time::of_point(line.point, fields).or(sent));
            let arrived_micros = (message.arrived_ms as i64).saturating_mul(1000);
            points.push(Point {
                id: PointId::of(&line, message.id.stream),
                stream: message.id.stream,
                number: line.number,
                json: line.point,
                micros: own_time.flatten().unwrap_or(arrived_micros),
                arrived_micros,
            });
            marks.push((at, own_time == Some(None)));
        }
        let mut cause_bytes = 0;
        while !points.is_empty() {
            let verdicts = self.indexer.index(&self.client, &points).await?;
            let (sent, mut obstacle, wait) = (points.len(), None, verdicts.wait);
            let all = std::mem::take(&mut points)
                .into_iter()
                .zip(std::mem::take(&mut marks));
            for ((point, (at, is_undated)), verdict) in all.zip(verdicts.each) {
                match verdict {
                    Verdict::Again(cause) => {
                        obstacle.get_or_insert(Setback::Refused(cause));
                        points.push(point);
                        marks.push((at, is_undated));
                    }
                    Verdict::Busy(cause) => {
                        obstacle = Some(Setback::Busy { cause, wait });
                        points.push(point);
                        marks.push((at, is_undated));
                    }
                    Verdict::Unsettled => {
                        points.push(point);
                        marks.push((at, is_undated));
                    }
                    Verdict::Rejected(cause) => {
                        cause_bytes += cause.len();
                        fates[at] = Some(Err(cause));
                    }
                    Verdict::Taken => taken.add(point.number, is_undated),
                    Verdict::Stored | Verdict::WasThere => {
                        let mut written = self.written.lock();
                        written.repeated_points += u64::from(verdict == Verdict::WasThere);
                        written.undated_points += u64::from(is_undated);
                        fates[at] = Some(Ok(()));
                    }
                }
            }
            if cause_bytes >= MAX_CAUSE_BYTES {
                // The message is rejected whatever the rest would get, and comes again in parts.
                return Ok(());
            }
            match obstacle {
                Some(setback @ Setback::Busy { wait: Some(_), .. }) => return Err(setback),
                Some(setback) if points.len() == sent => return Err(setback),
                Some(_) => tokio::time::sleep(PAUSE).await,
                None => {}
            }
        }
        let taken_points: u64 = taken.runs.iter().map(|it| it.end - it.start).sum();
        match fates.iter().filter(|it| it.is_none()).count() as u64 > taken_points {
            true => Err(Setback::NodeFailed(
                "the server left some points unanswered".into(),
            )),
            false => Ok(()),
        }
    }
}

impl<I: Indexer> Streaming for Indexing<I> {
    fn send(&mut self, _: u32, messages: Vec<Message>) -> Receipt {
        let (node, count) = (self.node.clone(), messages.len());
        let (handover, handed_over) = oneshot::channel();
        self.handover = Some(Box::pin(async { handed_over.await.is_ok() }));
        let mut handover = Some(handover).filter(|_| count == 1);
        let delivering = async move {
            let mut answers = Vec::new();
            for message in messages {
                answers.push(node.deliver(message, handover.take()).await);
            }
            answers
        };
        let task = tokio::spawn(self.abandon.clone().run_until_cancelled_owned(delivering));
        Box::pin(async move {
            let silence =
                || vec![Err(Refusal::TryAgain("no answer from the server".into())); count];
            task.await.ok().flatten().unwrap_or_else(silence)
        })
    }

    /// Delivery itself replaces a connection on which nothing succeeds, but only after a long time.
    /// This leaves at once a node that is unfit, or that has a peer which may do better. One that
    /// still answers is not left while it owes answers.
    fn failure(&mut self) -> Option<String> {
        let is_idle = self.node.turns.available_permits() == I::MAX_REQUESTS;
        let for_another = self.node.rota.wait_for_other_than(self.node.place);
        let setback = self.node.setback.lock().clone()?;
        let is_left = match setback {
            Setback::Unfit(_) => true,
            Setback::Unreachable(_) => for_another.is_some(),
            Setback::NodeFailed(_) => is_idle && for_another.is_some(),
            Setback::Refused(_) | Setback::Busy { .. } => {
                is_idle && for_another == Some(Duration::ZERO)
            }
            Setback::TooLarge(_) | Setback::Rejected(_) => false,
        };
        is_left.then(|| setback.into())
    }

    fn take_handover(&mut self) -> Option<Handover> {
        self.handover.take()
    }

    fn bottleneck(&mut self) -> Option<String> {
        self.node.indexer.bottleneck()
    }

    fn trouble(&mut self, _: u32) -> Option<Trouble> {
        self.node.indexer.trouble().map(|cause| Trouble {
            cause,
            is_broker_answering: false,
        })
    }

    fn unconfirmed(&self) -> Option<String> {
        self.node.indexer.unconfirmed(&self.node.client)
    }

    fn give_up(&mut self, _: u32) {
        std::mem::take(&mut self.abandon).cancel();
    }

    fn take_written(&mut self) -> Written {
        std::mem::take(&mut self.node.written.lock())
    }
}

impl<I> Drop for Indexing<I> {
    fn drop(&mut self) {
        self.abandon.cancel();
    }
}
