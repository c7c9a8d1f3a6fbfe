//! One client: a loop that reads and submits requests, beside a loop that answers them in order.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sdp_engine::producers::Session;
use sdp_engine::{Input, Pace};
use sdp_formats::point::MAX_REQUEST_BYTES;
use sdp_settings::Login;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncBufRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use super::answers::{Answer, FREE_ANSWER_BYTES, Queued};
use super::client::{Client, LAST_WAIT};
use super::complaints::{Complaint, Hangup};
use super::deferral::Deferral;
use super::frame::Frame;
use super::listener::Listener;
use super::response::Envelope;
use super::unpack::Unpacker;
use super::wire::{Body, MAX_PARTITIONS, Request};
use super::{answers, cluster, frame, produce, sasl};
use crate::input::capacity::PLAIN_CONNECTION_BYTES;
use crate::input::port::Seat;
use crate::input::{access, tls};

/// Kafka's own `connections.max.idle.ms`. It does not apply to a client that has sent points.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const LINGER: Duration = Duration::from_millis(500);
/// A peer that has gone without a word gives up its place after three minutes.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(15))
    .with_retries(8);
const READ_BUFFER_BYTES: usize = 4 * 1024;
/// Its task, its answers that wait, and its producer's history.
const OTHER_BYTES: usize = 16 * 1024;
const _: () =
    assert!(READ_BUFFER_BYTES + frame::FREE_BYTES + OTHER_BYTES <= PLAIN_CONNECTION_BYTES);

pub async fn serve(listener: Arc<Listener>, socket: TcpStream, seat: Seat) {
    let Ok(local) = socket.set_nodelay(true).and_then(|()| socket.local_addr()) else {
        return;
    };
    _ = SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE);
    let client = Client {
        listener: &listener,
        seat: &seat,
        peer: seat.client.peer,
        local,
        deferral: Deferral::of(&socket),
    };
    let _connected = listener
        .engine
        .inputs()
        .connected(Input::Kafka, client.peer);
    seat.client.expect_points();
    let dismissed = &seat.client.dismissed;
    let acceptor = listener.access.borrow().kafka_tls.clone();
    let handshake = tls::accept(acceptor.as_ref(), socket);
    let stream = match dismissed.run_until_cancelled(handshake).await {
        Some(Ok(Some(stream))) => stream,
        Some(Err(error)) => {
            return client.complain(
                Complaint::Tls,
                format_args!(
                    "{error}; this port accepts only TLS, so turn TLS on in the client and have it \
                     trust the forwarder's certificate"
                ),
            );
        }
        None => return client.report_dismissal(),
        Some(Ok(None)) => return,
    };
    let (reader, mut writer) = tokio::io::split(stream);
    let mut reader = BufReader::with_capacity(READ_BUFFER_BYTES, reader);
    let login = listener.access.borrow().login.clone();
    match sasl::log_in(&client, login.as_ref(), &mut reader, &mut writer).await {
        Ok(()) => client.converse(login, &mut reader, &mut writer).await,
        Err(hangup) => client.report(hangup),
    }
    if dismissed.is_cancelled() && !seat.is_stopping() {
        return client.report_dismissal();
    }
    // Closing with requests unread would reset the connection, and discard answers on their way.
    let lingering = timeout(LINGER, async {
        writer.shutdown().await?;
        tokio::io::copy_buf(&mut reader, &mut tokio::io::sink()).await
    });
    tokio::select! {
        _ = client.unless_dismissed(lingering) => {}
        () = async { seat.port_closed().await; sleep(LAST_WAIT).await } => {}
    }
}

impl Client<'_> {
    fn report_dismissal(&self) {
        if self.seat.client.gave_up_its_place() {
            let (_, limit) = self.listener.limit();
            let cause = format_args!(
                "it was idle or slow, and was disconnected to make room for another client: \
                 {limit}"
            );
            self.complain(Complaint::TooManyConnections, cause);
        } else if !self.seat.is_stopping() {
            let cause = "it was sending a request too slowly while another client waited for \
                memory; check its network";
            self.complain(Complaint::Slow, cause);
        }
    }

    async fn converse(
        &self,
        login: Option<Login>,
        reader: &mut (impl AsyncBufRead + Unpin),
        writer: &mut (impl AsyncWrite + Unpin),
    ) {
        // Bounds the unsent answers, and so the channel.
        let window = Semaphore::new(MAX_PARTITIONS);
        let (queue, queued) = mpsc::unbounded_channel();
        let reading = async {
            let Err(hangup) = self.read_requests(login, reader, &window, queue).await;
            self.report(hangup);
        };
        tokio::join!(reading, answers::write(self, writer, queued));
    }

    async fn read_requests<'w>(
        &self,
        login: Option<Login>,
        reader: &mut (impl AsyncBufRead + Unpin),
        window: &'w Semaphore,
        queue: mpsc::UnboundedSender<Queued<'w>>,
    ) -> Result<std::convert::Infallible, Hangup> {
        let (mut session, mut pace) = (Session::default(), Pace::new(Instant::now()));
        let mut is_first = true;
        let dismissed = &self.seat.client.dismissed;
        let mut withdrawn = pin!(access::login_withdrawn(self.listener.access.clone(), login));
        loop {
            let Frame { bytes, mut claim } = tokio::select! {
                biased;
                () = dismissed.cancelled() => return Err(Hangup::Quiet),
                () = &mut withdrawn => {
                    let cause = "forwarder.kafka.sasl has changed, so it must log in again";
                    return Err(Hangup::because(Complaint::Unauthorized, cause));
                }
                () = queue.closed() => return Err(Hangup::Quiet),
                frame = self.read_frame(reader, is_first) => frame?,
            };
            is_first = false;
            let request = Request::parse(&bytes)?;
            let weight = match &request.body {
                Body::Produce(produce) => produce.partitions.len().max(1),
                // These answers can be large, so few may wait.
                _ => MAX_PARTITIONS / 2,
            };
            let place = window.acquire_many(weight as u32).await;
            let place = place.map_err(|_| Hangup::Quiet)?;
            let unpacker = Unpacker::new(self.seat.budget(), &mut claim, bytes.len());
            let answer = self
                .handle(request, unpacker, &mut session, &mut pace)
                .await?;
            drop(bytes);
            let kept_bytes = match &answer {
                Answer::Ready(bytes) if bytes.len() <= FREE_ANSWER_BYTES => 0,
                Answer::Ready(bytes) => bytes.len(),
                Answer::AfterSync(_, submitted) => submitted.memory_bytes,
            };
            claim.shrink_to(kept_bytes);
            (dismissed.run_until_cancelled(claim.grow_toward(kept_bytes))).await;
            let is_last = matches!(&answer, Answer::AfterSync(_, submitted) if submitted.is_last);
            if queue.send((answer, claim, place)).is_err() || is_last {
                return Err(Hangup::Quiet);
            }
        }
    }

    /// Kafka's protocol cannot announce a close. So once the port is closed, every request that has
    /// begun to arrive is served, and the connection ends at the first pause between two. A new
    /// connection is about to send, so its first request is waited for.
    async fn read_frame(
        &self,
        reader: &mut (impl AsyncBufRead + Unpin),
        is_first: bool,
    ) -> Result<Frame, Hangup> {
        if is_first {
            return frame::read(reader, self.seat, FIRST_REQUEST_TIMEOUT, MAX_REQUEST_BYTES).await;
        }
        // This is polled only if there is nothing to read, or reading is deferred.
        let closed = async {
            self.deferral.caught_up();
            self.seat.port_closed().await;
        };
        tokio::select! {
            biased;
            arrival = frame::await_start(reader, self.seat, IDLE_TIMEOUT) => arrival?,
            () = closed => match self.deferral.has_unread() {
                true => frame::await_start(reader, self.seat, IDLE_TIMEOUT).await?,
                false => return Err(Hangup::Quiet),
            },
        }
        frame::read_begun(reader, self.seat, MAX_REQUEST_BYTES).await
    }

    async fn handle(
        &self,
        request: Request<'_>,
        unpacker: Unpacker<'_>,
        session: &mut Session,
        pace: &mut Pace,
    ) -> Result<Answer, Hangup> {
        let envelope = Envelope::of(&request);
        let bytes = match request.body {
            Body::Produce(request) => {
                let submitted = produce::submit(self, request, unpacker, session, pace).await;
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
                "it sent a SASL password that the listener did not ask for; check that the \
                 client's SASL settings match forwarder.kafka.sasl",
            )),
        };
        bytes.map(Answer::Ready)
    }
}
