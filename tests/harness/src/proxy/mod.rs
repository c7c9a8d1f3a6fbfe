//! A TCP proxy on loopback that misbehaves on demand.

mod link;

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;

pub use self::link::Link;
use self::link::{Wire, reach};
use crate::{free_port, wait_for};

const MAX_READS_UNDER_WAY: usize = 4096;

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap()
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Forward,
    /// The port is closed, and open connections are cut.
    Refuse,
    /// Every read waits this long before the next one. For a long link, see [`Proxy::set_link`].
    Delay(Duration),
    /// Connections stay open and carry nothing. They never recover; only later ones work.
    BlackHole,
    /// The server gets everything and its answers are lost. A connection that lost one stays deaf.
    SwallowAnswers,
}

#[derive(Clone, Copy)]
struct State {
    mode: Mode,
    link: Link,
    cuts: u64,
    black_holes: u64,
}

/// How a protocol writes a broker's address. Every port must give the same length.
type Spelling = fn(SocketAddr) -> Vec<u8>;

struct Shared {
    address: SocketAddr,
    server: SocketAddr,
    spelling: Option<Spelling>,
    state: watch::Sender<State>,
    to_server: Wire,
    to_clients: Wire,
    connections: AtomicU64,
    bytes_from_clients: AtomicU64,
    bytes_from_server: AtomicU64,
}

pub struct Proxy {
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

impl Proxy {
    pub fn to(server: SocketAddr) -> Self {
        Self::new(server, None)
    }

    /// Also puts its own port where the broker names itself, or clients would go round it.
    /// So each test can have its own proxy to one broker. It cannot do that inside TLS.
    pub fn to_kafka(server: SocketAddr) -> Self {
        let spelling: Spelling =
            |address| [&b"127.0.0.1\0\0"[..], &address.port().to_be_bytes()].concat();
        Self::new(server, Some(spelling))
    }

    /// As [`Proxy::to_kafka`].
    pub fn to_pulsar(server: SocketAddr) -> Self {
        Self::new(server, Some(|address| address.to_string().into_bytes()))
    }

    /// As [`Proxy::to`], on a loopback address that the test chooses.
    pub fn at(address: SocketAddr, server: SocketAddr) -> Self {
        Self::listening(address, server, None)
    }

    fn new(server: SocketAddr, spelling: Option<Spelling>) -> Self {
        Self::listening(([127, 0, 0, 1], free_port()).into(), server, spelling)
    }

    fn listening(address: SocketAddr, server: SocketAddr, spelling: Option<Spelling>) -> Self {
        let shared = Arc::new(Shared {
            address,
            server,
            spelling,
            state: watch::Sender::new(State {
                mode: Mode::Refuse,
                link: Link::default(),
                cuts: 0,
                black_holes: 0,
            }),
            to_server: Wire::new(),
            to_clients: Wire::new(),
            connections: AtomicU64::new(0),
            bytes_from_clients: AtomicU64::new(0),
            bytes_from_server: AtomicU64::new(0),
        });
        let mut proxy = Self {
            shared,
            acceptor: None,
        };
        proxy.set(Mode::Forward);
        proxy
    }

    pub fn address(&self) -> SocketAddr {
        self.shared.address
    }

    pub fn set(&mut self, mode: Mode) {
        self.shared.state.send_modify(|state| {
            state.mode = mode;
            state.black_holes += u64::from(mode == Mode::BlackHole);
        });
        if mode == Mode::Refuse {
            if let Some(acceptor) = self.acceptor.take() {
                acceptor.abort();
                let _ = RUNTIME.block_on(acceptor);
            }
            self.cut();
        } else if self.acceptor.is_none() {
            let bind = || RUNTIME.block_on(TcpListener::bind(self.address())).ok();
            let listener = wait_for("the proxy's port", bind);
            self.acceptor = Some(RUNTIME.spawn(accept(listener, self.shared.clone())));
        }
    }

    /// Applies to open connections too, and stays through changes of [`Mode`].
    pub fn set_link(&self, link: Link) {
        self.shared.state.send_modify(|state| state.link = link);
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        self.shared.state.send_modify(|state| state.cuts += 1);
    }

    /// How many connections it has accepted so far.
    pub fn connections(&self) -> u64 {
        self.shared.connections.load(Ordering::Relaxed)
    }

    /// Whether passed on or not.
    pub fn bytes_from_clients(&self) -> u64 {
        self.shared.bytes_from_clients.load(Ordering::Relaxed)
    }

    /// Whether passed on or not.
    pub fn bytes_from_server(&self) -> u64 {
        self.shared.bytes_from_server.load(Ordering::Relaxed)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set(Mode::Refuse);
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    while let Ok((client, _)) = listener.accept().await {
        shared.connections.fetch_add(1, Ordering::Relaxed);
        let opened = *shared.state.borrow();
        tokio::spawn(
            Connection {
                shared: shared.clone(),
                opened,
            }
            .run(client),
        );
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Requests,
    Answers,
}

struct Connection {
    shared: Arc<Shared>,
    opened: State,
}

impl Connection {
    async fn run(self, client: TcpStream) -> io::Result<()> {
        // TCP's handshake.
        reach(Instant::now() + self.link().round_trip).await;
        let server = TcpStream::connect(self.shared.server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, mut to_client) = client.into_split();
        let (from_server, mut to_server) = server.into_split();
        let answers = async {
            let outcome = self
                .pass(Direction::Answers, from_server, &mut to_client)
                .await;
            if self.in_black_hole() {
                // Not even the server's closing gets through.
                std::future::pending::<()>().await;
            }
            outcome
        };
        let mut state = self.shared.state.subscribe();
        tokio::select! {
            biased;
            _ = state.wait_for(|now| now.cuts != self.opened.cuts) => Ok(()),
            outcome = self.pass(Direction::Requests, from_client, &mut to_server) => outcome,
            outcome = answers => outcome,
        }
    }

    /// Reads on while earlier bytes are under way, and ends once the last of them has arrived.
    async fn pass(
        &self,
        direction: Direction,
        from: OwnedReadHalf,
        to: &mut OwnedWriteHalf,
    ) -> io::Result<()> {
        let (under_way, mut arriving) = mpsc::channel(MAX_READS_UNDER_WAY);
        let writing = Mutex::new(());
        let read = async {
            let _closed = self.read_all(direction, from, under_way, &writing).await;
            std::future::pending().await
        };
        let write = async {
            while let Some((arrives_at, bytes)) = arriving.recv().await {
                reach(arrives_at).await;
                let _writing = writing.lock().await;
                if !self.in_black_hole() {
                    to.write_all(&bytes).await?;
                }
            }
            io::Result::Ok(())
        };
        tokio::select! {
            biased;
            outcome = read => outcome,
            outcome = write => outcome,
        }
    }

    async fn read_all(
        &self,
        direction: Direction,
        mut from: OwnedReadHalf,
        under_way: mpsc::Sender<(Instant, Vec<u8>)>,
        writing: &Mutex<()>,
    ) -> io::Result<()> {
        let (wire, spelling) = match direction {
            Direction::Requests => (&self.shared.to_server, None),
            Direction::Answers => (&self.shared.to_clients, self.shared.spelling),
        };
        let mut deaf = false;
        loop {
            let bytes = match spelling {
                Some(spelling) => self.read_rewritten(&mut from, spelling).await?,
                None => read_some(&mut from, self.link().read_bytes()).await?,
            };
            if direction == Direction::Requests {
                self.shared
                    .bytes_from_clients
                    .fetch_add(bytes.len() as u64, Ordering::Relaxed);
            } else {
                (self.shared.bytes_from_server).fetch_add(bytes.len() as u64, Ordering::Relaxed);
                deaf |= self.mode() == Mode::SwallowAnswers;
            }
            if let Mode::Delay(delay) = self.mode() {
                tokio::time::sleep(delay).await;
            }
            for piece in bytes.chunks(self.link().read_bytes()) {
                let arrives_at = wire.carry(self.link(), piece.len()).await;
                // A receiver that does not read holds the sender up.
                drop(writing.lock().await);
                if !deaf && under_way.send((arrives_at, piece.to_vec())).await.is_err() {
                    return Ok(());
                }
            }
        }
    }

    /// One length-prefixed answer, with the proxy's address for the broker's.
    async fn read_rewritten(
        &self,
        from: &mut OwnedReadHalf,
        spelling: Spelling,
    ) -> io::Result<Vec<u8>> {
        let length = from.read_u32().await?;
        let mut frame = length.to_be_bytes().to_vec();
        frame.resize(4 + length as usize, 0);
        from.read_exact(&mut frame[4..]).await?;
        let [real, ours] = [self.shared.server, self.shared.address].map(spelling);
        while let Some(start) = frame.windows(real.len()).position(|window| window == real) {
            frame[start..start + ours.len()].copy_from_slice(&ours);
        }
        Ok(frame)
    }

    fn mode(&self) -> Mode {
        self.shared.state.borrow().mode
    }

    fn link(&self) -> Link {
        self.shared.state.borrow().link
    }

    fn in_black_hole(&self) -> bool {
        self.opened.mode == Mode::BlackHole
            || self.shared.state.borrow().black_holes != self.opened.black_holes
    }
}

async fn read_some(from: &mut OwnedReadHalf, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(max_bytes);
    match from.read_buf(&mut bytes).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(bytes),
    }
}
