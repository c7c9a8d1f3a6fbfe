//! Three Kafka nodes, each a broker and a controller. They are numbered from 1.

use super::node::{Node, Plan, free_address};
use super::{consumer, unique};
use crate::{Broker, Kafka, Message, Mode, Proxy, Signal, wait_until};

const NODES: usize = 3;
const USER: &str = "forwarder";

pub struct KafkaCluster {
    nodes: Vec<Node>,
    /// Before each node's SCRAM listener, which only [`Broker::publisher_yaml`] names.
    proxies: Vec<Proxy>,
    /// The node that the faults of [`Broker`] strike. Each restart moves it on.
    victim: usize,
}

/// Where one partition is now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replicas {
    pub leader: Option<usize>,
    /// In ascending order.
    pub in_sync: Vec<usize>,
}

impl KafkaCluster {
    pub fn start() -> Self {
        let controllers: Vec<_> = (0..NODES).map(|_| free_address()).collect();
        let plan = |id| Plan {
            id,
            controllers: controllers.clone(),
            settings:
                "offsets.topic.replication.factor=3\ntransaction.state.log.replication.factor=3\n"
                    .into(),
            jvm_flags: vec!["-Dcluster.id=c2RwLWZvcndhcmRlci0zIQ".into()],
        };
        let mut nodes: Vec<_> = (1..=NODES).map(plan).map(Node::prepare).collect();
        let proxies: Vec<_> = nodes.iter().map(|node| Proxy::to(node.scram)).collect();
        for (node, proxy) in nodes.iter_mut().zip(&proxies) {
            node.plan.settings += &format!(
                "advertised.listeners=PLAINTEXT://{},SASL_PLAINTEXT://{}\n",
                node.plaintext,
                proxy.address()
            );
        }
        nodes.iter_mut().for_each(Node::spawn);
        nodes.iter_mut().for_each(Node::wait_ready);
        Self {
            nodes,
            proxies,
            victim: 0,
        }
    }

    /// That of the node which the next fault strikes.
    pub fn proxy(&mut self) -> &mut Proxy {
        &mut self.proxies[self.victim]
    }

    /// `replicas` has the nodes of each partition, its preferred leader first.
    pub fn create_topic(&mut self, replicas: &[&[usize]], min_in_sync: usize) -> String {
        let topic = unique("topic");
        let places: Vec<_> = replicas.iter().map(|nodes| list(nodes)).collect();
        self.ask(&format!("placed-topic {topic} {}", places.join(" ")));
        self.ask(&format!(
            "configure {topic} min.insync.replicas {min_in_sync}"
        ));
        topic
    }

    pub fn publisher_yaml(&self, topic: &str) -> String {
        let servers = self.nodes.iter().map(|node| node.plaintext.to_string());
        let servers = servers.collect::<Vec<_>>().join(",");
        format!("type: kafka\ntopic: {topic}\nproducer:\n  bootstrap.servers: {servers}\n")
    }

    /// An orderly shutdown, which hands its partitions over first.
    pub fn stop_node(&mut self, id: usize) {
        self.nodes[id - 1].stop(Signal::TERM);
    }

    pub fn kill_node(&mut self, id: usize) {
        self.nodes[id - 1].stop(Signal::KILL);
    }

    pub fn start_node(&mut self, id: usize) {
        self.nodes[id - 1].start();
    }

    /// Waits until the partition is on these nodes and no others.
    pub fn reassign(&mut self, topic: &str, partition: usize, nodes: &[usize]) {
        self.ask(&format!("reassign {topic} {partition} {}", list(nodes)));
        let mut sorted = nodes.to_vec();
        sorted.sort_unstable();
        wait_until("the reassignment", || {
            self.replicas(topic)[partition].in_sync == sorted
        });
    }

    pub fn replicas(&mut self, topic: &str) -> Vec<Replicas> {
        let parse = |partition: &str| {
            let mut nodes = partition.split(',').map(|id| id.parse().ok());
            let leader = nodes.next().flatten();
            let mut in_sync: Vec<_> = nodes.flatten().collect();
            in_sync.sort_unstable();
            Replicas { leader, in_sync }
        };
        let answer = self.ask(&format!("leaders {topic}"));
        answer.split_whitespace().map(parse).collect()
    }

    /// Each of the partitions must have a leader.
    pub fn read(&mut self, topic: &str, partitions: &[i32]) -> Vec<Message> {
        consumer::read(self.running().plaintext, topic, |it| {
            partitions.contains(&it)
        })
    }

    fn ask(&mut self, command: &str) -> String {
        self.running().ask(command)
    }

    fn running(&mut self) -> &mut Node {
        let running = self.nodes.iter_mut().find(|node| node.is_running());
        running.expect("every node is stopped")
    }
}

impl Broker for KafkaCluster {
    fn kind(&self) -> &'static str {
        "3 kafkas"
    }

    fn create_topic(&mut self, partitions: u32) -> String {
        self.set_refusing_credentials(false);
        let places = [&[1, 2, 3][..], &[2, 3, 1], &[3, 1, 2]].into_iter().cycle();
        self.create_topic(&Vec::from_iter(places.take(partitions as usize)), 2)
    }

    fn publisher_yaml(&self, topic: &str) -> String {
        let servers: Vec<_> = self
            .proxies
            .iter()
            .map(|it| it.address().to_string())
            .collect();
        super::scram_publisher_yaml(topic, &servers.join(","), USER)
    }

    fn stop(&mut self) {
        self.kill_node(self.victim + 1);
    }

    fn start(&mut self) {
        self.start_node(self.victim + 1);
        self.victim = (self.victim + 1) % NODES;
    }

    fn set_silent(&mut self, silent: bool) {
        self.proxy().set(if silent {
            Mode::BlackHole
        } else {
            Mode::Forward
        });
    }

    fn set_throttled(&mut self, _: &str, throttled: bool) {
        self.ask(&format!("quota {USER} {}", super::quota(throttled)));
    }

    fn set_refusing_credentials(&mut self, refusing: bool) {
        self.ask(&format!(
            "user {USER} {}",
            if refusing { "changed" } else { Kafka::PASSWORD }
        ));
        self.proxies.iter().for_each(Proxy::cut);
    }

    fn limit_message_bytes(&mut self, topic: &str, max_bytes: usize) {
        self.ask(&format!("configure {topic} max.message.bytes {max_bytes}"));
    }

    fn read(&self, topic: &str) -> Vec<Message> {
        let running = self.nodes.iter().find(|node| node.is_running());
        consumer::read(running.unwrap().plaintext, topic, |_| true)
    }
}

fn list(nodes: &[usize]) -> String {
    let ids: Vec<_> = nodes.iter().map(usize::to_string).collect();
    ids.join(",")
}
