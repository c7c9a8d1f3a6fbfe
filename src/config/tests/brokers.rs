//! Pulsar and Event Hubs.

use super::*;

fn pulsar_text(client: &str) -> String {
    let start = "type: pulsar\ntopic: sdp\nclient:\n  serviceUrl: pulsar://broker:6650";
    publisher(&format!("{start}\n{}", indented(client, 2)))
}

fn pulsar(config: Config) -> PulsarSettings {
    let destination = &config.publishers[0].destination;
    destination.downcast::<PulsarSettings>().unwrap().clone()
}

fn event_hub_auth(lines: &str) -> EventHubAuth {
    let config = load(&publisher(&format!("type: eventhub\ntopic: hub\n{lines}")));
    let destination = &config.publishers[0].destination;
    destination
        .downcast::<EventHubSettings>()
        .unwrap()
        .auth
        .clone()
}

#[test]
fn pulsar_is_uncompressed_and_in_the_default_namespace_unless_told() {
    let settings = pulsar(load(&pulsar_text("")));
    assert_eq!(
        (&*settings.tenant, &*settings.namespace),
        ("public", "default")
    );
    assert_eq!(settings.compression, PulsarCompression::None);
    assert_eq!(settings.tls, None);

    let inherited =
        "  default: {tenant: t, pulsar-producer: {compressionType: ZSTD, sendTimeoutMs: 1}}";
    let config = load(&(pulsar_text("useTls: true\ntlsTrustCertsFilePath: ca.pem") + inherited));
    assert_notice(&config, "pulsar-producer.sendTimeoutMs");
    let settings = pulsar(config);
    assert_eq!(settings.service_url, "pulsar+ssl://broker:6650");
    assert_eq!(
        (&*settings.tenant, settings.compression),
        ("t", PulsarCompression::Zstd)
    );
    let tls = settings.tls.unwrap().contents;
    assert!(tls.authorities.is_some() && tls.verification == Default::default());
}

#[test]
fn a_pulsar_token_takes_each_of_the_java_clients_forms() {
    for line in [
        "token-file: secret",
        "authParams: file:secret",
        "token: from a file",
        "authParams: token:from a file",
        r#"authParams: '{"token": "from a file"}'"#,
    ] {
        let expected = PulsarAuth::Token(Secret::new("from a file"));
        assert_eq!(pulsar(load(&pulsar_text(line))).auth, expected, "{line}");
    }
    refuses(&pulsar_text("token: a\nauthParams: b"), "only one of");
}

#[test]
fn a_pulsar_certificate_takes_each_of_the_java_clients_forms() {
    let over_tls = |lines: &str| pulsar_text(&format!("useTls: true\n{lines}"));
    let login = "authParams: tlsCertFile:client.pem,tlsKeyFile:client.key";
    for lines in [
        login,
        "authParams: 'tlsKeyFile: client.key, tlsCertFile: client.pem'",
        r#"authParams: '{"tlsCertFile": "client.pem", "tlsKeyFile": "client.key"}'"#,
        "tlsCertificateFilePath: client.pem\ntlsKeyFilePath: client.key",
    ] {
        let plugin = "authPluginClassName: org.apache.pulsar.client.impl.auth.AuthenticationTls";
        let config = load(&over_tls(&format!("{plugin}\n{lines}")));
        assert_eq!(config.notices, [""; 0]);
        let settings = pulsar(config);
        assert_eq!(settings.auth, PulsarAuth::None);
        assert!(settings.tls.unwrap().contents.identity.is_some(), "{lines}");
    }
    assert_notice(
        &load(&over_tls("authPluginClassName: AuthenticationTls")),
        "tlsCertFile",
    );
    refuses(&pulsar_text(&format!("{login} # here")), "TLS is off");
    refuses(
        &over_tls("authParams: tlsCertFile:client.pem # here"),
        "tlsKeyFile:PATH",
    );
    refuses(
        &over_tls("tlsCertificateFilePath: client.pem"),
        "tlsKeyFilePath",
    );
    refuses(
        &over_tls("tlsCertificateFilePath: client.pem\ntlsKeyFilePath: server.key # here"),
        "does not match the client certificate",
    );
}

#[test]
fn a_pulsar_service_url_may_list_hosts() {
    let text = |url| pulsar_text("").replace("pulsar://broker:6650", url);
    for url in [
        "pulsar://a:1,b,[::1]:3",
        "pulsar://a:1, pulsar://b, [::1]:3",
    ] {
        let urls: Vec<_> = pulsar(load(&text(url))).service_urls().collect();
        assert_eq!(urls, ["pulsar://a:1", "pulsar://b", "pulsar://[::1]:3"]);
    }
    refuses(&text("pulsar://a,,b # here"), "pulsar://HOST");
    refuses(&text("pulsar://a,pulsar+ssl://b # here"), "one scheme");
}

#[test]
fn a_hashing_scheme_that_is_not_known_still_loads() {
    use sdp_formats::hash::KeyHash;
    let with = |name| {
        load(&format!(
            "{}    producer: {{hashingScheme: {name}}}",
            pulsar_text("")
        ))
    };
    assert_eq!(pulsar(load(&pulsar_text(""))).key_hash, KeyHash::JavaString);
    assert_eq!(pulsar(with("GoStringHash")).key_hash, KeyHash::GoString);
    assert_notice(&with("BoostHash"), "the default is used");
    assert_eq!(pulsar(with("BoostHash")).key_hash, KeyHash::JavaString);
}

#[test]
fn the_namespace_picks_its_clouds_authority() {
    for (ending, expected) in [
        ("windows.net", "https://login.microsoftonline.com"),
        ("usgovcloudapi.net", "https://login.microsoftonline.us"),
        ("chinacloudapi.cn", "https://login.chinacloudapi.cn"),
    ] {
        let auth = event_hub_auth(&format!(
            "entra-id: {{credential: client-secret, namespace: a.servicebus.{ending}, \
             tenant-id: t, client-id: c, client-secret: s}}"
        ));
        let EventHubAuth::ClientSecret { authority_url, .. } = auth else {
            panic!("not a client secret");
        };
        assert_eq!(authority_url, expected);
    }
}

#[test]
fn oauth2_over_plain_http_to_another_host_is_warned_of() {
    let oauth2 = |url| {
        load(&pulsar_text(&format!(
            "oauth2: {{issuer-url: '{url}', client-id: i, client-secret: s}}"
        )))
    };
    assert_notice(&oauth2("http://login.example.net"), "clear text");
    assert_eq!(oauth2("http://127.0.0.1:1").notices, [""; 0]);
}

#[test]
fn a_pulsar_topic_is_always_persistent() {
    let text = pulsar_text("");
    assert_notice(
        &load(&(text.clone() + "    topic-type: non-persistent")),
        "overridden",
    );
    refuses(
        &text.replace("sdp", "non-persistent://a/b/c # here"),
        "persistent://",
    );
    refuses(&text.replace("sdp", "a/b # here"), "TENANT/NAMESPACE/NAME");
    refuses(
        &text.replace("pulsar://broker:6650", "http://broker # here"),
        "pulsar://HOST",
    );
}

#[test]
fn a_connection_string_may_name_the_hub_and_is_never_quoted() {
    let text = |rest| {
        publisher(&format!(
            "type: eventhub\nconnection-string: Endpoint=sb://a.b/;{rest}"
        ))
    };
    let config = load(&text(
        "SharedAccessKeyName=n;SharedAccessKey=k==;EntityPath=hub",
    ));
    assert_eq!(config.publishers[0].topic.as_deref(), Some("hub"));
    refuses(&text("SharedAccessKeyName=n;SharedAccessKey=k"), "`topic`");
    let message = refuses(
        &text("SharedAccessKey=hunter2 # here"),
        "SharedAccessKeyName",
    );
    assert!(!message.contains("hunter2"));
    refuses(
        &text("Authentication=Managed Identity # here"),
        "`Authentication`",
    );
}

#[test]
fn entra_id_is_used_only_when_a_credential_is_chosen() {
    let refused =
        |lines, expected| refuses(&publisher(&format!("type: eventhub\n{lines}")), expected);
    refused("topic: hub", "exactly one of");
    refused("entra-id: {namespace: a.b}", "needs `credential`");
    refused(
        "entra-id: {credential: managed-identity, client-secret: s}",
        "cannot be combined with",
    );

    let identity = "entra-id: {credential: managed-identity, namespace: a.b, token-url: 'http://127.0.0.1:1/t'}";
    let expected = EventHubAuth::ManagedIdentity {
        namespace: "a.b".into(),
        token_url: "http://127.0.0.1:1/t".into(),
        client_id: None,
    };
    assert_eq!(event_hub_auth(identity), expected);

    let application = "entra-id: {credential: client-secret, namespace: 'sb://a.b/', tenant-id: t, \
                       client-id: c, client-secret-file: secret}";
    let expected = EventHubAuth::ClientSecret {
        namespace: "a.b".into(),
        authority_url: "https://login.microsoftonline.com".into(),
        tenant_id: "t".into(),
        client_id: "c".into(),
        client_secret: Secret::new("from a file"),
    };
    assert_eq!(event_hub_auth(application), expected);
}
