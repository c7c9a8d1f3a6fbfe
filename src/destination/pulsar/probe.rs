//! A short connection of our own, for what the pulsar crate keeps to itself: why a broker
//! refuses a client, and the largest message that it takes.

use futures::{SinkExt, StreamExt};
use pulsar::Authentication;
use pulsar::message::{Codec, Message};
use pulsar::proto::base_command::Type;
use pulsar::proto::{BaseCommand, CommandConnect, CommandPartitionedTopicMetadata};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio_native_tls::native_tls::{Certificate, TlsConnector};
use tokio_util::codec::Framed;
use url::Url;

use super::PulsarSettings;
use crate::logging::printable;

/// Bounds what is read from something that is not a Pulsar broker.
const MAX_ANSWER_BYTES: u64 = 64 * 1024;
/// The one that the crate speaks.
const PROTOCOL_VERSION: i32 = 12;

/// What it takes to be let in by any broker of the cluster.
pub struct Access<'a> {
    pub settings: &'a PulsarSettings,
    pub trusted_pem: Option<Vec<u8>>,
    pub credentials: Option<Authentication>,
}

trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

pub struct Probe {
    frames: Framed<Box<dyn Socket>, Codec>,
    pub max_message_bytes: Option<usize>,
}

impl Probe {
    /// `behind` is the broker to reach when `url` is a Pulsar proxy's.
    pub async fn open(
        access: &Access<'_>,
        url: &Url,
        behind: Option<&str>,
    ) -> Result<Self, String> {
        let (reader, writer) = tokio::io::split(socket(access, url).await?);
        let bounded: Box<dyn Socket> =
            Box::new(tokio::io::join(reader.take(MAX_ANSWER_BYTES), writer));
        let mut probe = Self {
            frames: Framed::new(bounded, Codec),
            max_message_bytes: None,
        };

        let credentials = access.credentials.clone();
        let (auth_method_name, auth_data) = credentials.map(|auth| (auth.name, auth.data)).unzip();
        let answer = probe
            .ask(BaseCommand {
                r#type: Type::Connect.into(),
                connect: Some(CommandConnect {
                    client_version: concat!("sdp-forwarder-", env!("CARGO_PKG_VERSION")).into(),
                    protocol_version: Some(PROTOCOL_VERSION),
                    proxy_to_broker_url: behind.map(Into::into),
                    auth_method_name,
                    auth_data,
                    ..Default::default()
                }),
                ..Default::default()
            })
            .await?;
        let connected = answer
            .connected
            .ok_or("it asks for a kind of login other than a token")?;
        probe.max_message_bytes = connected
            .max_message_size
            .and_then(|bytes| usize::try_from(bytes).ok())
            .filter(|bytes| *bytes > 0);
        Ok(probe)
    }

    /// Zero for a topic that is not partitioned. The crate would say that, without asking, of
    /// any topic with `-partition-` in its name.
    pub async fn partitions(&mut self, topic: &str) -> Result<u32, String> {
        let answer = self
            .ask(BaseCommand {
                r#type: Type::PartitionedMetadata.into(),
                partition_metadata: Some(CommandPartitionedTopicMetadata {
                    topic: topic.into(),
                    ..Default::default()
                }),
                ..Default::default()
            })
            .await?;
        let metadata = answer
            .partition_metadata_response
            .ok_or("it did not say how the topic is partitioned")?;
        match (metadata.error, metadata.partitions) {
            (None, Some(partitions)) => Ok(partitions),
            _ => Err(format!(
                "{:?}: {}",
                metadata.error(),
                printable(metadata.message())
            )),
        }
    }

    async fn ask(&mut self, command: BaseCommand) -> Result<BaseCommand, String> {
        let unanswered = |cause: &str| {
            format!(
                "no answer ({}); check the port, and pulsar:// against pulsar+ssl://",
                printable(cause)
            )
        };
        let sent = self
            .frames
            .send(Message {
                command,
                payload: None,
            })
            .await;
        sent.map_err(|error| unanswered(&error.to_string()))?;
        loop {
            let frame = self
                .frames
                .next()
                .await
                .ok_or_else(|| unanswered("connection closed"))?;
            let answer = frame
                .map_err(|error| unanswered(&error.to_string()))?
                .command;
            if let Some(error) = answer.error {
                return Err(format!(
                    "{:?}: {}",
                    error.error(),
                    printable(&error.message)
                ));
            }
            if answer.ping.is_none() {
                return Ok(answer);
            }
        }
    }
}

async fn socket(access: &Access<'_>, url: &Url) -> Result<Box<dyn Socket>, String> {
    let is_tls = url.scheme() == "pulsar+ssl";
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let port = url.port().unwrap_or(if is_tls { 6651 } else { 6650 });
    let tcp = TcpStream::connect((host, port))
        .await
        .map_err(|error| error.to_string())?;
    if !is_tls {
        return Ok(Box::new(tcp));
    }
    let connector =
        tls(access).map_err(|error| format!("cannot use tlsTrustCertsFilePath: {error}"))?;
    match tokio_native_tls::TlsConnector::from(connector)
        .connect(host, tcp)
        .await
    {
        Ok(stream) => Ok(Box::new(stream)),
        Err(error) => Err(format!(
            "TLS failed: {error}; check the host name, the port and tlsTrustCertsFilePath"
        )),
    }
}

/// As the crate sets it up for its own connections.
fn tls(access: &Access<'_>) -> anyhow::Result<TlsConnector> {
    let settings = access.settings;
    let mut builder = TlsConnector::builder();
    if let Some(pem) = &access.trusted_pem {
        for certificate in Certificate::stack_from_pem(pem)? {
            builder.add_root_certificate(certificate);
        }
    }
    builder.danger_accept_invalid_certs(settings.allow_insecure_tls);
    builder
        .danger_accept_invalid_hostnames(settings.allow_insecure_tls || !settings.verify_hostname);
    Ok(builder.build()?)
}
