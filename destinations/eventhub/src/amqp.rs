//! One AMQP connection, and the sessions and links on it.

use std::cell::{Cell, OnceCell};
use std::fmt::Display;
use std::time::{Duration, Instant};

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::{Sender, Session};
use futures::FutureExt;
use tokio::sync::{Mutex, Notify, SetOnce};

use super::hub::Hub;
use super::setback::{Setback, is_unauthorised};
use super::socket;

/// Stands in when a link states no limit, or an absurd one.
const MAX_TRANSFER_BYTES: u64 = 20 << 20;
/// A renewal that has taken this long is the likelier cause of a refusal than the credentials.
const SLOW_RENEWAL: Duration = Duration::from_secs(1);

pub struct Amqp<'a> {
    pub hub: &'a Hub,
    connection: Mutex<ConnectionHandle<()>>,
    names_given: Cell<u64>,
    /// That of the first session's beginning, when nothing else was under way.
    round_trip: OnceCell<Duration>,
    /// Why the connection is of no more use, though it is open.
    given_up: SetOnce<String>,
    /// Whether a transfer went out since this was last cleared.
    pub was_used: Cell<bool>,
    /// Told when a link or a transfer is refused as unauthorised.
    pub token_refused: Notify,
    /// Set while the token is being renewed.
    pub renewing_since: Cell<Option<Instant>>,
}

impl<'a> Amqp<'a> {
    pub async fn open(hub: &'a Hub) -> Result<Self, String> {
        Ok(Self {
            hub,
            connection: Mutex::new(socket::open(hub).await?),
            names_given: Cell::new(0),
            round_trip: OnceCell::new(),
            given_up: SetOnce::new(),
            was_used: Cell::new(false),
            token_refused: Notify::new(),
            renewing_since: Cell::new(None),
        })
    }

    pub fn round_trip(&self) -> Duration {
        self.round_trip.get().copied().unwrap_or_default()
    }

    /// Never drop this half-way: the service's answer would then end the whole connection. For the
    /// same reason, the connection is given up if no answer comes in time.
    pub async fn begin(&self) -> Result<SessionHandle<()>, String> {
        let asked_at = Instant::now();
        let beginning = async { Session::begin(&mut *self.connection.lock().await).await };
        let session = (self
            .hub
            .within("the request for a session", beginning)
            .await)
            .inspect_err(|silence| _ = self.given_up.set(silence.clone()))?;
        self.round_trip.get_or_init(|| asked_at.elapsed());
        session.map_err(|error| self.hub.access.explain("cannot open a session", &error))
    }

    pub async fn attach(
        &self,
        session: &mut SessionHandle<()>,
        address: String,
    ) -> Result<Sender, Setback> {
        let name = self.new_link_name();
        let builder = Sender::builder().name(&name).source(name).target(address);
        let link = self
            .hub
            .within("the request for a link", builder.attach(session));
        link.await?
            .map_err(|error| self.refusal("cannot open a link", &error))
    }

    pub fn new_link_name(&self) -> String {
        let number = self.names_given.replace(self.names_given.get() + 1);
        format!("{}-{number}", socket::unique_name())
    }

    /// Explains it, and has the token renewed if that may help.
    pub fn refusal(&self, what: &str, error: &dyn Display) -> Setback {
        let (access, detail) = (&self.hub.access, error.to_string());
        if is_unauthorised(&detail) {
            if (self.renewing_since.get()).is_some_and(|since| since.elapsed() >= SLOW_RENEWAL) {
                let cause = "the token has expired, and there is no answer to its renewal yet";
                return Setback::Failed(format!("{access}: {what}: {cause}"));
            }
            access.report_refusal();
            self.token_refused.notify_one();
        }
        Setback::of(&detail, access.explain(what, &detail))
    }

    /// Returns the cause, once there is one.
    pub async fn given_up(&self) -> String {
        self.given_up.wait().await.clone()
    }

    pub fn cause_of_loss(&self) -> String {
        use fe2o3_amqp::connection::Error;
        let (access, connection) = (&self.hub.access, self.connection.try_lock().ok());
        match connection.and_then(|mut connection| connection.on_close().now_or_never()) {
            Some(Err(error @ (Error::RemoteClosedWithError(_) | Error::TransportError(_)))) => {
                access.explain("the connection was lost", &error)
            }
            _ => format!("{access}: the connection was lost"),
        }
    }
}

pub fn max_transfer_bytes(link: &Sender) -> usize {
    let stated = link.max_message_size().unwrap_or(u64::MAX);
    stated.min(MAX_TRANSFER_BYTES) as usize
}
