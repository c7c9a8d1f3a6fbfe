//! OAuth issuers that differ from the usual one. Their cases share a broker that takes their tokens.

use std::fs;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use openssl::base64::encode_block;
use sdp_harness::{
    Broker, Certificates, Checker, Config, Forwarder, KafkaIssuer, PATIENCE, Reply, StandIn,
    points, wait_until,
};
use serde_json::json;

use crate::topic::{OUT, Topic};

const SECRET: &str = "s3cret+&=";

/// Properties in YAML's flow style, with those given.
pub fn properties(topic: &mut Topic, login: &str) -> String {
    let servers = topic.kafka.proxy().address();
    format!("{{bootstrap.servers: '{servers}', security.protocol: SASL_PLAINTEXT, {login}}}")
}

pub fn publishing(topic: &mut Topic, login: &str) -> Config {
    let producer = properties(topic, login);
    Config::new().publisher(OUT, &format!("topic: {}\nproducer: {producer}", topic.name))
}

fn asking(topic: &mut Topic, url: &str, more: &str) -> Config {
    topic.name = topic.kafka.create_topic(1);
    let login = format!(
        "sasl.mechanism: OAUTHBEARER, sasl.oauthbearer.token.endpoint.url: '{url}/token', \
         sasl.oauthbearer.client.id: sdp, sasl.oauthbearer.client.secret: '{SECRET}', {more}"
    );
    (publishing(topic, &login).publisher(OUT, "send-timeout-ms: 5000")).env("NO_PROXY", "127.0.0.1")
}

fn grant(token: &str, lifetime_s: u64) -> Reply {
    Reply::new(
        200,
        json!({"access_token": token, "expires_in": lifetime_s}),
    )
}

fn assert_delivers(topic: &Topic, forwarder: &Forwarder) {
    let sent = points(0..10);
    forwarder.send(&sent);
    (topic.check(forwarder, &Checker::of(&sent))).assert_exactly_once();
}

pub fn with_only_basic_and_a_private_authority(topic: &mut Topic, signer: &KafkaIssuer) {
    let folder = tempfile::tempdir().unwrap();
    let own = Certificates::create(folder.path());
    let issuer_for = |secret: &str| {
        let token = signer.token(PATIENCE);
        let login = format!("Basic {}", encode_block(format!("sdp:{secret}").as_bytes()));
        StandIn::start_with_tls_for_anyone(&own, move |asked| {
            let is_right = asked.header("authorization") == Some(&login);
            match is_right && asked.body == b"grant_type=client_credentials" {
                true => grant(&token, PATIENCE.as_secs()),
                false => Reply::new(401, json!({"error": "invalid_client"})),
            }
        })
    };
    let url = |issuer: &StandIn| format!("https://{}", issuer.address);

    let issuer = issuer_for(SECRET);
    let config = asking(topic, &url(&issuer), "https.ca.location: ca.pem");
    let mut forwarder = Forwarder::prepare(&config);
    let trusted = Certificates::create(forwarder.folder()).ca;
    forwarder.start();
    let error = forwarder.wait_error(OUT);
    assert!(error.contains("certificate verify failed"), "{error}");
    fs::copy(&own.ca, trusted).unwrap();
    assert_delivers(topic, &forwarder);
    assert!(!forwarder.log().contains("s3cret"));

    // This one decodes the secret, as the standard has it.
    let issuer = issuer_for("s3cret%2B%26%3D");
    let in_folder = format!("https.ca.location: {}", folder.path().display());
    let forwarder = Forwarder::run(&asking(topic, &url(&issuer), &in_folder));
    assert_delivers(topic, &forwarder);
}

/// The answers to the first request and to the first renewal never come.
pub fn with_a_lost_answer(topic: &mut Topic, signer: &KafkaIssuer) {
    let (token, times) = (signer.token(PATIENCE), Arc::new(Mutex::new(Vec::new())));
    let noted = times.clone();
    let issuer = StandIn::start(move |_| {
        let mut times = noted.lock().unwrap();
        times.push(Instant::now());
        let count = times.len();
        drop(times);
        if matches!(count, 1 | 3) {
            sleep(PATIENCE);
        }
        grant(&token, 12)
    });
    let forwarder = Forwarder::run(&asking(topic, &issuer.url(), ""));
    assert_delivers(topic, &forwarder);
    wait_until("a second renewal", || times.lock().unwrap().len() >= 4);
    let times = times.lock().unwrap().clone();
    for lost in [0, 2] {
        assert!(times[lost + 1] - times[lost] < Duration::from_secs(10));
    }
    assert!(!forwarder.log().contains("credentials"));
}
