//! A real network's way to a destination: a name with several addresses, and TLS.
//!
//! The gateway's nodes end TLS and pass the rest on to one server, so any destination can meet
//! any of their faults.

mod node;

use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use tempfile::TempDir;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinHandle;

pub use self::node::Dialect;
use self::node::{Shared, State, acceptor, serve};
use crate::proxy::RUNTIME;
use crate::small_disk::in_own_mount_namespace;
use crate::{Certificates, Config, free_port};

/// One of the addresses that the name can have.
#[derive(Clone, Copy)]
pub enum GatewayNode {
    First,
    Second,
    /// It answers no attempt to connect, like a host behind a firewall that drops packets.
    Silent,
    /// It takes connections and says nothing, like a balancer before a dead node.
    Mute,
}

impl GatewayNode {
    /// The resolver has no reason to prefer one of these, so it keeps them in their order.
    pub fn ip(self) -> Ipv4Addr {
        Ipv4Addr::new(127, 0, 1, 4 + self as u8)
    }
}

pub struct Gateway {
    shared: Arc<Shared>,
    nodes: Vec<JoinHandle<()>>,
    _silent_node: (TcpListener, TcpStream),
    _mute_node: std::net::TcpListener,
    folder: TempDir,
}

impl Gateway {
    /// The name leads to [`GatewayNode::First`].
    pub fn to(server: SocketAddr, dialect: impl Dialect) -> Self {
        let (folder, port) = (TempDir::with_prefix("sdp-gateway-").unwrap(), free_port());
        let shared = Arc::new(Shared {
            server,
            port,
            dialect: Box::new(dialect),
            state: Mutex::new(State::new(acceptor(&Certificates::create(folder.path())))),
            cut: Default::default(),
        });
        let start = |node: GatewayNode| {
            let listener = RUNTIME.block_on(TcpListener::bind((node.ip(), port)));
            RUNTIME.spawn(serve(listener.unwrap(), node as usize, shared.clone()))
        };
        let gateway = Self {
            nodes: [GatewayNode::First, GatewayNode::Second].map(start).into(),
            _silent_node: never_accepting((GatewayNode::Silent.ip(), port).into()),
            _mute_node: std::net::TcpListener::bind((GatewayNode::Mute.ip(), port)).unwrap(),
            shared,
            folder,
        };
        fs::write(gateway.file("nsswitch.conf"), "hosts: files\n").unwrap();
        File::create(gateway.file("hosts")).unwrap();
        gateway.point_name_at(&[GatewayNode::First]);
        gateway.trust_its_certificate();
        gateway
    }

    /// Its name and port.
    pub fn address(&self) -> String {
        format!("{}:{}", Certificates::GATEWAY_NAME, self.shared.port)
    }

    /// The authority for its clients to trust.
    pub fn ca_file(&self) -> PathBuf {
        self.file("trusted.pem")
    }

    /// Lets the binary look the gateway's name up, and no other but `localhost`.
    pub fn make_known(&self, config: Config) -> Config {
        let script = r#"mount --bind "$0/hosts" /etc/hosts &&
            mount --bind "$0/nsswitch.conf" /etc/nsswitch.conf && exec "$@""#;
        let mut sandbox = in_own_mount_namespace();
        sandbox.extend(["sh", "-c", script, self.folder.path().to_str().unwrap()]);
        let config = config.wrapped_in(&sandbox).env("RESOLV_MULTI", "on");
        config.env("NO_PROXY", Certificates::GATEWAY_NAME)
    }

    pub fn point_name_at(&self, nodes: &[GatewayNode]) {
        let line = |it: &GatewayNode| format!("{} {}\n", it.ip(), Certificates::GATEWAY_NAME);
        let lines: String = nodes.iter().map(line).collect();
        // The file is mounted, so it cannot be replaced, and a lookup must never find it empty.
        let mut hosts = (File::options().write(true).open(self.file("hosts"))).unwrap();
        let text = format!("127.0.0.1 localhost\n{lines:99}\n");
        hosts.write_all(text.as_bytes()).unwrap();
    }

    /// The connections that are open now get errors for good, as the [`Dialect`] makes them.
    pub fn spoil_open_connections(&self) {
        self.state().spoilings += 1;
    }

    /// The connections that are open now get no answer for good.
    pub fn deafen_open_connections(&self) {
        self.state().deafenings += 1;
    }

    /// How many handshakes and answers there have been, over all connections.
    pub fn steps(&self) -> u64 {
        self.state().steps
    }

    /// That step, counted from 0, gets no answer, nor does a later one on its connection.
    pub fn leave_unanswered(&self, step: u64) {
        self.state().step_to_leave = Some(step);
    }

    /// When that step came, if it has.
    pub fn left_unanswered_at(&self) -> Option<Instant> {
        self.state().left_at
    }

    /// Restarts with a certificate of another authority, which its clients do not trust yet.
    pub fn replace_its_certificate(&self) {
        self.state().acceptor = acceptor(&Certificates::create(self.folder.path()));
        self.shared.cut.notify_waiters();
    }

    /// Replaces the contents of [`Self::ca_file`].
    pub fn trust_its_certificate(&self) {
        fs::copy(self.file("ca.pem"), self.file("next.pem")).unwrap();
        fs::rename(self.file("next.pem"), self.ca_file()).unwrap();
    }

    pub fn open_connections(&self, node: GatewayNode) -> usize {
        self.state().open_connections[node as usize]
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state.lock().unwrap()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.nodes.iter().for_each(JoinHandle::abort);
        self.shared.cut.notify_waiters();
    }
}

/// Linux drops the first packet of a connection while a listener's queue is full.
fn never_accepting(address: SocketAddr) -> (TcpListener, TcpStream) {
    let _runtime = RUNTIME.enter();
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(address).unwrap();
    let listener = socket.listen(0).unwrap();
    (listener, TcpStream::connect(address).unwrap())
}
