//! One AMQP connection: its socket, its login and its links.

use std::cell::Cell;
use std::time::{Duration, Instant, SystemTime};

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::{Connection, Sender, Session};
use fe2o3_amqp_cbs::client::CbsClient;
use fe2o3_amqp_cbs::token::CbsToken;
use fe2o3_amqp_types::primitives::Timestamp;
use futures::FutureExt;
use sdp_oauth::Token;
use tokio::net::TcpStream;
use tokio::sync::{Mutex, Notify};
use tokio_native_tls::{TlsConnector, TlsStream, native_tls};

use super::access::{Credentials, HubAccess};
use super::settings::NO_WEBSOCKETS;

const PORT: u16 = 5671;
const MAX_FRAME_BYTES: u32 = 65_536;
/// The service's own. Each partition in use takes one.
const MAX_CHANNEL: u16 = 4999;
const IDLE_TIMEOUT_MS: u32 = 60_000;
/// Stands in when a link states no limit, or an absurd one.
const MAX_TRANSFER_BYTES: u64 = 20 << 20;

pub struct Amqp {
    connection: Mutex<ConnectionHandle<()>>,
    links_opened: Cell<u64>,
    pub max_transfer_bytes: usize,
    /// Measured while nothing else was under way.
    pub round_trip: Duration,
    /// Whether a transfer went out since this was last cleared.
    pub was_used: Cell<bool>,
    /// Told when a link or a transfer is refused as unauthorised.
    pub token_refused: Notify,
}

pub struct Login {
    /// It ends when the connection does.
    pub session: SessionHandle<()>,
    pub tokens: CbsClient,
    /// To the hub as a whole. It showed the right to send, and the size limit.
    _link: Sender,
}

impl Amqp {
    /// Success means that the hub exists and that the token may send to it.
    pub async fn open(access: &HubAccess, token: &Token) -> Result<(Self, Login), String> {
        let failed = |cause: &dyn std::fmt::Display| access.explain("cannot connect", cause);
        let socket = socket(access)
            .await
            .map_err(|error| match access.asks_for_websockets {
                true => failed(&format!("{error}; {NO_WEBSOCKETS}")),
                false => failed(&error),
            })?;
        let mut connection = Connection::builder()
            .container_id(format!("sdp-forwarder-{:x}", now_ns()))
            .hostname(access.namespace.as_str())
            .sasl_profile(SaslProfile::Anonymous)
            .max_frame_size(MAX_FRAME_BYTES)
            .channel_max(MAX_CHANNEL)
            .idle_time_out(IDLE_TIMEOUT_MS)
            .open_with_stream(socket)
            .await
            .map_err(|error| failed(&error))?;
        let asked_at = Instant::now();
        let session = Session::begin(&mut connection).await;
        let mut session = session.map_err(|error| failed(&error))?;
        let round_trip = asked_at.elapsed();
        let tokens = CbsClient::attach(&mut session).await;
        let mut tokens = tokens.map_err(|error| failed(&error))?;
        put_token(&mut tokens, access, token).await?;

        let mut amqp = Self {
            connection: Mutex::new(connection),
            links_opened: Cell::new(0),
            max_transfer_bytes: 0,
            round_trip,
            was_used: Cell::new(false),
            token_refused: Notify::new(),
        };
        let link = amqp.attach(&mut session, access, access.address()).await?;
        amqp.max_transfer_bytes = max_transfer_bytes(&link);
        let login = Login {
            session,
            tokens,
            _link: link,
        };
        Ok((amqp, login))
    }

    /// Never drop this half-way: the service's answer would then end the whole connection.
    pub async fn begin(&self, access: &HubAccess) -> Result<SessionHandle<()>, String> {
        let session = Session::begin(&mut *self.connection.lock().await).await;
        session.map_err(|error| access.explain("cannot open a session", &error))
    }

    pub async fn attach(
        &self,
        session: &mut SessionHandle<()>,
        access: &HubAccess,
        address: String,
    ) -> Result<Sender, String> {
        let number = self.links_opened.replace(self.links_opened.get() + 1);
        let name = format!("sdp-forwarder-{:x}-{number}", now_ns());
        let builder = Sender::builder().name(&name).source(name).target(address);
        let link = builder.attach(session).await;
        link.map_err(|error| self.refusal(access, "cannot open a link", &error))
    }

    /// Explains it, and has the token renewed if that may help.
    pub fn refusal(&self, access: &HubAccess, what: &str, cause: &dyn std::fmt::Display) -> String {
        if cause.to_string().contains("UnauthorizedAccess") {
            access.report_refusal();
            self.token_refused.notify_one();
        }
        access.explain(what, cause)
    }

    pub fn cause_of_loss(&self, access: &HubAccess) -> String {
        use fe2o3_amqp::connection::Error;
        let connection = self.connection.try_lock().ok();
        match connection.and_then(|mut connection| connection.on_close().now_or_never()) {
            Some(Err(error @ (Error::RemoteClosedWithError(_) | Error::TransportError(_)))) => {
                access.explain("the connection was lost", &error)
            }
            _ => format!("{access}: the connection was lost"),
        }
    }
}

impl Login {
    /// The links stay as they are.
    pub async fn renew(tokens: &mut CbsClient, access: &HubAccess) -> Result<Token, String> {
        let token = access.token().await?;
        put_token(tokens, access, &token).await?;
        Ok(token)
    }
}

pub fn max_transfer_bytes(link: &Sender) -> usize {
    let stated = link.max_message_size().unwrap_or(u64::MAX);
    stated.min(MAX_TRANSFER_BYTES) as usize
}

async fn socket(access: &HubAccess) -> anyhow::Result<TlsStream<TcpStream>> {
    let endpoint = access.custom_endpoint.as_ref();
    let host = (endpoint.and_then(|url| url.host_str())).unwrap_or(&access.namespace);
    let port = endpoint.and_then(|url| url.port()).unwrap_or(PORT);
    let tcp = TcpStream::connect((host, port)).await?;
    // Or the tail of each transfer would wait for the peer's delayed ACK, 40 ms or more.
    tcp.set_nodelay(true)?;
    let tls = TlsConnector::from(native_tls::TlsConnector::new()?);
    Ok(tls.connect(host, tcp).await?)
}

/// A token for the hub covers its partitions.
async fn put_token(
    tokens: &mut CbsClient,
    access: &HubAccess,
    token: &Token,
) -> Result<(), String> {
    let kind = match access.credentials {
        Credentials::Entra(_) => "jwt",
        _ => "servicebus.windows.net:sastoken",
    };
    let expiry = token.expires_at.duration_since(SystemTime::UNIX_EPOCH);
    let expiry = Timestamp::from_milliseconds(expiry.unwrap_or_default().as_millis() as i64);
    let token = CbsToken::new(token.secret.expose(), kind, expiry);
    let answer = tokens.put_token(access.address(), token).await;
    answer.map_err(|error| {
        access.report_refusal();
        access.explain("cannot log in", &error)
    })
}

/// Makes names unique.
fn now_ns() -> u128 {
    let now = SystemTime::UNIX_EPOCH.elapsed();
    now.unwrap_or_default().as_nanos()
}
