//! Real Apache Pulsar, read back with its own Java client.

mod cluster;
pub(crate) mod issuer;
mod node;
pub(crate) mod token;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use cluster::PulsarBroker;
pub use issuer::PulsarIssuer;
use node::{LATEST, Node, SUPERUSER};
use openssl::base64::{decode_block, encode_block};
use reqwest::Method;
use reqwest::blocking::Client;
use serde_json::{Value, json};
use token::token;

use crate::{Broker, Certificates, Message, Mode, PATIENCE, Proxy, Signal, wait_until};

const THROTTLED_BYTES_PER_SECOND: i64 = 4096;

/// A broker as one test sees it: through its own proxy, with its own tenant, namespace and role.
pub struct Pulsar {
    node: Arc<Mutex<Node>>,
    is_private: bool,
    proxy: Proxy,
    web: SocketAddr,
    /// The tenant's name, and the role's.
    tenant: String,
}

impl Pulsar {
    const NAMESPACE: &str = "metrics";

    /// The test process's one broker. [`Broker::stop`] closes only this value's proxy, and
    /// [`Broker::limit_message_bytes`] sets the topic's policy.
    pub fn shared() -> Self {
        static NODE: LazyLock<Arc<Mutex<Node>>> =
            LazyLock::new(|| Mutex::new(Node::new(LATEST)).into());
        Self::on(NODE.clone(), false)
    }

    /// A broker of its own, which [`Broker::stop`] really shuts down, and which
    /// [`Broker::limit_message_bytes`] restarts with another `maxMessageSize`. It starts slowly.
    pub fn private() -> Self {
        Self::on(Mutex::new(Node::new(LATEST)).into(), true)
    }

    /// A private broker of another version, such as `3.0.7`.
    pub fn of_version(version: &'static str) -> Self {
        Self::on(Mutex::new(Node::new(version)).into(), true)
    }

    /// The first broker of the test process's one cluster, which has ZooKeeper. Unlike the others,
    /// it wants a client certificate on its TLS port, pings every three seconds, and has a second
    /// listener.
    pub fn clustered() -> Self {
        Self::on(cluster::first_node(), false)
    }

    /// The same tenant and role in another cluster, that of [`Self::clustered`].
    pub fn successor(&self) -> Self {
        Self::as_tenant(cluster::first_node(), false, self.tenant.clone())
    }

    /// The name of the second listener of [`Self::clustered`], and the bytes sent through it so far.
    pub fn outer_listener(&self) -> (&'static str, u64) {
        (cluster::OUTER_LISTENER, cluster::bytes_to_outer_listener())
    }

    /// Adds a broker to [`Self::clustered`]. A broker gets the topics that it is first asked about.
    pub fn add_broker(&self) -> PulsarBroker {
        PulsarBroker::join()
    }

    fn on(node: Arc<Mutex<Node>>, is_private: bool) -> Self {
        Self::as_tenant(node, is_private, unique("tenant"))
    }

    fn as_tenant(node: Arc<Mutex<Node>>, is_private: bool, tenant: String) -> Self {
        let proxy = Proxy::to_pulsar(lock(&node).plaintext);
        let web = lock(&node).web;
        let mut pulsar = Self {
            node,
            is_private,
            proxy,
            web,
            tenant,
        };
        let clusters = json!({"allowedClusters": ["standalone"]});
        pulsar.admin(Method::PUT, &format!("tenants/{}", pulsar.tenant), clusters);
        let clusters = json!({"replication_clusters": ["standalone"]});
        pulsar.admin(Method::PUT, &pulsar.namespace_path(), clusters);
        pulsar.set_refusing_credentials(false);
        pulsar
    }

    /// What [`Broker::publisher_yaml`] connects through.
    pub fn proxy(&mut self) -> &mut Proxy {
        &mut self.proxy
    }

    /// The TLS listener, with no proxy.
    pub fn tls_address(&self) -> SocketAddr {
        lock(&self.node).tls
    }

    pub fn certificates(&self) -> Certificates {
        lock(&self.node).certificates.clone()
    }

    /// The one in [`Broker::publisher_yaml`].
    pub fn token(&self) -> String {
        token(&self.tenant, None)
    }

    pub fn token_lasting(&self, lifetime: Duration) -> String {
        token(&self.tenant, Some(lifetime))
    }

    /// For a test's own issuer. Each call of it gives a token that lasts from then on.
    pub fn token_maker(&self, lifetime: Duration) -> impl Fn() -> String + use<> {
        let role = self.tenant.clone();
        move || token(&role, Some(lifetime))
    }

    /// An OAuth 2 server whose tokens work as [`Pulsar::token`] does, for a while.
    pub fn issuer(&self, token_lifetime: Duration) -> PulsarIssuer {
        PulsarIssuer::start(self.tenant.clone(), token_lifetime)
    }

    /// As [`Broker::publisher_yaml`], without the token.
    pub fn anonymous_yaml(&self, topic: &str) -> String {
        let (tenant, namespace, address) = (&self.tenant, Self::NAMESPACE, self.proxy.address());
        format!(
            "type: pulsar\ntopic: {topic}\ntenant: {tenant}\nnamespace: {namespace}\n\
             client:\n  serviceUrl: pulsar://{address}\n"
        )
    }

    pub fn topic_url(&self, topic: &str) -> String {
        format!("persistent://{}/{}/{topic}", self.tenant, Self::NAMESPACE)
    }

    /// With one partition, the topic is not a partitioned one.
    pub fn create_named_topic(&self, topic: &str, partitions: u32) {
        match partitions {
            1 => self.topic_admin(Method::PUT, topic, "", Value::Null),
            _ => self.topic_admin(Method::PUT, topic, "/partitions", partitions.into()),
        };
    }

    /// Even while it has producers. `partitions` is as it was created with.
    pub fn delete_topic(&self, topic: &str, partitions: u32) {
        let kind = if partitions == 1 { "" } else { "/partitions" };
        let action = format!("{kind}?force=true");
        self.topic_admin(Method::DELETE, topic, &action, Value::Null);
    }

    /// Lets clients create topics in the namespace, as a broker does by default. With one
    /// partition they are not partitioned ones.
    pub fn create_topics_on_use(&self, partitions: u32) {
        let policy = match partitions {
            1 => json!({"allowAutoTopicCreation": true, "topicType": "non-partitioned"}),
            _ => json!({
                "allowAutoTopicCreation": true,
                "topicType": "partitioned",
                "defaultNumPartitions": partitions,
            }),
        };
        let path = format!("{}/autoTopicCreation", self.namespace_path());
        self.admin(Method::POST, &path, policy);
    }

    /// Lets the role of the client's certificate produce.
    pub fn admit_certificate(&self) {
        self.set_for_namespace("permissions/test%20client", json!(["produce"]));
    }

    /// Lets the role of [`Self::token`] consume too.
    pub fn allow_consuming(&self) {
        let policy = format!("permissions/{}", self.tenant);
        self.set_for_namespace(&policy, json!(["produce", "consume"]));
    }

    /// Calls the REST API on the namespace. `policy` is such as `backlogQuota`.
    pub fn set_for_namespace(&self, policy: &str, value: Value) {
        let path = format!("{}/{policy}", self.namespace_path());
        self.admin(Method::POST, &path, value);
    }

    /// Creates a topic that takes only producers with this schema. `kind` is such as `AVRO`.
    pub fn create_topic_enforcing(&mut self, partitions: u32, kind: &str, schema: &str) -> String {
        self.set_for_namespace("schemaValidationEnforced", true.into());
        let strategy = format!("{}/schemaCompatibilityStrategy", self.namespace_path());
        self.admin(Method::PUT, &strategy, "BACKWARD".into());
        let topic = self.create_topic(partitions);
        self.add_schema(&topic, kind, schema);
        topic
    }

    pub fn add_schema(&self, topic: &str, kind: &str, schema: &str) {
        let schema = json!({"type": kind, "schema": schema, "properties": {}});
        self.admin(Method::POST, &self.schema_path(topic, "schema"), schema);
    }

    /// How many versions the topic's schema has.
    pub fn schema_versions(&self, topic: &str) -> usize {
        let all = self.admin(
            Method::GET,
            &self.schema_path(topic, "schemas"),
            Value::Null,
        );
        all["getSchemaResponses"].as_array().unwrap().len()
    }

    fn schema_path(&self, topic: &str, what: &str) -> String {
        format!("schemas/{}/{}/{topic}/{what}", self.tenant, Self::NAMESPACE)
    }

    /// As [`Broker::read`], but each value is decoded by the schema that its message names.
    pub fn read_decoded(&self, topic: &str) -> Vec<Message> {
        let messages = self.read_fields("read-decoded", topic);
        messages.iter().map(message).collect()
    }

    /// Up to `count` messages, as a consumer gets them that subscribes only now.
    pub fn consume(&self, topic: &str, subscription: &str, count: usize) -> Vec<Message> {
        let messages = self.read_fields("consume", &format!("{topic} {subscription} {count}"));
        messages.iter().map(message).collect()
    }

    /// Starts a blue-green migration of the namespace. A broker names one successor for all of its
    /// namespaces, and this names no TLS address of it.
    pub fn migrate_to(&self, successor: &Self) {
        let urls = json!({
            "serviceUrl": format!("http://{}", successor.web),
            "brokerServiceUrl": format!("pulsar://{}", successor.proxy.address()),
        });
        self.admin(
            Method::POST,
            "clusters/standalone/migrate?migrated=false",
            urls,
        );
        self.set_for_namespace("migration", true.into());
    }

    /// The address of the broker that has the partition. One that none has goes to this one.
    pub fn owner_of(&self, topic: &str, partition: u32) -> SocketAddr {
        let name = self.topic_url(topic).replace("://", "/");
        let path = format!("lookup/v2/topic/{name}-partition-{partition}");
        let found = self.call(Method::GET, &path, Value::Null);
        let url = found["brokerUrl"].as_str().unwrap();
        url.trim_start_matches("pulsar://").parse().unwrap()
    }

    /// The namespace's topics and partitions by their short names, without Pulsar's own.
    pub fn topics(&self) -> BTreeSet<String> {
        let path = format!("persistent/{}/{}", self.tenant, Self::NAMESPACE);
        let list = |kind| self.admin(Method::GET, &format!("{path}{kind}"), Value::Null);
        let lists = ["", "/partitioned"].map(list);
        (lists.iter().flat_map(|list| list.as_array().unwrap()))
            .map(|url| url.as_str().unwrap().rsplit('/').next().unwrap().to_owned())
            .filter(|name| !name.starts_with("__"))
            .collect()
    }

    /// Runs the compactor on a topic that is not partitioned, or on one partition, and returns
    /// what a consumer with `readCompacted` then gets.
    pub fn compact(&self, topic: &str) -> Vec<Message> {
        self.topic_admin(Method::PUT, topic, "/compaction", Value::Null);
        wait_until("the compactor", || {
            let state = self.topic_admin(Method::GET, topic, "/compaction", Value::Null);
            assert_ne!(state["status"], "ERROR", "{state}");
            state["status"] == "SUCCESS"
        });
        self.read_fields("read-compacted", topic)
            .iter()
            .map(message)
            .collect()
    }

    /// Those of the messages that [`Broker::read`] gives.
    pub fn ordering_keys(&self, topic: &str) -> Vec<Option<Vec<u8>>> {
        let messages = self.read_fields("read", topic);
        messages
            .iter()
            .map(|fields| bytes_of(fields, "ordering_key"))
            .collect()
    }

    fn read_fields(&self, verb: &str, topic: &str) -> Vec<Value> {
        let mut answer = lock(&self.node).command(&format!("{verb} {}", self.topic_url(topic)));
        std::mem::take(answer["messages"].as_array_mut().unwrap())
    }

    /// Calls the REST API on a topic. `action` is such as `/stats`.
    pub fn topic_admin(&self, method: Method, topic: &str, action: &str, body: Value) -> Value {
        let path = self.topic_url(topic).replace("://", "/");
        self.admin(method, &format!("{path}{action}"), body)
    }

    /// Sets a topic's policy, and waits until the broker has read it back.
    pub fn set_policy(&self, topic: &str, policy: &str, value: Value) {
        let action = format!("/{policy}");
        self.topic_admin(Method::POST, topic, &action, value.clone());
        wait_until("the policy to apply", || {
            self.topic_admin(Method::GET, topic, &action, Value::Null) == value
        });
    }

    pub fn stats(&self, topic: &str) -> Value {
        self.topic_admin(Method::GET, topic, "/stats", Value::Null)
    }

    /// While held by an exclusive producer, the partition takes nothing from any other.
    pub fn set_held(&self, topic: &str, partition: u32, is_held: bool) {
        let verb = if is_held { "hold" } else { "release" };
        let url = self.topic_url(topic);
        lock(&self.node).command(&format!("{verb} {url}-partition-{partition}"));
    }

    /// Has the Java client send an empty message for each key, by a `HashingScheme` or `default`.
    pub fn send_keys(&self, topic: &str, scheme: &str, keys: &[Vec<u8>]) {
        let keys: Vec<_> = keys.iter().map(|key| encode_block(key)).collect();
        lock(&self.node).command(&format!(
            "send {} {scheme} {}",
            self.topic_url(topic),
            keys.join(" ")
        ));
    }

    /// Has the Java client send these words under one key.
    pub fn send_bodies(&self, topic: &str, key: &str, bodies: &[&str]) {
        let (url, bodies) = (self.topic_url(topic), bodies.join(" "));
        lock(&self.node).command(&format!("send-bodies {url} {key} {bodies}"));
    }

    fn namespace_path(&self) -> String {
        format!("namespaces/{}/{}", self.tenant, Self::NAMESPACE)
    }

    fn admin(&self, method: Method, path: &str, body: Value) -> Value {
        self.call(method, &format!("admin/v2/{path}"), body)
    }

    fn call(&self, method: Method, path: &str, body: Value) -> Value {
        static CLIENT: LazyLock<Client> = LazyLock::new(|| {
            Client::builder()
                .no_proxy()
                .pool_max_idle_per_host(0)
                .timeout(PATIENCE)
                .build()
                .unwrap()
        });
        let request = CLIENT
            .request(method, format!("http://{}/{path}", self.web))
            .bearer_auth(token(SUPERUSER, None));
        let request = match body {
            Value::Null => request.header("content-type", "application/json"),
            body => request.json(&body),
        };
        let response = request.send().unwrap();
        let (status, text) = (response.status(), response.text().unwrap());
        assert!(
            status.is_success(),
            "Pulsar answered {path} with {status}: {text}"
        );
        serde_json::from_str(&text).unwrap_or_default()
    }
}

impl Broker for Pulsar {
    fn kind(&self) -> &'static str {
        "pulsar"
    }

    fn create_topic(&mut self, partitions: u32) -> String {
        let topic = unique("topic");
        self.create_named_topic(&topic, partitions);
        topic
    }

    fn publisher_yaml(&self, topic: &str) -> String {
        format!("{}  token: {}\n", self.anonymous_yaml(topic), self.token())
    }

    fn stop(&mut self) {
        if self.is_private {
            lock(&self.node).stop(Signal::TERM);
        }
        self.proxy.set(Mode::Refuse);
    }

    fn start(&mut self) {
        lock(&self.node).start();
        self.proxy.set(Mode::Forward);
    }

    fn set_silent(&mut self, silent: bool) {
        self.proxy.set(if silent {
            Mode::BlackHole
        } else {
            Mode::Forward
        });
    }

    fn set_throttled(&mut self, topic: &str, throttled: bool) {
        let bytes = if throttled {
            THROTTLED_BYTES_PER_SECOND
        } else {
            -1
        };
        let rate = json!({"publishThrottlingRateInMsg": -1, "publishThrottlingRateInByte": bytes});
        self.set_policy(topic, "publishRate", rate);
    }

    fn set_refusing_credentials(&mut self, refusing: bool) {
        let path = format!("{}/permissions/{}", self.namespace_path(), self.tenant);
        if refusing {
            self.admin(Method::DELETE, &path, Value::Null);
            // The broker gets round to its open connections only later.
            self.proxy.cut();
        } else {
            self.admin(Method::POST, &path, json!(["produce"]));
        }
    }

    fn limit_message_bytes(&mut self, topic: &str, max_bytes: usize) {
        if !self.is_private {
            return self.set_policy(topic, "maxMessageSize", max_bytes.into());
        }
        let mut node = lock(&self.node);
        node.max_message_bytes = max_bytes;
        if node.is_running() {
            node.stop(Signal::TERM);
            node.start();
        }
    }

    fn read(&self, topic: &str) -> Vec<Message> {
        self.read_fields("read", topic)
            .iter()
            .map(message)
            .collect()
    }
}

fn bytes_of(fields: &Value, name: &str) -> Option<Vec<u8>> {
    (fields[name].as_str()).map(|text| decode_block(text).unwrap())
}

fn message(fields: &Value) -> Message {
    let properties = fields["properties"].as_object().unwrap().iter();
    Message {
        partition: fields["partition"].as_i64().unwrap() as i32,
        key: bytes_of(fields, "key"),
        value: bytes_of(fields, "value"),
        headers: properties
            .map(|(name, value)| (name.clone(), value.as_str().map(Into::into)))
            .collect(),
        timestamp_ms: fields["event_time"].as_i64().filter(|ms| *ms != 0),
    }
}

/// One test's failure must not fail the others.
fn lock(node: &Mutex<Node>) -> MutexGuard<'_, Node> {
    node.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unique(prefix: &str) -> String {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}
