//! The connection's thread: one socket, on which the partitions send side by side.

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use sdp_destination::outbox::Outbox;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::amqp::Amqp;
use super::hub::Hub;
use super::listing;
use super::login::{Login, Reason};
use super::partition::Partition;
use super::runtime::{CLOSED, PANICKED, on_own_runtime};

/// A partition, and a new outbox for it.
pub type Work = (u32, Arc<Outbox>);

pub struct Worker {
    hub: Arc<Hub>,
    inbox: mpsc::UnboundedReceiver<Work>,
    /// Told when the first socket is open.
    opened: Option<oneshot::Sender<()>>,
    outboxes: RefCell<HashMap<u32, Arc<Outbox>>>,
}

impl Worker {
    pub fn new(
        hub: Arc<Hub>,
        inbox: mpsc::UnboundedReceiver<Work>,
        opened: oneshot::Sender<()>,
    ) -> Self {
        Self {
            hub,
            inbox,
            opened: Some(opened),
            outboxes: RefCell::default(),
        }
    }

    /// Works until the socket fails with messages unanswered, or until stopped.
    pub fn run(mut self, stop: &CancellationToken) {
        let cause = loop {
            let one_socket = AssertUnwindSafe(|| on_own_runtime(stop, self.use_one_socket()));
            match catch_unwind(one_socket) {
                Ok(Ok(())) => {}
                Ok(Err(cause)) => break cause,
                Err(_) => break PANICKED.into(),
            }
        };
        // Set first: delivery asks for it as soon as it hears "try again".
        let cause = self.hub.failure.get_or_init(|| cause);
        self.inbox.close();
        let unseen = std::iter::from_fn(|| self.inbox.try_recv().ok());
        for (_, outbox) in self.outboxes.take().into_iter().chain(unseen) {
            outbox.fail(cause.clone());
        }
    }

    /// `Ok` when the socket ends with nothing under way. The next one opens when there is work.
    async fn use_one_socket(&mut self) -> Result<(), String> {
        let (hub, outboxes) = (&*self.hub, &self.outboxes);
        let access = &hub.access;
        let mut first_work = None;
        if self.opened.is_none() {
            let (index, outbox) = self.inbox.recv().await.ok_or(CLOSED)?;
            outbox.set_waiting_for(format!("no answer from {access} to the login"));
            outboxes.borrow_mut().insert(index, outbox.clone());
            first_work = Some((index, outbox));
        }

        let token = access.token(hub.dialer.waits()).await?;
        let amqp = &Amqp::open(hub).await?;
        let list_again = Notify::new();
        let first_listing = async {
            match self.opened {
                Some(_) => listing::refresh(amqp).await?,
                None => list_again.notify_one(),
            }
            Ok(())
        };
        let (mut login, ()) = tokio::try_join!(biased; Login::open(amqp, token), first_listing)?;
        (hub.max_transfer_bytes).store(login.max_transfer_bytes(), Ordering::Relaxed);
        if let Some(opened) = self.opened.take() {
            let _ = opened.send(());
        }

        let retire_all = || outboxes.borrow().values().all(|outbox| outbox.retire());
        let sending = async {
            let mut partitions = HashMap::<u32, Rc<Partition>>::new();
            let mut tasks = FuturesUnordered::new();
            loop {
                let (index, outbox) = match first_work.take() {
                    Some(work) => work,
                    None => tokio::select! {
                        Some(work) = self.inbox.recv() => work,
                        Some(()) = tasks.next() => continue,
                        else => return,
                    },
                };
                outboxes.borrow_mut().insert(index, outbox.clone());
                let new = || Rc::new(Partition::new(index, hub, amqp));
                let partition = partitions.entry(index).or_insert_with(new).clone();
                tasks.push(async move { partition.serve(&outbox).await });
            }
        };
        let (session, tokens) = (&mut login.session, &mut login.tokens);
        // Each time that the token is due, an idle socket is closed, or else the partitions are listed.
        let upkeep = async {
            loop {
                let reason = tokens.await_renewal().await;
                if !amqp.was_used.take() && retire_all() {
                    return Ok(());
                }
                tokens.renew(reason).await?;
                if reason == Reason::Due {
                    list_again.notify_one();
                }
            }
        };
        let ended = tokio::select! {
            // An outcome that came before the socket's end still counts.
            biased;
            () = sending => Err(CLOSED.into()),
            _ = session.on_end() => Err(amqp.cause_of_loss()),
            cause = amqp.given_up() => Err(cause),
            ended = upkeep => ended,
            () = follow_partitions(amqp, &list_again) => Ok(()),
        };
        ended.or_else(|cause| retire_all().then_some(()).ok_or(cause))
    }
}

/// Never returns. Sending goes on with the old list if a new one cannot be had.
async fn follow_partitions(amqp: &Amqp<'_>, list_again: &Notify) {
    loop {
        list_again.notified().await;
        if let Err(cause) = listing::refresh(amqp).await {
            tracing::debug!("{cause}");
        }
    }
}
