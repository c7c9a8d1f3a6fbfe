//! `check --connect` passes only if the service would accept and deliver.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};

use sdp_harness::{Broker, Certificates, Config, Finished, Forwarder, Kafka, SmallDisk, points};

use super::{expect, tls_of};

const NOBODY: u32 = 65534;

fn plain() -> Config {
    Config::new().publish_to_file("out")
}

fn connect(forwarder: &Forwarder) -> Finished {
    forwarder.execute(&["check", "--connect"])
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

#[test]
fn a_listeners_certificate_must_be_in_date_and_name_the_advertised_host() {
    let folder = tempfile::tempdir().unwrap();
    let lasting = |days, advertise| {
        let tls = tls_of(&Certificates::lasting(folder.path(), days));
        let settings = format!("{tls}\nadvertise: {advertise}:9");
        Forwarder::prepare(&plain().kafka_listener(&settings))
    };
    let passed = expect(connect(&lasting(100, "localhost")), 0, &[]);
    assert!(!passed.stdout.contains("the certificate"), "{passed:?}");
    expect(connect(&lasting(100, "127.0.0.1")), 0, &[]);
    let unnamed = ["FAILED forwarder.kafka", "sdp.example", "is not valid for"];
    expect(connect(&lasting(100, "sdp.example")), 1, &unnamed);
    let expired = ["FAILED", "server.pem expired on", "renew it"];
    expect(connect(&lasting(-1, "localhost")), 1, &expired);

    let mut soon = lasting(10, "localhost");
    expect(connect(&soon), 0, &["warning", "server.pem expires on"]);
    soon.start();
    let left = soon.metric(&["certificate_expiry_timestamp_seconds", "server.pem"])
        - soon.metric(&["start_time_seconds"]);
    assert_eq!((left / 86_400.0).round(), 10.0);
    assert!(soon.log().contains("server.pem expires on"));
}

#[test]
fn the_queue_folder_must_take_files_and_its_disk_should_hold_max_bytes() {
    let forwarder = Forwarder::prepare(&plain());
    expect(connect(&forwarder), 0, &["ok forwarder.queue.dir"]);
    assert_eq!(fs::read_dir(forwarder.folder()).unwrap().count(), 1);
    fs::write(forwarder.queue_dir(), "").unwrap();
    expect(
        connect(&forwarder),
        1,
        &["FAILED forwarder.queue.dir", "name a folder"],
    );

    let small = Forwarder::prepare_on(&plain(), SmallDisk::new(8));
    expect(connect(&small), 0, &["warning", "lower max-bytes"]);
    small.disk().fill();
    expect(
        connect(&small),
        1,
        &["FAILED forwarder.queue.dir", "free some space"],
    );
}

#[test]
fn a_port_must_be_free_or_the_services_own() {
    let mut forwarder = Forwarder::run(&plain());
    expect(connect(&forwarder), 0, &["ok forwarder.http"]);
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    forwarder.configure(&plain().http(&format!("listen: {}", other.local_addr().unwrap())));
    expect(
        connect(&forwarder),
        1,
        &["FAILED forwarder.http", "a free port"],
    );
}

#[test]
fn a_secret_must_be_readable_by_the_services_user() {
    let forwarder = Forwarder::prepare(&plain().http("bearer-token-file: token"));
    let (folder, token) = (forwarder.folder(), forwarder.folder().join("token"));
    let set_mode = |mode| fs::set_permissions(&token, Permissions::from_mode(mode)).unwrap();
    fs::write(&token, "secret").unwrap();
    set_mode(0o000);
    if is_root() {
        chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
        expect(forwarder.execute(&["check"]), 0, &[]);
    }
    let said = [
        "bearer-token-file",
        "let the service's user or group read it",
    ];
    expect(connect(&forwarder), 2, &said);
    set_mode(0o644);
    expect(connect(&forwarder), 0, &["as user"]);
}

#[test]
fn a_path_that_is_read_only_for_the_service_alone_fails_the_check_and_the_reload() {
    let data = tempfile::tempdir().unwrap();
    let config = plain();
    let mut forwarder = Forwarder::run(&config.clone().with_read_only(data.path()));
    let data = data.path().display();
    forwarder.configure(&config.publisher("out", &format!("path: {data}/out")));
    let advice = format!("ReadWritePaths={data}");
    expect(connect(&forwarder), 1, &[&advice]);
    expect(forwarder.admin(&["reload"]), 2, &[&advice]);
    forwarder.send(&points(0..1));
    expect(forwarder.admin(&["drain"]), 0, &[]);
    assert_eq!(forwarder.written("out"), points(0..1));
}

#[test]
fn kafka_must_grant_write_and_gets_no_message() {
    let mut kafka = Kafka::with_acls();
    let topic = kafka.create_topic(2);
    let forwarder = Forwarder::prepare(&Config::new().publish_to("out", &kafka, &topic));
    kafka.allow(&topic, "DESCRIBE");
    expect(connect(&forwarder), 1, &["FAILED out", "an ACL for Write"]);
    kafka.allow(&topic, "WRITE");
    let passed = expect(connect(&forwarder), 0, &["ok out"]);
    assert!(!passed.stdout.contains("may write"), "{passed:?}");
    kafka.set_lacking_replica(&topic, 1, true);
    expect(
        connect(&forwarder),
        0,
        &["partition 1 has a replica out of sync"],
    );
    assert_eq!(kafka.read(&topic), []);
}
