//! Logging in with a token, and renewing it while the links stay as they are.

use std::time::{Duration, Instant, SystemTime};

use fe2o3_amqp::Sender;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp_cbs::constants::CBS_NODE_ADDR;
use fe2o3_amqp_cbs::put_token::PutTokenRequest;
use fe2o3_amqp_management::error::Error;
use fe2o3_amqp_types::primitives::Timestamp;
use sdp_oauth::Token;
use tokio::time::{sleep, timeout};

use super::access::Credentials;
use super::amqp::{Amqp, max_transfer_bytes};
use super::node::Node;
use super::setback::Setback;

const MAX_RENEWAL_PAUSE: Duration = Duration::from_secs(5 * 60);
const MIN_RENEWAL_PAUSE: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_secs(10);
/// The least time that a renewal is given, however soon the old token runs out.
const MIN_PATIENCE: Duration = Duration::from_secs(1);
const RENEWAL: &str = "the renewal of the token";

pub struct Login<'a> {
    /// It ends when the connection does.
    pub session: SessionHandle<()>,
    pub tokens: Tokens<'a>,
    /// To the hub as a whole. It showed the right to send.
    link: Sender,
}

pub struct Tokens<'a> {
    amqp: &'a Amqp<'a>,
    node: Node,
    /// When the token that the service has runs out.
    expires_at: SystemTime,
    pause: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Due,
    /// The service has refused a link or a transfer as unauthorised.
    Refused,
}

enum Failure {
    /// There is no new token, or the service does not take it. A new connection would not help.
    NoToken(String),
    Unanswered(String),
    LinkLost(String),
}

impl<'a> Login<'a> {
    /// Success means that the hub exists and that the token may send to it.
    pub async fn open(amqp: &'a Amqp<'a>, token: Token) -> Result<Self, String> {
        let access = &amqp.hub.access;
        let mut session = amqp.begin().await?;
        let node = Node::attach(&mut session, CBS_NODE_ADDR, amqp.new_link_name());
        let node = (amqp.hub.within("the request for a link to log in on", node)).await?;
        let mut tokens = Tokens {
            amqp,
            node: node.map_err(|error| access.explain("cannot log in", &error))?,
            expires_at: token.expires_at,
            pause: MIN_RENEWAL_PAUSE,
        };
        (tokens.put(&token, "the login").await).map_err(Failure::into_cause)?;
        let link = amqp.attach(&mut session, access.address()).await;
        Ok(Self {
            link: link.map_err(Setback::into_cause)?,
            session,
            tokens,
        })
    }

    pub fn max_transfer_bytes(&self) -> usize {
        max_transfer_bytes(&self.link)
    }
}

impl Tokens<'_> {
    pub async fn await_renewal(&self) -> Reason {
        match timeout(self.pause, self.amqp.token_refused.notified()).await {
            Ok(()) => Reason::Refused,
            Err(_) => Reason::Due,
        }
    }

    /// An error means that the connection must be replaced.
    pub async fn renew(&mut self, reason: Reason) -> Result<(), String> {
        self.amqp.renewing_since.set(Some(Instant::now()));
        let mut renewed = self.try_renewal().await;
        if let Err(Failure::Unanswered(cause)) = &renewed {
            tracing::warn!("{cause}; retrying");
            renewed = self.try_renewal().await;
        }
        self.amqp.renewing_since.set(None);
        match (renewed, reason, self.time_left()) {
            (Ok(()), Reason::Due, _) => {}
            // Or a service that takes each token and refuses each transfer would be asked without end.
            (Ok(()), Reason::Refused, _) => sleep(MIN_RENEWAL_PAUSE).await,
            (Err(Failure::NoToken(cause)), Reason::Due, Some(left)) => {
                tracing::warn!("cannot renew the token, so the old token is kept for now: {cause}");
                self.pause = (left / 2).clamp(MIN_RENEWAL_PAUSE, RETRY_PAUSE);
            }
            (Err(failure), ..) => return Err(failure.into_cause()),
        }
        Ok(())
    }

    async fn try_renewal(&mut self) -> Result<(), Failure> {
        let hub = self.amqp.hub;
        let token = timeout(self.patience(), hub.access.token(hub.dialer.waits())).await;
        let token = (token.unwrap_or_else(|_| Err("no answer from Entra ID in time".into())))
            .map_err(Failure::NoToken)?;
        let put = timeout(self.patience(), self.put(&token, RENEWAL)).await;
        let silence = || format!("{}: no answer to {RENEWAL}", hub.access);
        put.unwrap_or_else(|_| Err(Failure::Unanswered(silence())))
    }

    /// A token that runs out before a wait's own deadline must leave time for another try.
    fn patience(&self) -> Duration {
        (self.time_left()).map_or(Duration::MAX, |left| (left / 2).max(MIN_PATIENCE))
    }

    fn time_left(&self) -> Option<Duration> {
        self.expires_at.duration_since(SystemTime::now()).ok()
    }

    /// A token for the hub covers its partitions.
    async fn put(&mut self, token: &Token, what: &str) -> Result<(), Failure> {
        let (hub, access) = (self.amqp.hub, &self.amqp.hub.access);
        let kind = match access.credentials {
            Credentials::Entra(_) => "jwt",
            _ => "servicebus.windows.net:sastoken",
        };
        let expiry = token.expires_at.duration_since(SystemTime::UNIX_EPOCH);
        let expiry = Timestamp::from_milliseconds(expiry.unwrap_or_default().as_millis() as i64);
        let request =
            PutTokenRequest::new(access.address(), token.secret.expose(), expiry, kind, None);
        let answer = hub.within(what, self.node.call(request)).await;
        answer.map_err(Failure::Unanswered)?.map_err(|error| {
            let cause = access.explain("cannot log in", &error);
            if !matches!(error, Error::Status(_)) {
                return Failure::LinkLost(cause);
            }
            access.report_refusal();
            Failure::NoToken(cause)
        })?;
        let due_in = token.renew_at.duration_since(SystemTime::now());
        self.pause = (due_in.unwrap_or_default()).clamp(MIN_RENEWAL_PAUSE, MAX_RENEWAL_PAUSE);
        self.expires_at = token.expires_at;
        Ok(())
    }
}

impl Failure {
    fn into_cause(self) -> String {
        match self {
            Self::NoToken(cause) | Self::Unanswered(cause) | Self::LinkLost(cause) => cause,
        }
    }
}
