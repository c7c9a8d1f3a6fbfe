//! Client certificates, which real Kafka demands and checks.

use std::fs;
use std::path::Path;

use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::x509::X509;
use sdp_harness::{Certificates, Checker, Config, Forwarder, Kafka, points, wait_until};

use super::{issue, wait_none_refused, wait_refused};
use crate::source::source_behind_proxy;
use crate::topic::{OUT, Topic};

/// Properties in YAML's flow style.
fn over_tls(kafka: &Kafka, identity: &str) -> String {
    format!(
        "{{bootstrap.servers: '{}', security.protocol: SSL, ssl.ca.location: ca.pem, {identity}}}",
        kafka.tls_address()
    )
}

const PEM_FILES: &str = "ssl.certificate.location: client.pem, ssl.key.location: client.key";

fn install(client: &Certificates, folder: &Path) {
    fs::copy(&client.client_cert, folder.join("client.pem")).unwrap();
    fs::copy(&client.client_key, folder.join("client.key")).unwrap();
}

fn install_key_store(client: &Certificates, password: &str, folder: &Path) {
    let cert = X509::from_pem(&fs::read(&client.client_cert).unwrap()).unwrap();
    let key = PKey::private_key_from_pem(&fs::read(&client.client_key).unwrap()).unwrap();
    let store = Pkcs12::builder().cert(&cert).pkey(&key).build2(password);
    fs::write(folder.join("client.p12"), store.unwrap().to_der().unwrap()).unwrap();
    fs::write(folder.join("password"), password).unwrap();
}

#[test]
fn publishers_take_new_certificates_connect_with_the_last_good_ones_and_disturb_no_other() {
    let (pem, store, mut other) = (Topic::new(), Topic::new(), Topic::new());
    let key_store = "ssl.keystore.location: client.p12, ssl.keystore.password-file: password";
    let publisher = |topic: &Topic, identity| {
        let producer = over_tls(&topic.kafka, identity);
        format!(
            "topic: {}\nsend-timeout-ms: 5000\nproducer: {producer}",
            topic.name
        )
    };
    let config = (Config::new().publish_to("other", &other.kafka, &other.name))
        .publisher(OUT, &publisher(&pem, PEM_FILES))
        .publisher("store", &publisher(&store, key_store));
    let mut forwarder = Forwarder::prepare(&config);
    let folder = forwarder.folder().to_owned();
    let (trusted, stranger) = (pem.kafka.certificates(), issue(&folder.join("other"), 365));
    fs::copy(&trusted.ca, folder.join("ca.pem")).unwrap();
    install(&stranger, &folder);
    install_key_store(&stranger, "first-word", &folder);
    forwarder.start();
    let sent = points(0..20);
    forwarder.send(&sent[..10]);
    forwarder.wait_drained("other");
    forwarder.wait_error(OUT);
    forwarder.wait_error("store");
    let connections = other.kafka.proxy().connections();

    install(&trusted, &folder);
    install_key_store(&trusted, "second-word", &folder);
    forwarder.wait_drained(OUT);
    forwarder.wait_drained("store");

    let broken = ["ca.pem", "client.key", "client.p12"].map(|name| folder.join(name));
    let good = broken.each_ref().map(|it| fs::read(it).unwrap());
    for (file, good) in broken.iter().zip(&good) {
        fs::write(file, &good[..good.len() / 2]).unwrap();
    }
    broken
        .iter()
        .for_each(|it| _ = wait_refused(&forwarder, it));
    assert!(forwarder.scrape().causes().contains("credential_file"));
    // After a pause a publisher makes a new client.
    for name in [OUT, "store"] {
        assert_eq!(forwarder.admin(&["pause", name]).code, Some(0));
    }
    forwarder.send(&sent[10..]);
    for (name, topic) in [(OUT, &pem), ("store", &store)] {
        assert_eq!(forwarder.admin(&["resume", name]).code, Some(0));
        forwarder.wait_drained(name);
        Checker::of(&sent)
            .check(&topic.read())
            .assert_exactly_once();
    }
    for (file, good) in broken.iter().zip(&good) {
        fs::write(file, good).unwrap();
    }
    wait_none_refused(&forwarder);
    assert_eq!(other.kafka.proxy().connections(), connections);
    assert_ne!(connections, 0);

    // A connection that works is replaced too, or Kafka would go on taking points.
    install(&stranger, &folder);
    forwarder.wait_error(OUT);
    assert!(!forwarder.log().contains("-word"));
}

#[test]
fn a_source_takes_a_new_client_certificate_and_no_other_leaves_its_group() {
    let (secure, other) = (Topic::new(), Topic::new());
    let (plain, proxy) = source_behind_proxy(&other.kafka, &other.name, "publishers: [other]");
    let consumer = over_tls(
        &secure.kafka,
        &format!("group.id: {}, {PEM_FILES}", secure.name),
    );
    let sources = format!(
        "sources: [{{topic: {}, consumer: {consumer}, publishers: [out]}}, {plain}]",
        secure.name,
    );
    let config = Config::new().publish_to_file(OUT).publish_to_file("other");
    let mut forwarder = Forwarder::prepare(&config.forwarder(&sources));
    let folder = forwarder.folder().to_owned();
    let (trusted, stranger) = (
        secure.kafka.certificates(),
        issue(&folder.join("other"), 365),
    );
    fs::copy(&trusted.ca, folder.join("ca.pem")).unwrap();
    install(&stranger, &folder);
    forwarder.start();
    let sent = points(0..10);
    for topic in [&secure, &other] {
        topic.kafka.produce(&topic.name, 1, &sent);
    }
    wait_until("the other source", || forwarder.written("other") == sent);
    let is_refused = || forwarder.scrape().causes().contains("source_not_reading");
    wait_until("the refusal", is_refused);
    assert_eq!(forwarder.written(OUT), [""; 0]);
    let connections = proxy.connections();

    install(&trusted, &folder);
    wait_until("the source", || forwarder.written(OUT) == sent);
    wait_until("health", || forwarder.is_healthy());
    assert_eq!(proxy.connections(), connections);
    assert_ne!(connections, 0);

    // A source that is reading takes it too, or Kafka would go on serving it.
    install(&stranger, &folder);
    wait_until("the refusal", is_refused);
}
