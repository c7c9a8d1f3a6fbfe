//! What a gateway's node does with a connection.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use openssl::ssl::{Ssl, SslAcceptor, SslContext, SslFiletype, SslMethod};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio_openssl::SslStream;

use crate::Certificates;

/// What a gateway must know of the protocol that it carries.
pub trait Dialect: Send + Sync + 'static {
    /// Whether the server behind the gateway speaks TLS too.
    fn has_tls(&self) -> bool {
        false
    }

    /// Whether each answer begins with its length, in four bytes. It is then handed over whole.
    fn has_frames(&self) -> bool {
        false
    }

    /// Puts the gateway's name and port where the server names itself.
    fn advertise(&self, _answer: &mut [u8], _server: SocketAddr, _port: u16) {}

    /// Turns an ack into an error that blames no message.
    fn spoil(&self, answer: &mut Vec<u8>);
}

pub(super) struct Shared {
    pub server: SocketAddr,
    pub port: u16,
    pub dialect: Box<dyn Dialect>,
    pub state: Mutex<State>,
    /// Closes the connections that are open.
    pub cut: Notify,
}

pub(super) struct State {
    pub acceptor: SslAcceptor,
    pub spoilings: u64,
    pub deafenings: u64,
    pub steps: u64,
    pub step_to_leave: Option<u64>,
    pub left_at: Option<Instant>,
    /// For each node.
    pub open_connections: [usize; 2],
}

impl State {
    pub fn new(acceptor: SslAcceptor) -> Self {
        Self {
            acceptor,
            spoilings: 0,
            deafenings: 0,
            steps: 0,
            step_to_leave: None,
            left_at: None,
            open_connections: [0; 2],
        }
    }

    /// Counts a step, and returns whether it is the one to leave unanswered.
    fn leaves_step(&mut self) -> bool {
        let is_left = self.step_to_leave == Some(self.steps);
        self.steps += 1;
        if is_left {
            self.left_at = Some(Instant::now());
        }
        is_left
    }
}

pub(super) fn acceptor(certificates: &Certificates) -> SslAcceptor {
    let mut builder = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).unwrap();
    (builder.set_certificate_chain_file(&certificates.server_cert)).unwrap();
    (builder.set_private_key_file(&certificates.server_key, SslFiletype::PEM)).unwrap();
    builder.build()
}

pub(super) async fn serve(listener: TcpListener, node: usize, shared: Arc<Shared>) {
    while let Ok((client, _)) = listener.accept().await {
        let shared = shared.clone();
        tokio::spawn(async move {
            shared.state.lock().unwrap().open_connections[node] += 1;
            tokio::select! {
                _ = carry(client, &shared) => {}
                () = shared.cut.notified() => {}
            }
            shared.state.lock().unwrap().open_connections[node] -= 1;
        });
    }
}

async fn carry(mut client: TcpStream, shared: &Shared) -> io::Result<()> {
    let (ssl, is_left) = {
        let mut state = shared.state.lock().unwrap();
        (Ssl::new(state.acceptor.context())?, state.leaves_step())
    };
    if is_left {
        return (tokio::io::copy(&mut client, &mut tokio::io::sink()).await).map(drop);
    }
    client.set_nodelay(true)?;
    let mut client = SslStream::new(ssl, client)?;
    (Pin::new(&mut client).accept().await).map_err(io::Error::other)?;
    let server = TcpStream::connect(shared.server).await?;
    server.set_nodelay(true)?;
    if !shared.dialect.has_tls() {
        return relay(client, server, shared).await;
    }
    let trusting_all = SslContext::builder(SslMethod::tls_client())?.build();
    let mut server = SslStream::new(Ssl::new(&trusting_all)?, server)?;
    (Pin::new(&mut server).connect().await).map_err(io::Error::other)?;
    relay(client, server, shared).await
}

async fn relay(
    client: impl AsyncRead + AsyncWrite,
    server: impl AsyncRead + AsyncWrite,
    shared: &Shared,
) -> io::Result<()> {
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (split(client), split(server));
    let faults = |state: &State| (state.spoilings, state.deafenings);
    let (spoilings, deafenings) = faults(&shared.state.lock().unwrap());
    let (was_asked, dialect) = (AtomicBool::new(false), &shared.dialect);
    let requests = async {
        loop {
            let request = read_some(&mut from_client).await?;
            was_asked.store(true, Ordering::Relaxed);
            to_server.write_all(&request).await?;
        }
    };
    let answers = async {
        loop {
            let mut answer = match dialect.has_frames() {
                true => read_frame(&mut from_server).await?,
                false => read_some(&mut from_server).await?,
            };
            let is_step = was_asked.swap(false, Ordering::Relaxed) || dialect.has_frames();
            let (is_deaf, is_spoiled) = {
                let mut state = shared.state.lock().unwrap();
                let is_deaf = state.deafenings != deafenings || is_step && state.leaves_step();
                (is_deaf, state.spoilings != spoilings)
            };
            if is_deaf {
                return std::future::pending().await;
            }
            dialect.advertise(&mut answer, shared.server, shared.port);
            if is_spoiled {
                dialect.spoil(&mut answer);
            }
            to_client.write_all(&answer).await?;
        }
    };
    tokio::select! {
        ended = requests => ended,
        ended = answers => ended,
    }
}

async fn read_some(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(1 << 16);
    match from.read_buf(&mut bytes).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(bytes),
    }
}

async fn read_frame(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = from.read_u32().await?;
    let mut frame = length.to_be_bytes().to_vec();
    frame.resize(4 + length as usize, 0);
    from.read_exact(&mut frame[4..]).await?;
    Ok(frame)
}
