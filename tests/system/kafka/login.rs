//! Kerberos and OAUTHBEARER against real Kafka.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use sdp_harness::{
    Broker, Checker, Config, Forwarder, Kafka, KafkaIssuer, Kdc, Load, points, wait_until,
};

use super::issuers::{self, properties, publishing};
use crate::credentials::wait_refused;
use crate::topic::{OUT, Topic};

const LIFETIME: Duration = Duration::from_secs(6);

/// A login is checked only as a connection opens, so they are cut once the first one has expired.
fn deliver_across_an_expiry(topic: &mut Topic, forwarder: &Forwarder) {
    let load = Load::start(forwarder.http(), 1, 10, Duration::from_millis(50));
    topic.wait_messages(1);
    sleep(LIFETIME + Duration::from_secs(2));
    topic.kafka.proxy().cut();
    load.wait_for_more(100);
    topic.check(forwarder, &load.finish()).assert_exactly_once();
}

/// The client that asks for a topic has to log in too.
fn create_the_topic_again(topic: &Topic, forwarder: &Forwarder) {
    topic.kafka.delete_topic(&topic.name);
    let sent = points(0..10);
    forwarder.send(&sent);
    let report = topic.check(forwarder, &Checker::of(&sent));
    report.assert_exactly_once();
}

#[test]
fn kerberos_delivers_across_a_tickets_expiry() {
    // The broker is up before the first ticket is issued.
    let kdc = Kdc::start(LIFETIME);
    let mut topic = Topic::on(Kafka::with_kerberos(&kdc), 1);
    let login = format!(
        "sasl.mechanism: GSSAPI, sasl.gssapi.serviceName: kafka, sasl.gssapi.principal: {}, \
         sasl.gssapi.keyTab: {}, sasl.kerberos.min.time.before.relogin: 2000",
        Kdc::CLIENT,
        kdc.client_keytab().display()
    );
    let with_env = |config: Config, (name, value)| config.env(name, value);
    let config = (kdc.env().into_iter()).fold(publishing(&mut topic, &login), with_env);
    let forwarder = Forwarder::run(&config);
    // The later tickets must come from the keytab as it was.
    fs::write(kdc.client_keytab(), "broken").unwrap();
    deliver_across_an_expiry(&mut topic, &forwarder);
    assert!(wait_refused(&forwarder, &kdc.client_keytab()).contains("not a keytab"));
    assert!(kdc.broker_tickets() >= 2);
    create_the_topic_again(&topic, &forwarder);
}

#[test]
fn oauthbearer_serves_publishers_and_sources_across_a_tokens_expiry() {
    let issuer = KafkaIssuer::start(LIFETIME);
    let mut topic = Topic::on(Kafka::with_oauth(&issuer), 1);
    let credentials = |secret: &str| {
        format!(
            "sasl.mechanism: OAUTHBEARER, sasl.oauthbearer.token.endpoint.url: '{}/token', \
             sasl.oauthbearer.client.id: {}, sasl.oauthbearer.client.secret: '{secret}', \
             sasl.oauthbearer.extensions: 'logicalCluster=a,identityPoolId=b'",
            issuer.url(),
            KafkaIssuer::CLIENT_ID,
        )
    };
    let login = credentials(KafkaIssuer::CLIENT_SECRET);
    let consumer = properties(&mut topic, &login);
    let source = format!("sources: [{{topic: {}, consumer: {consumer}}}]", topic.name);
    let reader = Forwarder::run(&Config::new().publish_to_file(OUT).forwarder(&source));
    let forwarder = Forwarder::run(&publishing(&mut topic, &login));
    deliver_across_an_expiry(&mut topic, &forwarder);
    let count = topic.read().len();
    wait_until("the source", || reader.written(OUT).len() >= count);
    assert!(issuer.granted().len() >= 4);
    let log = forwarder.log() + &reader.log();
    assert!(!log.contains(KafkaIssuer::CLIENT_SECRET) && !log.contains("eyJ"));
    drop((forwarder, reader));

    let wrong = Forwarder::run(&publishing(&mut topic, &credentials("tr0ub4dor")));
    wrong.send(&points(0..1));
    let error = wrong.wait_error(OUT);
    assert!(error.contains("invalid_client"), "{error}");
    assert!(!wrong.log().contains("tr0ub4dor"));
    drop(wrong);

    with_entra_id(&mut topic, &issuer, &login);
    issuers::with_only_basic_and_a_private_authority(&mut topic, &issuer);
    issuers::with_a_lost_answer(&mut topic, &issuer);
}

fn with_entra_id(topic: &mut Topic, issuer: &KafkaIssuer, credentials: &str) {
    let mut last_request = |login: &str| {
        topic.name = topic.kafka.create_topic(1);
        let (forwarder, sent) = (Forwarder::run(&publishing(topic, login)), points(0..10));
        forwarder.send(&sent);
        let report = topic.check(&forwarder, &Checker::of(&sent));
        report.assert_exactly_once();
        issuer.granted().pop().unwrap()
    };
    let (_, form) = last_request(&format!("{credentials}, sasl.oauthbearer.tenant.id: t"));
    let scope = ("scope".into(), "https://127.0.0.1/.default".into());
    assert!(form.contains(&scope), "{form:?}");

    let (request, _) = last_request(&format!(
        "sasl.mechanism: OAUTHBEARER, sasl.oauthbearer.metadata.authentication.type: azure_imds, \
         sasl.oauthbearer.token.endpoint.url: '{}/identity'",
        issuer.url()
    ));
    assert!(request.starts_with("GET /identity?"), "{request}");
    assert!(request.ends_with("resource=https%3A%2F%2F127.0.0.1"));
}
