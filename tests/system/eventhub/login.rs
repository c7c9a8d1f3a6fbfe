//! Connection strings and Entra ID. Every token URL here is the stand-in's mock.

use std::time::{Duration, Instant, SystemTime};

use openssl::base64::encode_block;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use sdp_harness::{Broker, Config, EventHub, Forwarder, Load, Signal, point, points, wait_until};
use serde_json::json;
use url::form_urlencoded::byte_serialize;

use super::{Site, assert_says, refusal};

impl Site {
    /// The namespace is `localhost`, reached through a custom endpoint of another name.
    fn logging_in(&self, yaml: &str) -> Config {
        let (hub, port) = (&self.hub, self.namespace.port());
        let publisher = format!(
            "type: eventhub\ntopic: {hub}\ncustom-endpoint: amqps://127.0.0.1:{port}\n{yaml}"
        );
        let config = Config::new().publisher("out", &publisher);
        let variables = self.namespace.env().into_iter();
        variables.fold(config, |config, (name, value)| config.env(&name, value))
    }

    fn with_connection_string(&self, fields: &str) -> Config {
        self.logging_in(&format!(
            "connection-string: Endpoint=sb://localhost/;{fields}"
        ))
    }

    pub(super) fn with_client_secret(&self, secret: &str) -> Config {
        self.logging_in(&format!(
            "entra-id:\n  credential: client-secret\n  namespace: localhost\n  \
             authority-url: {}\n  tenant-id: {}\n  client-id: {}\n  client-secret: \"{secret}\"",
            self.namespace.http_url(),
            EventHub::TENANT_ID,
            EventHub::CLIENT_ID
        ))
    }

    fn with_managed_identity(&self, more: &str) -> Config {
        self.logging_in(&format!(
            "entra-id:\n  credential: managed-identity\n  namespace: localhost\n  \
             token-url: {}/metadata/identity/oauth2/token\n  {more}",
            self.namespace.http_url()
        ))
    }

    fn with_signature(&self, hub: &str, seconds_left: i64) -> Config {
        let encode = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
        let resource = encode(&format!("sb://localhost/{hub}"));
        let expiry = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 + seconds_left;
        let key = PKey::hmac(EventHub::KEY.as_bytes()).unwrap();
        let mut signer = Signer::new(MessageDigest::sha256(), &key).unwrap();
        let signature = signer.sign_oneshot_to_vec(format!("{resource}\n{expiry}").as_bytes());
        self.with_connection_string(&format!(
            "SharedAccessSignature=SharedAccessSignature sig={}&se={expiry}&skn={}&sr={resource}",
            encode(&encode_block(&signature.unwrap())),
            EventHub::KEY_NAME
        ))
    }
}

#[test]
fn entity_path_names_the_hub() {
    let site = Site::new();
    let config = site.with_connection_string(&format!(
        "SharedAccessKeyName={};SharedAccessKey={};EntityPath={}",
        EventHub::KEY_NAME,
        EventHub::KEY,
        site.hub
    ));
    site.assert_delivers(&config.publisher("out", "topic: sdp"));
}

#[test]
fn a_wrong_key_is_reported_and_not_printed() {
    let site = Site::new();
    let config = site.with_connection_string("SharedAccessKeyName=send;SharedAccessKey=d3Jvbmc=");
    let output = refusal(&config);
    assert_says(&output, "authorisation failed");
    assert!(!output.contains("d3Jvbmc"), "{output}");
}

#[test]
fn a_missing_hub_is_reported() {
    let site = Site::new();
    let output = refusal(&site.config().publisher("out", "topic: missing"));
    assert_says(&output, "there is no such hub");
}

#[test]
fn a_connection_string_for_the_emulator_is_explained() {
    let mut site = Site::new();
    let text = site.namespace.connection_string() + ";UseDevelopmentEmulator=true";
    let config = (site.config()).publisher("out", &format!("connection-string: {text}"));
    assert_says(&refusal(&config), "cannot reach the emulator");
    assert_eq!(site.namespace.proxy().connections(), 0);
}

#[test]
fn an_untrusted_certificate_is_refused() {
    let (site, other) = (Site::new(), Site::new());
    let other_ca = &other.namespace.certificates.ca;
    let output = refusal(&site.config().env("SSL_CERT_FILE", other_ca));
    assert_says(&output, "its certificate is not trusted");
}

#[test]
fn a_ready_made_signature_works_for_its_own_hub_until_it_expires() {
    let site = Site::new();
    site.assert_delivers(&site.with_signature(&site.hub, 3600));
    let expired = site.with_signature(&site.hub, -60);
    assert_says(&refusal(&expired), "ExpiredToken");
    let for_another_hub = site.with_signature("other", 3600);
    assert_says(&refusal(&for_another_hub), "InvalidAudience");
}

#[test]
fn a_client_secret_logs_in() {
    let site = Site::new();
    site.assert_delivers(&site.with_client_secret(EventHub::CLIENT_SECRET));
}

#[test]
fn a_wrong_client_secret_is_reported_and_not_printed() {
    let site = Site::new();
    let output = refusal(&site.with_client_secret("hunter2"));
    assert_says(&output, "invalid_client");
    assert!(!output.contains("hunter2"), "{output}");
}

#[test]
fn a_managed_identity_logs_in_without_going_through_a_proxy() {
    let (site, mut bystander) = (Site::new(), Site::new());
    let proxy = bystander.namespace.proxy();
    let config = site.with_managed_identity("").env("NO_PROXY", "");
    site.assert_delivers(&config.env("HTTP_PROXY", format!("http://{}", proxy.address())));
    assert_eq!(proxy.connections(), 0);
}

#[test]
fn a_user_assigned_identity_is_asked_for_by_its_client_id() {
    let site = Site::new();
    let known = format!("client-id: {}", EventHub::CLIENT_ID);
    site.assert_delivers(&site.with_managed_identity(&known));
    let unknown = site.with_managed_identity("client-id: other");
    assert_says(&refusal(&unknown), "identity_not_found");
}

#[test]
fn reconnections_and_reloads_reuse_a_token() {
    let mut site = Site::new();
    let config = site.with_client_secret(EventHub::CLIENT_SECRET);
    let mut forwarder = Forwarder::run(&config);
    let sent = points(0..4);
    for (turn, point) in sent.iter().enumerate() {
        forwarder.send(std::slice::from_ref(point));
        forwarder.wait_drained("out");
        site.namespace.proxy().cut();
        if turn == 1 {
            forwarder.configure(&config.clone().publisher("out", "send-timeout-ms: 50000"));
            forwarder.signal(Signal::HUP);
        }
    }
    site.report(&forwarder, &sent).assert_at_least_once();
    assert!(site.namespace.count("connections") >= 4);
    assert_eq!(site.namespace.count("tokenRequests"), 1);
}

#[test]
fn an_identity_server_is_left_alone_for_as_long_as_it_asks() {
    const WAIT: Duration = Duration::from_secs(7);
    let site = Site::new();
    let namespace = &site.namespace;
    namespace.configure(json!({"retryAfterS": WAIT.as_secs()}));
    let started = Instant::now();
    let forwarder = Forwarder::run(&site.with_managed_identity(""));
    let sent = points(0..10);
    forwarder.send(&sent);
    assert_says(
        &forwarder.wait_error("out"),
        "asks the forwarder to wait 7 s",
    );
    namespace.configure(json!({"retryAfterS": 0}));

    wait_until("a second request", || namespace.count("tokenRequests") > 1);
    assert!(started.elapsed() >= WAIT);
    site.report(&forwarder, &sent).assert_exactly_once();
}

#[test]
fn an_unanswered_request_for_a_token_is_named_and_repeated() {
    let site = Site::new();
    (site.namespace).configure(json!({"unansweredTokenRequests": 1}));
    let config = site.with_client_secret(EventHub::CLIENT_SECRET);
    let forwarder = Forwarder::run(&config.publisher("out", "send-timeout-ms: 3000"));
    let sent = points(0..10);
    forwarder.send(&sent);
    site.report(&forwarder, &sent).assert_exactly_once();
    assert_says(&forwarder.log(), "to the request to Entra ID for a token");
}

#[test]
fn a_token_that_is_old_when_it_comes_is_renewed_by_its_date() {
    let site = Site::new();
    let namespace = &site.namespace;
    namespace.configure(json!({"tokenLifetimeS": 10, "tokenAgeS": 86_000}));
    let forwarder = Forwarder::run(&site.with_managed_identity(""));
    let load = Load::start(forwarder.http(), 1, 5, Duration::from_millis(100));
    wait_until("a second token", || namespace.count("issuedTokens") > 1);
    let checker = load.finish();
    forwarder.wait_drained("out");
    checker.check(&site.events()).assert_exactly_once();
    assert_eq!(namespace.count("expiredSends"), 0);
}

#[test]
fn tokens_are_renewed_before_they_expire_under_traffic_and_after_a_pause() {
    const LIFETIME: Duration = Duration::from_secs(10);
    let site = Site::new();
    let namespace = &site.namespace;
    namespace.configure(json!({"tokenLifetimeS": LIFETIME.as_secs()}));
    let forwarder = Forwarder::run(&site.with_client_secret(EventHub::CLIENT_SECRET));

    let mut sent = Vec::new();
    let mut send_one = || {
        sent.push(point(sent.len() as u64));
        forwarder.send(&sent[sent.len() - 1..]);
    };
    wait_until("a first token", || namespace.count("issuedTokens") > 0);
    let started = Instant::now();
    wait_until("traffic to outlast the first token", || {
        send_one();
        started.elapsed() > LIFETIME + Duration::from_secs(1)
    });
    forwarder.wait_drained("out");
    wait_until("the idle connection to be closed", || {
        namespace.count("openConnections") == 0
    });
    send_one();

    site.report(&forwarder, &sent).assert_exactly_once();
    assert!(namespace.count("issuedTokens") >= 3);
    assert_eq!(namespace.count("expiredSends"), 0);
    assert_eq!(namespace.count("refusedTokens"), 0);
    assert_eq!(forwarder.status("out").last_error, None);
}
