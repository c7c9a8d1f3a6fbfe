//! A Pulsar cluster. Its first process has ZooKeeper, the bookie and a broker, and others join it.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, Mutex};

use super::node::{LATEST, Node};
use crate::{Proxy, free_port};

pub const OUTER_LISTENER: &str = "outside";
/// How long a killed broker keeps its topics.
const SESSION_MS: u32 = 6000;

struct Cluster {
    first: Arc<Mutex<Node>>,
    zookeeper_port: u16,
    /// Stands for the address translation in front of the first broker.
    outer_listener: Proxy,
}

static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let (zookeeper_port, mut outer_listener) = (free_port(), None);
    let first = Node::with(LATEST, |node| {
        let outer = outer_listener.insert(Proxy::to(node.plaintext)).address();
        let inner = format!(
            "inside:pulsar://{},inside:pulsar+ssl://{}",
            node.plaintext, node.tls
        );
        vec![
            format!("hostZooKeeper={zookeeper_port}"),
            format!("advertisedListeners={inner},{OUTER_LISTENER}:pulsar://{outer}"),
            "tlsRequireTrustedClientCertOnConnect=true".into(),
            "keepAliveIntervalSeconds=3".into(),
            // Brokers own topics by the bundle, so one topic's partitions need several.
            "defaultNumberOfNamespaceBundles=16".into(),
        ]
    });
    Cluster {
        first: Mutex::new(first).into(),
        zookeeper_port,
        outer_listener: outer_listener.unwrap(),
    }
});

pub fn first_node() -> Arc<Mutex<Node>> {
    CLUSTER.first.clone()
}

pub fn bytes_to_outer_listener() -> u64 {
    CLUSTER.outer_listener.bytes_from_clients()
}

/// A further broker, in a process of its own. Dropping it kills it with SIGKILL.
pub struct PulsarBroker(Node);

impl PulsarBroker {
    pub(super) fn join() -> Self {
        Self(Node::with(LATEST, |_| {
            vec![
                format!("joinZooKeeper={}", CLUSTER.zookeeper_port),
                format!("metadataStoreSessionTimeoutMillis={SESSION_MS}"),
            ]
        }))
    }

    pub fn address(&self) -> SocketAddr {
        self.0.plaintext
    }
}
