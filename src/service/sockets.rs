//! The listening sockets. systemd holds them too, so they stay open while no forwarder runs, and
//! connections wait instead of being refused.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Context;
use sdp_engine::WrongUsage;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::systemd;
use crate::config::Config;

const BACKLOG: i32 = 4096;
/// systemd closes its copy of a socket only some time after it is told to.
const RELEASE_WAIT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(20);
const RETRY_WHILE_RUNNING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Sockets {
    pub kafka: Option<TcpListener>,
    /// SDP's points are accepted even if these two cannot be had.
    pub http: Option<Result<TcpListener, Unopened>>,
    pub metrics: Option<Result<TcpListener, Unopened>>,
}

/// A port that the service runs without.
pub(super) struct Unopened {
    pub cause: anyhow::Error,
    /// `None` if only another configuration would help.
    pub to_retry: Option<Port>,
}

#[derive(Clone, Copy)]
pub(super) struct Port {
    input: &'static str,
    address: SocketAddr,
    tls: bool,
}

/// What this process was started with.
pub struct Inherited(Vec<(Socket, String)>);

impl Inherited {
    /// Call it once, before any file is opened.
    pub fn take() -> Self {
        let descriptors = systemd::inherited().into_iter();
        Self(descriptors.map(|(fd, name)| (fd.into(), name)).collect())
    }

    fn remove(&mut self, address: SocketAddr) -> Option<Socket> {
        let at = (self.0.iter()).position(|(socket, _)| listens_on(socket) == Some(address))?;
        Some(self.0.remove(at).0)
    }
}

impl Sockets {
    /// With `fault_of_metrics`, that port stays closed.
    pub async fn open(
        config: &Config,
        mut inherited: Inherited,
        fault_of_metrics: Option<WrongUsage>,
    ) -> anyhow::Result<Self> {
        let http = config.http.as_ref().map(|http| http.listen);
        let kafka = config.kafka.as_ref().map(|kafka| kafka.listen);
        let metrics = config.metrics.as_ref().map(|metrics| metrics.listen);
        let metrics = metrics.filter(|_| fault_of_metrics.is_none());
        let [http, kafka, metrics] =
            [http, kafka, metrics].map(|at| at.map(|at| (at, inherited.remove(at))));

        // These go first, as one of them may have a listener's port on another address.
        let patience = RELEASE_WAIT * u32::from(!inherited.0.is_empty());
        for (socket, name) in inherited.0 {
            let address = listens_on(&socket).map(tracing::field::display);
            info!(
                address,
                "closed an inherited socket that matches no listener"
            );
            systemd::unstore(&name);
        }
        let mut sockets = Self::default();
        let try_to_open = async |input, (address, socket), tls| {
            let port = Port {
                input,
                address,
                tls,
            };
            let unopened = |cause| Unopened {
                cause,
                to_retry: Some(port),
            };
            open(port, socket, patience).await.map_err(unopened)
        };
        if let Some(wanted) = http {
            let tls = config.http.as_ref().is_some_and(|it| it.tls.is_some());
            sockets.http = match try_to_open("http", wanted, tls).await {
                Err(unopened) if kafka.is_none() => return Err(unopened.cause),
                outcome => Some(outcome),
            };
        }
        if let Some(wanted) = kafka {
            let tls = config.kafka.as_ref().is_some_and(|it| it.tls.is_some());
            sockets.kafka = Some(
                try_to_open("kafka", wanted, tls)
                    .await
                    .map_err(|it| it.cause)?,
            );
        }
        if let Some(wanted) = metrics {
            let tls = config.metrics.as_ref().is_some_and(|it| it.tls.is_some());
            sockets.metrics = Some(try_to_open("metrics", wanted, tls).await);
        }
        if let Some(fault) = fault_of_metrics {
            let cause =
                anyhow::Error::from(fault).context("cannot open forwarder.http.metrics-listen");
            sockets.metrics = Some(Err(Unopened {
                cause,
                to_retry: None,
            }));
        }
        Ok(sockets)
    }
}

impl Port {
    pub async fn open_once_free(self) -> TcpListener {
        loop {
            sleep(RETRY_WHILE_RUNNING).await;
            if let Ok(listener) = open(self, None, Duration::ZERO).await {
                return listener;
            }
        }
    }
}

async fn open(
    port: Port,
    socket: Option<Socket>,
    patience: Duration,
) -> anyhow::Result<TcpListener> {
    let Port {
        input,
        address,
        tls,
    } = port;
    let inherited = socket.is_some();
    let listening = async {
        let socket = match socket {
            Some(socket) => socket,
            None => bind(address, Instant::now() + patience).await?,
        };
        socket.listen(BACKLOG)?;
        socket.set_nonblocking(true)?;
        TcpListener::from_std(socket.into())
    };
    let setting = match input {
        "metrics" => "forwarder.http.metrics-listen".into(),
        _ => format!("forwarder.{input}.listen"),
    };
    let listener =
        (listening.await).with_context(|| format!("cannot listen on {address} ({setting})"))?;
    let address = listener.local_addr()?;
    // A name may hold no colon. systemd ignores a socket that it has already.
    let name = address.to_string().replace(':', "_");
    if let Err(error) = systemd::store(listener.as_fd(), &name) {
        warn!("cannot hand {address} to systemd, so a restart will close it: {error}");
    }
    info!(input, %address, tls, inherited, "listening");
    Ok(listener)
}

async fn bind(address: SocketAddr, deadline: Instant) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    loop {
        match socket.bind(&address.into()) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                sleep(RETRY).await;
            }
            outcome => return outcome.map(|()| socket),
        }
    }
}

fn listens_on(socket: &Socket) -> Option<SocketAddr> {
    let is_server = socket.r#type().ok()? == Type::STREAM && socket.is_listener().ok()?;
    socket.local_addr().ok()?.as_socket().filter(|_| is_server)
}
