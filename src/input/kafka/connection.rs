//! One client: a loop that reads and submits requests, beside a loop that answers them in order.

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use sdp_engine::producers::Session;
use tokio::io::{AsyncBufRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::time::timeout;

use super::complaints::Complaint;
use super::produce::{self, Submitted};
use super::response::Envelope;
use super::wire::{self, Body, MAX_PARTITIONS, Request};
use super::{Listener, cluster, frame, sasl};
use crate::input::tls;

/// Kafka's own `connections.max.idle.ms`, which clients are tuned to stay under.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const LINGER: Duration = Duration::from_millis(500);
const READ_BUFFER_BYTES: usize = 16 * 1024;

/// Why we end a connection.
pub enum Hangup {
    /// It went idle or away, or we are stopping.
    Quiet,
    Refused(Complaint, String),
}

impl Hangup {
    pub fn because(kind: Complaint, cause: impl Display) -> Self {
        Self::Refused(kind, cause.to_string())
    }
}

impl From<wire::Error> for Hangup {
    fn from(error: wire::Error) -> Self {
        match error {
            wire::Error::UnsupportedApi { .. } => Self::because(Complaint::Unsupported, error),
            _ => Self::because(Complaint::Malformed, error),
        }
    }
}

pub struct Client<'a> {
    pub listener: &'a Listener,
    pub peer: SocketAddr,
    /// The address that it connected to.
    pub local: SocketAddr,
}

enum Answer {
    Ready(Vec<u8>),
    AfterSync(Envelope, Submitted),
}

type Queued<'a> = (Answer, SemaphorePermit<'a>);

pub async fn serve(listener: Arc<Listener>, socket: TcpStream, peer: SocketAddr) {
    let Ok(local) = socket.set_nodelay(true).and_then(|()| socket.local_addr()) else {
        return;
    };
    let client = Client {
        listener: &listener,
        peer,
        local,
    };
    let acceptor = listener.access.borrow().kafka_tls.clone();
    let handshake = tls::accept(acceptor.as_ref(), socket);
    let stream = match listener.stop.run_until_cancelled(handshake).await {
        Some(Ok(stream)) => stream,
        Some(Err(error)) => {
            return client.complain(Complaint::Tls, format_args!("TLS handshake: {error}"));
        }
        None => return,
    };
    let (reader, mut writer) = tokio::io::split(stream);
    let mut reader = BufReader::with_capacity(READ_BUFFER_BYTES, reader);
    match sasl::log_in(&client, &mut reader, &mut writer).await {
        Ok(()) => client.converse(&mut reader, &mut writer).await,
        Err(hangup) => client.report(hangup),
    }
    // Closing with requests unread would reset the connection, and discard answers on their way.
    let _ = timeout(LINGER, async {
        writer.shutdown().await?;
        tokio::io::copy_buf(&mut reader, &mut tokio::io::sink()).await
    })
    .await;
}

pub async fn send(writer: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Result<(), Hangup> {
    frame::transfer(async {
        writer.write_all(bytes).await?;
        writer.flush().await
    })
    .await
}

impl Client<'_> {
    pub fn complain(&self, kind: Complaint, cause: impl Display) {
        self.listener.complain(kind, self.peer, cause);
    }

    fn report(&self, hangup: Hangup) {
        if let Hangup::Refused(kind, cause) = hangup {
            self.complain(kind, cause);
        }
    }

    async fn converse(
        &self,
        reader: &mut (impl AsyncBufRead + Unpin),
        writer: &mut (impl AsyncWrite + Unpin),
    ) {
        // Bounds the unsent answers, and so the channel.
        let window = Semaphore::new(MAX_PARTITIONS);
        let (queue, answers) = mpsc::unbounded_channel();
        let reading = async {
            let Err(hangup) = self.read_requests(reader, &window, queue).await;
            self.report(hangup);
        };
        tokio::join!(reading, self.write_answers(writer, answers));
    }

    async fn read_requests<'w>(
        &self,
        reader: &mut (impl AsyncBufRead + Unpin),
        window: &'w Semaphore,
        queue: mpsc::UnboundedSender<Queued<'w>>,
    ) -> Result<std::convert::Infallible, Hangup> {
        let mut session = Session::default();
        let mut idle_timeout = FIRST_REQUEST_TIMEOUT;
        let budget = Some(&self.listener.frame_budget);
        loop {
            let frame = tokio::select! {
                biased;
                () = self.listener.stop.cancelled() => return Err(Hangup::Quiet),
                () = queue.closed() => return Err(Hangup::Quiet),
                frame = frame::read(reader, idle_timeout, budget) => frame?,
            };
            idle_timeout = IDLE_TIMEOUT;
            let request = Request::parse(&frame.bytes)?;
            let weight = match &request.body {
                Body::Produce(produce) => produce.partitions.len().max(1),
                // These answers can be large, so few may wait.
                _ => MAX_PARTITIONS / 2,
            };
            let place = window.acquire_many(weight as u32).await;
            let place = place.map_err(|_| Hangup::Quiet)?;
            let answer = self.handle(request, &mut session).await?;
            let is_last = matches!(&answer, Answer::AfterSync(_, submitted) if submitted.is_last);
            if queue.send((answer, place)).is_err() || is_last {
                return Err(Hangup::Quiet);
            }
        }
    }

    async fn handle(&self, request: Request<'_>, session: &mut Session) -> Result<Answer, Hangup> {
        let envelope = Envelope::of(&request);
        let bytes = match request.body {
            Body::Produce(request) => {
                let submitted = produce::submit(self, request, session).await;
                return Ok(Answer::AfterSync(envelope, submitted));
            }
            Body::ApiVersions => envelope.seal(&cluster::api_versions()),
            Body::NewerApiVersions => envelope.seal(&cluster::older_api_versions()),
            Body::Metadata(request) => {
                envelope.seal(&cluster::metadata(self, request, envelope.version))
            }
            Body::InitProducerId(request) => envelope.seal(&cluster::producer_id(self, &request)),
            Body::FindCoordinator(request) => envelope.seal(&cluster::coordinator(self, &request)),
            Body::SaslHandshake(_) => envelope.seal(&sasl::unexpected_handshake(self)),
            Body::SaslAuthenticate(_) => Err(Hangup::because(
                Complaint::Unauthorized,
                "it sent a password that was not asked for",
            )),
        };
        bytes.map(Answer::Ready)
    }

    async fn write_answers(
        &self,
        writer: &mut (impl AsyncWrite + Unpin),
        mut answers: mpsc::UnboundedReceiver<Queued<'_>>,
    ) {
        let mut connected = true;
        while let Some((answer, _place)) = answers.recv().await {
            let bytes = match answer {
                Answer::Ready(bytes) => Ok(bytes),
                Answer::AfterSync(envelope, submitted) => match submitted.outcome(self).await {
                    Some(response) => envelope.seal_produce(&response),
                    None => continue,
                },
            };
            // After a failed write the loop goes on, so that what was stored is still counted.
            if connected && let Err(hangup) = async { send(writer, &bytes?).await }.await {
                self.report(hangup);
                connected = false;
                answers.close();
            }
        }
    }
}
