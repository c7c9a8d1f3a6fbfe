//! From `producer` to librdkafka's properties.

use super::*;

fn producer(lines: &str) -> String {
    let start = "topic: sdp\nproducer:\n  bootstrap.servers: broker:9092";
    publisher(&format!("{start}\n{}", indented(lines, 2)))
}

fn property<'a>(publisher: &'a PublisherConfig, name: &str) -> Option<&'a str> {
    let Some(settings) = crate::destination::kafka_client(&publisher.destination) else {
        panic!("not a Kafka publisher: {publisher:?}");
    };
    settings.properties.get(name).map(Secret::expose)
}

#[track_caller]
fn assert_has(config: &Config, expected: &[(&str, &str)]) {
    for (name, value) in expected {
        assert_eq!(
            property(&config.publishers[0], name),
            Some(*value),
            "{name}"
        );
    }
}

#[test]
fn the_defaults_are_safe_and_compressed_and_partition_as_sarama_does() {
    let expected = [
        ("acks", "all"),
        ("enable.idempotence", "true"),
        ("compression.type", "lz4"),
        ("partitioner", "fnv1a_random"),
    ];
    assert_has(&load(&producer("")), &expected);
}

#[test]
fn other_clients_names_and_values_are_translated() {
    let config = load(&producer(
        "compression.codec: NONE\nmax.request.size: 256KiB\npartitioner: java\n\
         send.buffer.bytes: -1\nbuffer.memory: 1\nkey.serializer: x\nssl.ca.cert.location: ''",
    ));
    let expected = [
        ("compression.type", "none"),
        ("message.max.bytes", "262144"),
        ("partitioner", "murmur2_random"),
        ("socket.send.buffer.bytes", "0"),
    ];
    assert_has(&config, &expected);
    assert_eq!(property(&config.publishers[0], "compression.codec"), None);
    assert_notice(
        &config,
        "producer.buffer.memory, output.publishers[0].producer.key.serializer",
    );
}

#[test]
fn a_wrong_name_or_value_gives_its_line() {
    for (line, expected) in [
        ("lingre.ms: 5", "`linger.ms`?"),
        ("security-protocol: SSL", "`security.protocol`?"),
        ("sasl.password.file: x", "`sasl.password-file`?"),
        ("compression.type: lz5", "`lz4`?"),
        ("socket.timeout.ms: 1", "outside allowed range"),
        ("request.timeout.ms: 30s", "a plain number"),
        ("socket.nagle.disable: perhaps", "true or false"),
        ("metadata.broker.list: other", "sets the same thing"),
    ] {
        refuses(&producer(&format!("{line} # here")), expected);
    }
    refuses(&publisher("topic: sdp"), "`bootstrap.servers`");
    refuses(&publisher("producer: {bootstrap.servers: a}"), "`topic`");
    refuses(
        &publisher("topic: t\nproducer: {bootstrap.servers: 'a:1 b:2'} # here"),
        "HOST:PORT",
    );
}

#[test]
fn no_spelling_of_a_setting_breaks_the_delivery_promise() {
    let safe = load(&producer("")).publishers;
    for line in [
        "acks: 0",
        "acks: 1",
        "request.required.acks: 0",
        "topic.acks: 0",
        "retries: 0",
        "message.send.max.retries: 3",
        "delivery.report.only.error: true",
        "message.timeout.ms: 0",
        "delivery.timeout.ms: 100",
        "transactional.id: t",
        "enable.gapless.guarantee: true",
        "queue.buffering.max.kbytes: 1",
        "linger.ms: 60000",
    ] {
        let config = load(&producer(line));
        assert_eq!(config.publishers, safe, "{line}");
        assert_notice(&config, "is overridden");
    }
    assert_eq!(load(&producer("acks: -1")).notices, [""; 0]);
}

#[test]
fn requests_in_flight_stay_within_what_keeps_order() {
    let name = "max.in.flight.requests.per.connection";
    assert_has(&load(&producer("max.in.flight: 2")), &[(name, "2")]);
    assert_has(&load(&producer("max.in.flight: 9")), &[(name, "5")]);
    let config = load(&producer("enable.idempotence: false"));
    assert_has(&config, &[(name, "1"), ("enable.idempotence", "false")]);
}

#[test]
fn producers_inherit_key_by_key_and_an_inherited_fault_is_reported_once() {
    let config = load(
        "
output:
  default:
    kafka-producer: {bootstrap.servers: [a, 'b:1'], linger.ms: 10, retries: 0}
    pulsar-producer: {compressionType: ZLIB}
  publishers:
    - {name: one, topic: a, producer: {queue.buffering.max.ms: 20}}
    - {name: two, topic: b}
",
    );
    assert_has(
        &config,
        &[("bootstrap.servers", "a,b:1"), ("linger.ms", "20")],
    );
    assert_eq!(property(&config.publishers[1], "linger.ms"), Some("10"));
    assert_notice(&config, "line 4: output.default.kafka-producer.retries");
}

#[test]
fn event_hubs_kafka_endpoint_gets_defaults_within_its_limits() {
    for cloud in ["windows.net", "usgovcloudapi.net", "chinacloudapi.cn"] {
        let server = format!("x.servicebus.{cloud}:9093");
        let expected = [
            ("message.max.bytes", "1000000"),
            ("compression.type", "none"),
        ];
        assert_has(
            &load(&producer("").replace("broker:9092", &server)),
            &expected,
        );
    }
}

fn oauthbearer(lines: &str) -> String {
    producer(&format!(
        "security.protocol: SASL_SSL\nsasl.mechanism: OAUTHBEARER\n{lines}"
    ))
}

#[test]
fn entra_id_gets_the_token_url_and_scope_of_its_namespaces_cloud() {
    let text = oauthbearer(
        "sasl.oauthbearer.tenant.id: t\nsasl.oauthbearer.client.id: i\n\
         sasl.oauthbearer.client.secret-file: secret",
    );
    let expected = [
        (
            "sasl.oauthbearer.token.endpoint.url",
            "https://login.microsoftonline.us/t/oauth2/v2.0/token",
        ),
        (
            "sasl.oauthbearer.scope",
            "https://x.servicebus.usgovcloudapi.net/.default",
        ),
        ("sasl.oauthbearer.client.secret", "from a file"),
    ];
    let server = "x.servicebus.usgovcloudapi.net:9093";
    assert_has(&load(&text.replace("broker:9092", server)), &expected);
}

#[test]
fn the_java_clients_oauth_login_is_translated() {
    let config = load(&oauthbearer(
        "sasl.oauthbearer.token.endpoint.url: https://login.example.net/token\n\
         sasl.jaas.config: org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule \
         required clientId='i' clientSecret='s' scope='kafka' extension_logicalCluster='c';",
    ));
    let expected = [
        ("sasl.oauthbearer.client.id", "i"),
        ("sasl.oauthbearer.client.secret", "s"),
        ("sasl.oauthbearer.scope", "kafka"),
        ("sasl.oauthbearer.extensions", "logicalCluster=c"),
    ];
    assert_has(&config, &expected);
}

#[test]
fn an_oauth_login_that_cannot_work_is_refused() {
    refuses(&oauthbearer(""), "sasl.oauthbearer.token.endpoint.url");
    refuses(
        &oauthbearer("sasl.oauthbearer.tenant.id: t"),
        "sasl.oauthbearer.client.id",
    );
    refuses(
        &oauthbearer("sasl.oauthbearer.extensions: a # here"),
        "NAME=VALUE",
    );
    let both = "sasl.oauthbearer.metadata.authentication.type: azure_imds\n\
                sasl.oauthbearer.client.secret: s # here";
    refuses(&oauthbearer(both), "cannot be combined with");
}

#[test]
fn sdps_tls_names_become_paths_that_librdkafka_has_opened() {
    let site = Site::new();
    let tls = |key| {
        producer(&format!(
            "security.protocol: ssl\nssl.ca.cert.location: ca.pem\n\
             ssl.client.cert.location: client.pem\nssl.client.key.location: {key}"
        ))
    };
    let path = |name| site.path(name).display().to_string();
    let expected = [
        ("ssl.ca.location", &*path("ca.pem")),
        ("ssl.certificate.location", &path("client.pem")),
        ("ssl.key.location", &path("client.key")),
    ];
    assert_has(&site.load(&tls("client.key")), &expected);
    site.refuses(&tls("absent # here"), "cannot read");
    site.refuses(&tls("server.key"), "refused by the Kafka client");
    site.refuses(&tls("''"), "needs its key");
}

#[test]
fn a_java_store_loads_if_it_is_pem_and_otherwise_says_how_to_convert_it() {
    let site = Site::new();
    site.write("store.jks", [0xfe, 0xed, 0xfe, 0xed, 0, 0]);
    let store = |line| producer(&format!("security.protocol: SSL\n{line} # here"));
    let config = site.load(&store("ssl.truststore.location: ca.pem"));
    assert_has(
        &config,
        &[("ssl.ca.location", site.path("ca.pem").to_str().unwrap())],
    );
    site.refuses(
        &store("ssl.truststore.location: store.jks"),
        "keytool -list",
    );
    site.refuses(
        &store("ssl.keystore.location: store.jks"),
        "keytool -importkeystore",
    );
}

#[test]
fn credentials_without_their_protocol_are_warned_of() {
    let config = load(&producer(
        "security.protocol: PLAINTEXT\nsasl.username: u\nsasl.password: p\nssl.ca.location: absent",
    ));
    assert_notice(&config, "`sasl.*` settings have no effect");
    assert_notice(&config, "`ssl.*` settings have no effect");
}

#[test]
fn a_sasl_password_comes_from_the_text_a_file_or_jaas() {
    let sasl = |lines: &str| {
        producer(&format!(
            "security.protocol: SASL_SSL\nsasl.mechanism: scram-sha-512\n{lines}"
        ))
    };
    let jaas = r#"sasl.jaas.config: a.ScramLoginModule required username="u" password = "p;\"=w";"#;
    for (lines, password) in [
        ("sasl.username: u\nsasl.password: ' 01'", " 01"),
        (
            "sasl.username: u\nsasl.password-file: secret",
            "from a file",
        ),
        (jaas, "p;\"=w"),
    ] {
        let expected = [
            ("sasl.mechanism", "SCRAM-SHA-512"),
            ("sasl.username", "u"),
            ("sasl.password", password),
        ];
        assert_has(&load(&sasl(lines)), &expected);
    }
    refuses(&sasl("sasl.username: u"), "`sasl.password`");
    let unclosed = sasl("sasl.jaas.config: a.ScramLoginModule required password=\"hunter2 # here");
    assert!(!refuses(&unclosed, "JAAS").contains("hunter2"));
}

#[test]
fn kerberos_is_the_same_from_sdps_names_and_from_jaas() {
    let site = Site::new();
    let kerberos = |lines| {
        site.load(&producer(&format!(
            "security.protocol: SASL_PLAINTEXT\n{lines}"
        )))
    };
    let sdp = kerberos(
        "sasl.gssapi.keyTab: keytab\nsasl.gssapi.principal: sdp\nsasl.gssapi.realm: EXAMPLE.NET\n\
         sasl.gssapi.useKeyTab: true",
    );
    let java = kerberos(
        "sasl.jaas.config: a.Krb5LoginModule required useKeyTab=true keyTab=\"keytab\" \
         principal=\"sdp@EXAMPLE.NET\";",
    );
    let keytab = site.path("keytab");
    let expected = [
        ("sasl.mechanism", "GSSAPI"),
        ("sasl.kerberos.principal", "sdp@EXAMPLE.NET"),
        ("sasl.kerberos.keytab", keytab.to_str().unwrap()),
    ];
    assert_has(&sdp, &expected);
    assert_eq!(sdp.publishers, java.publishers);
}
