//! The listeners' files, and the schema registry's.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::thread;

use openssl::ssl::{SslConnector, SslMethod};
use sdp_harness::{
    Certificates, Config, Forwarder, Reply, StandIn, free_port, points, run_ok, wait_until,
};
use serde_json::json;

use super::{issue, wait_none_refused, wait_refused};
use crate::listener::clients::Client::Sarama;

fn is_served_by(address: SocketAddr, authority: &Certificates) -> bool {
    let mut client = SslConnector::builder(SslMethod::tls_client()).unwrap();
    client.set_ca_file(&authority.ca).unwrap();
    let tcp = TcpStream::connect(address).unwrap();
    client.build().connect("localhost", tcp).is_ok()
}

fn tls_in(folder: &Path) -> String {
    let folder = folder.display();
    format!("tls:\n  cert-file: {folder}/server.pem\n  key-file: {folder}/server.key")
}

fn takes_token(forwarder: &Forwarder, token: &str) -> bool {
    let header = ("authorization", &*format!("Bearer {token}"));
    forwarder.http().get_with(header, "/metrics").status == 200
}

#[test]
fn both_listeners_take_a_new_certificate_and_keep_it_while_its_files_are_broken() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let [first, second, third] = ["1", "2", "3"].map(|name| issue(&path(name), 365));
    let (live, password) = (path("live"), path("password"));
    symlink("1", &live).unwrap();
    fs::write(&password, "first-word\n").unwrap();
    let login = format!(
        "sasl:\n  username: sdp\n  password-file: {}",
        password.display()
    );
    let config = Config::new().publish_to_file("out").http(&tls_in(&live));
    let forwarder = Forwarder::run(&config.kafka_listener(&tls_in(&live)).kafka_listener(&login));
    let ports = [forwarder.http().0, forwarder.kafka_address()];
    let are_served_by = |authority| ports.iter().all(|it| is_served_by(*it, authority));
    assert!(are_served_by(&first) && !is_served_by(ports[0], &second));

    // As Kubernetes does it.
    symlink("2", path("next")).unwrap();
    fs::rename(path("next"), &live).unwrap();
    wait_until("the second certificate", || are_served_by(&second));

    // A certificate that comes without its key holds up no other file.
    let (cert_file, key_file) = (live.join("server.pem"), live.join("server.key"));
    fs::copy(&third.server_cert, &cert_file).unwrap();
    fs::write(&password, "second-word\r\n").unwrap();
    let said = wait_refused(&forwarder, &cert_file);
    assert!(said.contains("is not the key of the certificate"), "{said}");
    let (sent, options) = (
        points(0..10),
        format!("-ca {} -login sdp:second-word", second.ca.display()),
    );
    Sarama.send(ports[1], "out", &sent, &options);
    forwarder.wait_drained("out");
    assert_eq!(forwarder.written("out"), sent);
    assert!(are_served_by(&second));

    // Nor does a broken file hold up a pair.
    fs::write(&password, "").unwrap();
    fs::copy(&third.server_key, &key_file).unwrap();
    wait_until("the third certificate", || are_served_by(&third));
    let said = wait_refused(&forwarder, &password);
    assert!(
        said.contains("is empty") && !said.contains("server."),
        "{said}"
    );

    let expired = issue(&path("expired"), -1);
    fs::copy(&expired.server_cert, &cert_file).unwrap();
    fs::copy(&expired.server_key, &key_file).unwrap();
    assert!(wait_refused(&forwarder, &cert_file).contains("expired on"));
    assert!(are_served_by(&third));

    fs::copy(&third.server_cert, &cert_file).unwrap();
    fs::copy(&third.server_key, &key_file).unwrap();
    fs::write(&password, "third-word").unwrap();
    wait_none_refused(&forwarder);
    let log = forwarder.log();
    assert!(!log.contains("-word") && !log.contains("PRIVATE") && !log.contains("reloaded"));
}

#[test]
fn a_new_secret_brings_no_other_change_into_force_and_is_taken_after_a_faulty_start() {
    let folder = tempfile::tempdir().unwrap();
    let [token, schema, pipe] = ["token", "schema", "pipe"].map(|it| folder.path().join(it));
    fs::write(&token, "first").unwrap();
    fs::write(&schema, "{}").unwrap();
    run_ok(Command::new("mkfifo").arg(&pipe));
    let config = Config::new()
        .publish_to_file("out")
        .publisher("out", "enabled: true")
        .forwarder(&format!("schema: {{file: {}}}", schema.display()))
        .http(&format!("metrics-token-file: {}", pipe.display()))
        .http(&format!("bearer-token-file: {}", token.display()));
    let writer = thread::spawn(move || fs::write(&pipe, "piped").map(|()| pipe));
    let mut forwarder = Forwarder::run(&config);
    let pipe = writer.join().unwrap().unwrap();

    forwarder.configure(&config.publisher("out", "path: elsewhere.ndjson"));
    fs::write(&schema, r#"{"required": ["absent"]}"#).unwrap();
    fs::write(&token, "second").unwrap();
    wait_until("the new token", || takes_token(&forwarder, "second"));
    assert!(!takes_token(&forwarder, "first") && takes_token(&forwarder, "piped"));
    // `admin` would wait for a writer.
    fs::remove_file(pipe).unwrap();
    let (header, sent) = (("authorization", "Bearer second"), points(0..1));
    assert!(forwarder.http().post_with(header, sent.concat()).status < 300);
    forwarder.wait_drained("out");
    assert_eq!(forwarder.written("out"), sent);

    fs::remove_file(&token).unwrap();
    assert!(wait_refused(&forwarder, &token).contains("cannot be read"));
    let metrics = forwarder.http().get_with(header, "/metrics").body;
    for cause in ["credential_file", "configuration"] {
        let line = format!("sdp_forwarder_unhealthy{{cause=\"{cause}\"}} 1");
        assert!(metrics.contains(&line), "{metrics}");
    }
}

#[test]
fn a_listener_that_waits_for_a_restart_follows_the_file_that_it_still_uses() {
    let folder = tempfile::tempdir().unwrap();
    let [old, new] = ["old", "new"].map(|it| folder.path().join(it));
    fs::write(&old, "old-1").unwrap();
    fs::write(&new, "new-1").unwrap();
    let with_token = |config: Config, file: &Path| {
        config.http(&format!("bearer-token-file: {}", file.display()))
    };
    let config = with_token(Config::new().publish_to_file("out"), &old);
    let mut forwarder = Forwarder::run(&config);
    let moved = with_token(config, &new).http(&format!("listen: {}", free_port()));
    forwarder.configure(&moved);
    assert_eq!(forwarder.admin(&["reload"]).code, Some(1));

    fs::write(&new, "new-2").unwrap();
    fs::write(&old, "old-2").unwrap();
    forwarder.wait_log(&format!("now using the new contents of {}", new.display()));
    wait_until("the new token", || takes_token(&forwarder, "old-2"));
    assert!(!takes_token(&forwarder, "new-2"));
    assert!(
        forwarder
            .admin(&["status", "--json"])
            .stdout
            .contains("restart_needed")
    );
}

#[test]
fn a_registry_is_asked_with_its_new_password() {
    let registry = StandIn::start(|asked| match asked.header("authorization") {
        // The user `a` and the password `b`.
        Some("Basic YTpi") => Reply::new(200, json!({"schemaType": "JSON", "schema": "{}"})),
        _ => Reply::new(401, ""),
    });
    let login = "subject: s, username: a, password-file: password";
    let schema = format!(
        "schema:\n  registry: {{url: '{}', {login}}}",
        registry.url()
    );
    let config = Config::new().publish_to_file("out").forwarder(&schema);
    let mut forwarder = Forwarder::prepare(&config.env("NO_PROXY", "127.0.0.1"));
    let password = forwarder.folder().join("password");
    fs::write(&password, "outdated").unwrap();
    forwarder.start();
    forwarder.send(&points(0..3));
    forwarder.wait_log("the registry refuses the login");
    assert_eq!(forwarder.written("out"), [""; 0]);

    fs::write(&password, "b").unwrap();
    forwarder.wait_drained("out");
    assert_eq!(forwarder.written("out"), points(0..3));
}
