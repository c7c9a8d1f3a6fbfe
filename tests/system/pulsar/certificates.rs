//! A client certificate, as the login and beside a token.

use std::fs;

use sdp_harness::{Broker, Certificates, Checker, Config, Forwarder, Pulsar, points};

use super::{OUT, anonymous, assert_delivers, assert_held, config, wait_error_with, with_tls};

fn logging_in_with(pulsar: &Pulsar, topic: &str, certificates: &Certificates) -> Config {
    let client = format!(
        "client:\n  authPluginClassName: org.apache.pulsar.client.impl.auth.AuthenticationTls\n  \
         authParams: tlsCertFile:{},tlsKeyFile:{}",
        certificates.client_cert.display(),
        certificates.client_key.display()
    );
    with_tls(anonymous(pulsar, topic), pulsar).publisher(OUT, &client)
}

#[test]
fn a_certificate_logs_in_as_the_role_that_it_names() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic_enforcing(2, "STRING", "");
    let config = logging_in_with(&pulsar, &topic, &pulsar.certificates());
    let forwarder = Forwarder::run(&config.sdp("batch-lanes: 2"));
    let sent = points(0..200);
    forwarder.send(&sent);
    wait_error_with(&forwarder, "AuthorizationError");

    pulsar.admit_certificate();
    forwarder.wait_drained(OUT);
    let batches = pulsar.read_decoded(&topic);
    Checker::of(&sent).check(&batches).assert_exactly_once();
    assert!(batches.len() < sent.len());
}

#[test]
fn a_broker_that_wants_a_certificate_beside_the_token_gets_it() {
    let mut pulsar = Pulsar::clustered();
    let topic = pulsar.create_topic(1);
    let without = with_tls(config(&pulsar, &topic), &pulsar);
    assert_held(&without, "client certificate");

    let certificates = pulsar.certificates();
    let client = format!(
        "client:\n  tlsCertificateFilePath: {}\n  tlsKeyFilePath: {}",
        certificates.client_cert.display(),
        certificates.client_key.display()
    );
    assert_delivers(&without.publisher(OUT, &client), &pulsar, &topic);
}

#[test]
fn a_refused_certificate_holds_points_until_its_files_are_replaced() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(1);
    pulsar.admit_certificate();
    let folder = tempfile::tempdir().unwrap();
    let (strangers, trusted) = (Certificates::create(folder.path()), pulsar.certificates());
    let forwarder = Forwarder::run(&logging_in_with(&pulsar, &topic, &strangers));
    let sent = points(0..20);
    forwarder.send(&sent);
    wait_error_with(&forwarder, "client certificate");

    fs::copy(trusted.client_cert, strangers.client_cert).unwrap();
    fs::copy(trusted.client_key, strangers.client_key).unwrap();
    forwarder.wait_drained(OUT);
    let report = Checker::of(&sent).check(&pulsar.read(&topic));
    report.assert_exactly_once();
}
