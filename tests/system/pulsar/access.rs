//! TLS, tokens and OAuth 2.

use std::fs;
use std::path::Path;
use std::time::Duration;

use sdp_harness::{
    Broker, Certificates, Checker, Config, Forwarder, Load, Pulsar, PulsarIssuer, points,
    wait_until,
};

use super::{OUT, anonymous, assert_delivers, assert_held, config, wait_error_with, with_tls};

fn over_tls(pulsar: &Pulsar, topic: &str, trusted: &Path) -> Config {
    let client = format!("client:\n  tlsTrustCertsFilePath: {}", trusted.display());
    with_tls(config(pulsar, topic), pulsar).publisher(OUT, &client)
}

fn with_oauth2(pulsar: &Pulsar, topic: &str, issuer: &PulsarIssuer, secret: &str) -> Config {
    let (url, id) = (issuer.url(), PulsarIssuer::CLIENT_ID);
    let client = format!(
        "client:\n  oauth2:\n    issuer-url: {url}\n    client-id: {id}\n    client-secret: '{secret}'\n    \
         audience: urn:pulsar\n    scope: produce more"
    );
    anonymous(pulsar, topic).publisher(OUT, &client)
}

#[test]
fn points_go_over_tls_to_a_trusted_broker() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(2);
    assert_delivers(
        &over_tls(&pulsar, &topic, &pulsar.certificates().ca),
        &pulsar,
        &topic,
    );
    assert_eq!(pulsar.proxy().connections(), 0);
}

#[test]
fn a_broker_of_another_authority_is_refused_unless_checks_are_off() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    let folder = tempfile::tempdir().unwrap();
    let config = over_tls(&pulsar, &topic, &Certificates::create(folder.path()).ca);
    assert_held(&config, "certificate verify failed");

    let unchecked = config.publisher(OUT, "client:\n  tlsAllowInsecureConnection: true");
    assert_delivers(&unchecked, &pulsar, &topic);
}

#[test]
fn the_systems_authorities_are_trusted_only_if_no_file_names_others() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    let (folder, brokers) = (tempfile::tempdir().unwrap(), pulsar.certificates().ca);
    let named = over_tls(&pulsar, &topic, &Certificates::create(folder.path()).ca);
    let forwarder = Forwarder::prepare(&named.env("SSL_CERT_FILE", &brokers));
    let checked = forwarder.execute(&["check", "--connect"]);
    assert!(
        checked.code == Some(1) && checked.stdout.contains("certificate verify failed"),
        "{checked:?}"
    );

    let url = format!(
        "client:\n  serviceUrl: pulsar+ssl://{}",
        pulsar.tls_address()
    );
    let unnamed = config(&pulsar, &topic).publisher(OUT, &url);
    assert_delivers(&unnamed.env("SSL_CERT_FILE", &brokers), &pulsar, &topic);
}

#[test]
fn a_java_trust_store_is_not_replaced_by_the_systems_authorities() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    let store = tempfile::NamedTempFile::new().unwrap();
    fs::write(&store, [0xfe, 0xed, 0xfe, 0xed]).unwrap();
    let client = format!(
        "client:\n  serviceUrl: pulsar+ssl://{}\n  useKeyStoreTls: true\n  \
         tlsTrustStoreType: JKS\n  tlsTrustStorePath: {}",
        pulsar.tls_address(),
        store.path().display()
    );
    let config = config(&pulsar, &topic).publisher(OUT, &client);
    let config = config.env("SSL_CERT_FILE", pulsar.certificates().ca);
    let checked = Forwarder::prepare(&config).execute(&["check", "--connect"]);
    assert!(
        checked.code == Some(2) && checked.stderr.contains("keytool"),
        "{checked:?}"
    );
    assert_held(&config, "a Java trust store cannot be read");
}

#[test]
fn a_broker_of_another_name_is_refused_unless_that_check_is_off() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    // A short form of 127.0.0.1, which the certificate does not list.
    let url = format!(
        "client:\n  serviceUrl: pulsar+ssl://127.1:{}",
        pulsar.tls_address().port()
    );
    let config = over_tls(&pulsar, &topic, &pulsar.certificates().ca).publisher(OUT, &url);
    assert_held(&config, "hostname mismatch");

    let unchecked = config.publisher(OUT, "client:\n  tlsHostnameVerificationEnable: false");
    assert_delivers(&unchecked, &pulsar, &topic);
}

#[test]
fn plain_text_to_the_tls_port_names_the_likely_mistake() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    let url = format!("client:\n  serviceUrl: pulsar://{}", pulsar.tls_address());
    assert_held(
        &config(&pulsar, &topic).publisher(OUT, &url),
        "pulsar+ssl://",
    );
}

#[test]
fn a_missing_or_wrong_token_is_reported_and_never_logged() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    assert_held(&anonymous(&pulsar, &topic), "AuthenticationError");

    let wrong = format!("{}AAAA", pulsar.token());
    let config = anonymous(&pulsar, &topic).publisher(OUT, &format!("client:\n  token: {wrong}"));
    let log = assert_held(&config, "AuthenticationError");
    assert!(!log.contains(&wrong), "{log}");
}

#[test]
fn the_most_detailed_log_holds_no_token() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    let forwarder = Forwarder::run(&config(&pulsar, &topic).env("RUST_LOG", "trace"));
    forwarder.send(&points(0..20));
    forwarder.wait_drained(OUT);

    let (log, token) = (forwarder.log(), pulsar.token());
    // The crate would print it as a list of numbers.
    for spelling in [&token, &format!("{:?}", token.as_bytes())] {
        assert!(!log.contains(spelling), "the token is in the log");
    }
}

#[test]
fn a_token_file_is_read_again_after_a_refusal() {
    let mut pulsar = Pulsar::shared();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("token");
    for key in ["token-file: ", "authParams: file://"] {
        let topic = pulsar.create_topic(2);
        fs::write(&file, format!("{}AAAA", pulsar.token())).unwrap();
        let client = format!("client:\n  {key}{}", file.display());
        let forwarder = Forwarder::run(&anonymous(&pulsar, &topic).publisher(OUT, &client));
        let sent = points(0..20);
        forwarder.send(&sent);
        wait_error_with(&forwarder, "AuthenticationError");

        fs::write(&file, pulsar.token() + "\n").unwrap();
        forwarder.wait_drained(OUT);
        let report = Checker::of(&sent).check(&pulsar.read(&topic));
        report.assert_exactly_once();
    }
}

#[test]
fn an_oauth2_token_is_replaced_on_the_open_socket_when_it_expires() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    let issuer = pulsar.issuer(Duration::from_secs(6));
    let forwarder = Forwarder::run(&with_oauth2(
        &pulsar,
        &topic,
        &issuer,
        PulsarIssuer::CLIENT_SECRET,
    ));
    let load = Load::start(forwarder.http(), 1, 10, Duration::from_millis(100));
    wait_until("the first delivery", || {
        forwarder.status(OUT).delivered_points > 0
    });
    let (tokens, connections) = (issuer.granted().len(), pulsar.proxy().connections());
    wait_until("another token", || issuer.granted().len() > tokens);
    load.wait_for_more(20);

    let checker = load.finish();
    forwarder.wait_drained(OUT);
    checker.check(&pulsar.read(&topic)).assert_exactly_once();
    assert_eq!(pulsar.proxy().connections(), connections);
    let form = &issuer.granted()[0];
    for (name, value) in [("audience", "urn:pulsar"), ("scope", "produce more")] {
        assert!(form.contains(&(name.into(), value.into())), "{form:?}");
    }
}

#[test]
fn a_reconnection_reuses_a_recent_oauth2_token() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    let issuer = pulsar.issuer(Duration::from_secs(3600));
    pulsar.set_refusing_credentials(true);
    let forwarder = Forwarder::run(&with_oauth2(
        &pulsar,
        &topic,
        &issuer,
        PulsarIssuer::CLIENT_SECRET,
    ));
    forwarder.send(&points(0..20));
    wait_until("four tries", || pulsar.proxy().connections() >= 4);
    assert!(
        matches!(issuer.granted().len(), 1 | 2),
        "{:?}",
        issuer.granted()
    );
}

#[test]
fn a_wrong_oauth2_secret_is_reported_and_never_logged() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    let issuer = pulsar.issuer(Duration::from_secs(3600));
    let log = assert_held(
        &with_oauth2(&pulsar, &topic, &issuer, "mistyped-secret"),
        "invalid_client",
    );
    assert!(!log.contains("mistyped-secret"), "{log}");
}
