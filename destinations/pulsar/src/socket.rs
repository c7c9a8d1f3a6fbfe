//! One socket to a broker, logged in, that carries the pulsar crate's frames.

use std::fmt;

use bytes::{Buf, BytesMut};
use futures::StreamExt;
use pulsar::error::ConnectionError;
use pulsar::message::{Codec, Message as Frame};
use pulsar::proto::base_command::Type;
use pulsar::proto::{
    BaseCommand, CommandAuthResponse, CommandConnect, CommandPing, CommandPong, FeatureFlags,
    ServerError,
};
use sdp_formats::text::printable;
use sdp_net::{Endpoint, Stream};
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio_util::codec::{Decoder, Encoder, FramedRead};
use url::Url;

use super::access::Access;
use super::failure::{Failure, Kind};
use super::newer_fields::{Migration, announces_asking_without_creating, migration_in};

/// Bounds what is read from something that is not a Pulsar broker. A schema is the largest answer.
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// From this version on, a broker tells of a migrated topic. All else that came after version 12
/// goes only to consumers, or to a client that asks for it.
pub const PROTOCOL_VERSION: i32 = 20;
pub const CLIENT_VERSION: &str = concat!("sdp-forwarder-", env!("CARGO_PKG_VERSION"));

/// Where a broker is.
#[derive(Clone, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
    /// The broker to reach, if the host is a Pulsar proxy.
    pub behind: Option<String>,
}

impl Address {
    pub fn of(url: &str) -> Option<Self> {
        let url = Url::parse(url).ok()?;
        let usual_port = if url.scheme() == "pulsar" { 6650 } else { 6651 };
        Some(Self {
            host: url.host_str()?.into(),
            port: url.port().unwrap_or(usual_port),
            behind: None,
        })
    }

    pub fn blame(&self, cause: &str) -> String {
        printable(&format!("{self}: {cause}"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pulsar at {}:{}", self.host, self.port)
    }
}

/// What a request is about, for errors.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    /// It follows "no answer to", and comes before the topic.
    pub what: &'a str,
    /// It may be empty.
    pub topic: &'a str,
}

const LOGIN: Step = Step {
    what: "the login",
    topic: "",
};

pub struct Socket {
    pub access: Access,
    pub address: Address,
    pub reader: Reader,
    pub writer: Writer,
    pub max_message_bytes: Option<usize>,
}

impl Socket {
    pub async fn open(access: &Access, address: Address) -> Result<Self, Failure> {
        let login = access.login().await?;
        let endpoint = Endpoint::new(&address.host, address.port, access.is_tls);
        let stream = (access.dialer.dial(&endpoint).await).map_err(advise_on_dialling)?;
        let (reader, writer) = tokio::io::split(stream);
        let mut socket = Self {
            access: access.clone(),
            reader: Reader(FramedRead::new(reader, BoundedCodec::default())),
            writer: Writer {
                half: writer,
                buffer: BytesMut::new(),
            },
            max_message_bytes: None,
            address,
        };
        let connect = CommandConnect {
            client_version: CLIENT_VERSION.into(),
            protocol_version: Some(PROTOCOL_VERSION),
            proxy_to_broker_url: socket.address.behind.clone(),
            auth_method_name: login.auth_method_name,
            auth_data: login.auth_data,
            feature_flags: Some(FeatureFlags {
                supports_auth_refresh: Some(true),
                ..Default::default()
            }),
            ..Default::default()
        };
        let request = command(Type::Connect, |command| command.connect = Some(connect));
        let connected = socket.ask(LOGIN, request).await?.connected;
        let other_login = || {
            (socket.address)
                .blame("it asks for a kind of login other than a token or a certificate")
        };
        socket.max_message_bytes = (connected.ok_or_else(other_login)?.max_message_size)
            .and_then(|bytes| usize::try_from(bytes).ok())
            .filter(|bytes| *bytes > 0);
        Ok(socket)
    }

    /// Whether the broker can be asked about a topic without creating it, and says if it is missing.
    pub fn tells_missing_topics(&self) -> bool {
        self.reader.0.decoder().tells_missing_topics
    }

    /// For when nothing else is under way.
    pub async fn ask(
        &mut self,
        step: Step<'_>,
        request: Box<BaseCommand>,
    ) -> Result<Box<BaseCommand>, Failure> {
        let added = self.writer.add(Frame {
            command: *request,
            payload: None,
        });
        added.map_err(|cause| self.address.blame(&cause))?;
        self.answer(step).await
    }

    /// Sends the one request that the writer holds, and waits for its answer.
    pub async fn answer(&mut self, step: Step<'_>) -> Result<Box<BaseCommand>, Failure> {
        let asked = format!("{} {}", step.what, step.topic);
        let what = printable(&format!("{} ({})", asked.trim_end(), self.address));
        let waits = self.access.waits().clone();
        let heard = waits.within(what.clone(), self.exchange()).await?;
        let heard = heard.map_err(|cause| {
            let advice = match (step.what == LOGIN.what, self.access.is_tls) {
                (true, true) => {
                    "check the port, and whether the broker requires a different client \
                     certificate"
                }
                (true, false) => "check the port, and whether it needs pulsar:// or pulsar+ssl://",
                (false, _) => "the broker's log may say why",
            };
            printable(&format!("no answer to {what}: {cause}; {advice}"))
        })?;
        match heard {
            Heard::Migrated(migration) => {
                let blame = |cause: &str| self.address.blame(&format!("{}: {cause}", step.topic));
                Err(Failure::migrated(migration, self.access.is_tls).reworded(blame))
            }
            Heard::Command(answer) => match &answer.error {
                Some(error) => Err(self.refusal(step.topic, error.error(), &error.message)),
                None => Ok(answer),
            },
        }
    }

    async fn exchange(&mut self) -> Result<Heard, String> {
        self.writer.flush().await?;
        loop {
            let reply = match self.reader.next().await? {
                Heard::Command(it) if it.ping.is_some() => pong(),
                Heard::Command(it) if it.auth_challenge.is_some() => {
                    new_login(&self.access).await?
                }
                answer => return Ok(answer),
            };
            self.writer.send(reply).await?;
        }
    }

    pub fn refusal(&self, topic: &str, error: ServerError, text: &str) -> Failure {
        self.access.note(error);
        let colon = if topic.is_empty() { "" } else { ": " };
        Failure {
            cause: (self.address).blame(&format!("{topic}{colon}{error:?}: {text}")),
            kind: Kind::Refused(error),
        }
    }
}

fn advise_on_dialling(cause: String) -> String {
    match cause.starts_with("the TLS handshake") {
        true => format!("{cause}; check the host name, the port and tlsTrustCertsFilePath"),
        false => cause,
    }
}

/// Boxed, as a command takes kilobytes, which futures would multiply on the stack.
pub fn command(kind: Type, fill: impl FnOnce(&mut BaseCommand)) -> Box<BaseCommand> {
    let mut command = Box::<BaseCommand>::default();
    command.set_type(kind);
    fill(&mut command);
    command
}

pub fn ping() -> Box<BaseCommand> {
    command(Type::Ping, |command| command.ping = Some(CommandPing {}))
}

pub fn pong() -> Box<BaseCommand> {
    command(Type::Pong, |command| command.pong = Some(CommandPong {}))
}

/// The reply to a broker that finds the token expired. It is not answered.
pub async fn new_login(access: &Access) -> Result<Box<BaseCommand>, String> {
    let response = access.login().await?;
    Ok(command(Type::AuthResponse, |command| {
        command.auth_response = Some(CommandAuthResponse {
            client_version: Some(CLIENT_VERSION.into()),
            response: Some(response),
            protocol_version: Some(PROTOCOL_VERSION),
        });
    }))
}

/// One frame from the broker.
pub enum Heard {
    Command(Box<BaseCommand>),
    Migrated(Migration),
}

pub struct Reader(FramedRead<ReadHalf<Stream>, BoundedCodec>);

impl Reader {
    pub async fn next(&mut self) -> Result<Heard, String> {
        let frame = self.0.next().await.ok_or("connection closed")?;
        frame.map_err(|error| error.to_string())
    }
}

pub struct Writer {
    half: WriteHalf<Stream>,
    buffer: BytesMut,
}

impl Writer {
    /// Returns how many bytes now wait for [`Writer::flush`].
    pub fn add(&mut self, frame: Frame) -> Result<usize, String> {
        let added = Codec.encode(frame, &mut self.buffer);
        added.map_err(|error| error.to_string())?;
        Ok(self.buffer.len())
    }

    pub fn add_encoded(&mut self, frame: &[u8]) {
        self.buffer.extend_from_slice(frame);
    }

    pub async fn flush(&mut self) -> Result<(), String> {
        // Taken, so that an idle socket keeps no room for its largest message.
        let bytes = std::mem::take(&mut self.buffer);
        let write = async {
            self.half.write_all(&bytes).await?;
            self.half.flush().await
        };
        write.await.map_err(|error| error.to_string())
    }

    pub async fn send(&mut self, command: Box<BaseCommand>) -> Result<(), String> {
        self.add(Frame {
            command: *command,
            payload: None,
        })?;
        self.flush().await
    }
}

#[derive(Default)]
struct BoundedCodec {
    /// Read from the welcome's bytes, as the crate drops the field.
    tells_missing_topics: bool,
}

impl Decoder for BoundedCodec {
    type Item = Heard;
    type Error = ConnectionError;

    fn decode(&mut self, bytes: &mut BytesMut) -> Result<Option<Heard>, ConnectionError> {
        let Some(length) = bytes
            .first_chunk()
            .map(|it| u32::from_be_bytes(*it) as usize)
        else {
            return Ok(None);
        };
        if length > MAX_ANSWER_BYTES {
            let cause = "the answer is not in Pulsar's protocol";
            return Err(ConnectionError::Decoding(cause.into()));
        }
        let Some(frame) = bytes.get(..4 + length) else {
            return Ok(None);
        };
        self.tells_missing_topics |= announces_asking_without_creating(frame);
        if let Some(migration) = migration_in(frame) {
            bytes.advance(4 + length);
            return Ok(Some(Heard::Migrated(migration)));
        }
        Ok((Codec.decode(bytes)?).map(|frame| Heard::Command(Box::new(frame.command))))
    }
}
