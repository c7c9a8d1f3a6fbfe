//! One socket to a broker, logged in, that carries the pulsar crate's frames.

use bytes::BytesMut;
use futures::StreamExt;
use pulsar::error::ConnectionError;
use pulsar::message::{Codec, Message as Frame};
use pulsar::proto::base_command::Type;
use pulsar::proto::{BaseCommand, CommandConnect, CommandPong, FeatureFlags, ServerError};
use sdp_formats::text::printable;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio_util::codec::{Decoder, Encoder, FramedRead};
use url::Url;

use super::access::Access;
use super::newer_fields::announces_asking_without_creating;

/// Bounds what is read from something that is not a Pulsar broker.
const MAX_ANSWER_BYTES: u32 = 256 * 1024;
/// Later ones add nothing for a producer that waits for its receipts.
pub const PROTOCOL_VERSION: i32 = 12;
pub const CLIENT_VERSION: &str = concat!("sdp-forwarder-", env!("CARGO_PKG_VERSION"));
pub const LOGIN_METHOD: &str = "token";

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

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
        printable(&format!("Pulsar at {}:{}: {cause}", self.host, self.port))
    }
}

pub struct Socket {
    pub address: Address,
    pub reader: Reader,
    pub writer: Writer,
    pub max_message_bytes: Option<usize>,
}

impl Socket {
    pub async fn open(access: &Access, address: Address) -> Result<Self, String> {
        let token = access.token().await?;
        let stream = stream(access, &address).await;
        let (reader, writer) = tokio::io::split(stream.map_err(|cause| address.blame(&cause))?);
        let mut socket = Self {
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
            auth_method_name: token.is_some().then(|| LOGIN_METHOD.into()),
            auth_data: token.map(|token| token.expose().into()),
            feature_flags: Some(FeatureFlags {
                supports_auth_refresh: Some(true),
                ..Default::default()
            }),
            ..Default::default()
        };
        let request = command(Type::Connect, |command| command.connect = Some(connect));
        let connected = socket.ask(access, "", request).await?.connected;
        let other_login =
            || (socket.address).blame("it asks for a kind of login other than a token");
        socket.max_message_bytes = (connected.ok_or_else(other_login)?.max_message_size)
            .and_then(|bytes| usize::try_from(bytes).ok())
            .filter(|bytes| *bytes > 0);
        Ok(socket)
    }

    /// Whether the broker can be asked about a topic without creating it, and says if it is missing.
    pub fn tells_missing_topics(&self) -> bool {
        self.reader.0.decoder().tells_missing_topics
    }

    /// For when nothing else is under way. `topic` is for the error, and may be empty.
    pub async fn ask(
        &mut self,
        access: &Access,
        topic: &str,
        request: Box<BaseCommand>,
    ) -> Result<Box<BaseCommand>, String> {
        let added = self.writer.add(Frame {
            command: *request,
            payload: None,
        });
        added.map_err(|cause| self.address.blame(&cause))?;
        self.answer(access, topic).await
    }

    /// Sends the one request that the writer holds, and waits for its answer.
    pub async fn answer(
        &mut self,
        access: &Access,
        topic: &str,
    ) -> Result<Box<BaseCommand>, String> {
        let exchange = async {
            self.writer.flush().await?;
            loop {
                match self.reader.next().await? {
                    answer if answer.ping.is_some() => self.writer.send(pong()).await?,
                    answer => return Ok(answer),
                }
            }
        };
        let answer = exchange.await.map_err(|cause: String| {
            let advice = "check the port, and pulsar:// against pulsar+ssl://";
            (self.address).blame(&format!("no answer ({cause}); {advice}"))
        })?;
        match &answer.error {
            Some(error) => Err(self.refusal(access, topic, error.error(), &error.message)),
            None => Ok(answer),
        }
    }

    pub fn refusal(&self, access: &Access, topic: &str, error: ServerError, text: &str) -> String {
        access.note(error);
        let colon = if topic.is_empty() { "" } else { ": " };
        (self.address).blame(&format!("{topic}{colon}{error:?}: {text}"))
    }
}

/// Boxed, as a command takes kilobytes, which futures would multiply on the stack.
pub fn command(kind: Type, fill: impl FnOnce(&mut BaseCommand)) -> Box<BaseCommand> {
    let mut command = Box::<BaseCommand>::default();
    command.set_type(kind);
    fill(&mut command);
    command
}

pub fn pong() -> Box<BaseCommand> {
    command(Type::Pong, |command| command.pong = Some(CommandPong {}))
}

pub struct Reader(FramedRead<ReadHalf<Box<dyn Stream>>, BoundedCodec>);

impl Reader {
    pub async fn next(&mut self) -> Result<Box<BaseCommand>, String> {
        let frame = self.0.next().await.ok_or("connection closed")?;
        frame.map_err(|error| error.to_string())
    }
}

pub struct Writer {
    half: WriteHalf<Box<dyn Stream>>,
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
    type Item = Box<BaseCommand>;
    type Error = ConnectionError;

    fn decode(&mut self, bytes: &mut BytesMut) -> Result<Option<Self::Item>, ConnectionError> {
        match bytes.first_chunk().copied().map(u32::from_be_bytes) {
            Some(length) if length > MAX_ANSWER_BYTES => Err(ConnectionError::Decoding(
                "it is not Pulsar's protocol".into(),
            )),
            _ => {
                self.tells_missing_topics |= announces_asking_without_creating(bytes);
                Ok(Codec.decode(bytes)?.map(|frame| Box::new(frame.command)))
            }
        }
    }
}

async fn stream(access: &Access, address: &Address) -> Result<Box<dyn Stream>, String> {
    let host = address.host.trim_matches(['[', ']']);
    let tcp = TcpStream::connect((host, address.port)).await;
    let tcp = tcp.map_err(|error| error.to_string())?;
    // Or the tail of each write would wait for the peer's delayed ACK, 40 ms or more.
    tcp.set_nodelay(true).map_err(|error| error.to_string())?;
    let Some(tls) = &access.tls else {
        return Ok(Box::new(tcp));
    };
    match tls.connect(host, tcp).await {
        Ok(stream) => Ok(Box::new(stream)),
        Err(error) => Err(format!(
            "TLS failed: {error}; check the host name, the port and tlsTrustCertsFilePath"
        )),
    }
}
