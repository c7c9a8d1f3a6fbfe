//! TLS and SASL PLAIN on the listener.

use sdp_harness::{Certificates, Forwarder, points};

use super::clients::Client::{Java, Kcat, Sarama};
use super::raw::{ACKED, Connection, build};
use super::{OUT, printed, to_stdout};
use crate::service::reload;

const LOGIN: &str = "sasl:\n  username: sdp\n  password: open-sesame";
const KCAT_LOGIN: &str = "-X sasl.mechanism=PLAIN -X sasl.username=sdp -X sasl.password";

#[test]
fn every_client_logs_in_over_tls_and_one_without_tls_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let files = Certificates::create(folder.path());
    let (cert, key, ca) = (
        files.server_cert.display(),
        files.server_key.display(),
        files.ca.display(),
    );
    let tls = format!("tls:\n  cert-file: {cert}\n  key-file: {key}");
    let mut forwarder = Forwarder::run(&to_stdout().kafka_listener(LOGIN).kafka_listener(&tls));
    let address = forwarder.kafka_address();
    let sarama = format!("-ca {ca} -login sdp:open-sesame -version 2.8.0 -sasl-version");
    let module = "org.apache.kafka.common.security.plain.PlainLoginModule";
    let runs = [
        (Sarama, format!("{sarama} 0")),
        (Sarama, format!("{sarama} 1")),
        (
            Kcat,
            format!(
                "-X security.protocol=SASL_SSL -X ssl.ca.location={ca} {KCAT_LOGIN}=open-sesame"
            ),
        ),
        (
            Java,
            format!(
                "security.protocol=SASL_SSL ssl.truststore.type=PEM ssl.truststore.location={ca} \
             sasl.mechanism=PLAIN \
             sasl.jaas.config={module}\trequired\tusername=\"sdp\"\tpassword=\"open-sesame\";"
            ),
        ),
    ];
    let sent = points(0..2000);
    for ((client, options), points) in runs.iter().zip(sent.chunks(500)) {
        client.send(address, OUT, points, options);
    }
    Sarama.fail(address, OUT, &points(9000..9001), "-login sdp:open-sesame");

    forwarder.wait_log("TLS handshake");
    assert_eq!(printed(&mut forwarder), sent);
}

#[test]
fn a_wrong_password_or_none_stores_nothing_and_no_password_is_logged() {
    let mut forwarder = Forwarder::run(&to_stdout().kafka_listener(LOGIN));
    let (address, sent) = (forwarder.kafka_address(), points(0..1));
    let said = Sarama.fail(
        address,
        OUT,
        &sent,
        "-version 2.8.0 -login sdp:sesame-guess",
    );
    assert!(said.contains("SASL Authentication failed"), "{said}");
    Sarama.fail(
        address,
        OUT,
        &sent,
        "-login sdp:sesame-guess -sasl-version 0",
    );
    Sarama.fail(address, OUT, &sent, "");

    let mut anonymous = Connection::to(&forwarder);
    anonymous.submit(build::NO_PRODUCER, &sent);
    assert_eq!(anonymous.read(), None);
    let mut half_way = Connection::to(&forwarder);
    half_way.write(&build::request(17, 1, b"\0\x05PLAIN"));
    assert!(half_way.read().is_some());
    half_way.submit(build::NO_PRODUCER, &sent);
    assert_eq!(half_way.read(), None);

    assert_eq!(printed(&mut forwarder), [""; 0]);
    let log = forwarder.log();
    assert!(log.contains("wrong SASL user name or password") && !log.contains("sesame"));
}

#[test]
fn a_client_that_expects_tls_or_sasl_where_there_is_none_is_explained_in_the_log() {
    let forwarder = Forwarder::run(&to_stdout());
    let ca = Certificates::create(forwarder.folder()).ca;
    let (address, sent) = (forwarder.kafka_address(), points(0..1));
    Sarama.fail(address, OUT, &sent, &format!("-ca {}", ca.display()));
    forwarder.wait_log("forwarder.kafka.tls");
    Sarama.fail(address, OUT, &sent, "-login sdp:open-sesame");
    forwarder.wait_log("forwarder.kafka.sasl");
}

#[test]
fn a_reload_closes_open_connections_when_the_password_changes_and_only_then() {
    let open = to_stdout();
    let config = open.clone().kafka_listener(LOGIN);
    let mut forwarder = Forwarder::run(&open);
    let mut anonymous = Connection::to(&forwarder);
    let sent = points(0..4);
    assert_eq!(anonymous.produce(build::NO_PRODUCER, &sent[..1]), ACKED);
    reload(&mut forwarder, &config);
    assert_eq!(anonymous.read(), None);

    let mut first = Connection::logged_in(&forwarder, "open-sesame");
    reload(&mut forwarder, &config.clone().queue("max-bytes: 1GiB"));
    assert_eq!(first.produce(build::NO_PRODUCER, &sent[1..2]), ACKED);
    reload(
        &mut forwarder,
        &config.kafka_listener("sasl:\n  password: other"),
    );
    assert_eq!(first.read(), None);
    let mut second = Connection::logged_in(&forwarder, "other");
    assert_eq!(second.produce(build::NO_PRODUCER, &sent[2..]), ACKED);
    assert_eq!(printed(&mut forwarder), sent);
    assert!(forwarder.log().contains("must log in again"));
}
