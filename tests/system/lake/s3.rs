//! The lake in a real S3-compatible server, S3Proxy, on loopback.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use sdp_harness::{
    Broker, Config, Forwarder, Kafka, Link, Mode, Proxy, Reply, S3, Signal, StandIn, bulky_point,
    free_port, run_ok, wait_until,
};
use serde_json::json;

use super::{assert_read_back, buckets, dated, feed, lake, python};

const SECRET: &str = S3::SECRET;
/// Arguments: the endpoint, and a folder to copy the bucket to, or `damage` to change a byte of
/// one file.
const CLIENT: &str = "import sys, pyarrow.fs as fs
s3 = fs.S3FileSystem(access_key='forwarder', secret_key='right-secret', region='us-east-1',
                     endpoint_override=sys.argv[1])
if sys.argv[2:] == ['damage']:
    file = next(it for it in s3.get_file_info(fs.FileSelector('points/raw/sdp', recursive=True)) if it.is_file)
    content = bytearray(s3.open_input_stream(file.path).read())
    content[40] ^= 1
    with s3.open_output_stream(file.path) as out: out.write(content)
else: fs.copy_files('points/raw/sdp', sys.argv[2], source_filesystem=s3)";

fn client(endpoint: &str) -> Command {
    let mut client = python();
    (client.args(["-c", CLIENT, endpoint])).env("AWS_EC2_METADATA_DISABLED", "true");
    client
}

#[test]
fn s3_gets_every_point_once_through_an_outage_a_wrong_secret_and_a_resend_onto_a_damaged_file() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let endpoint = format!("http://127.0.0.1:{port}");
    let config = |secret: &str| {
        let s3 = format!(
            "{{endpoint: '{endpoint}', access-key-id: forwarder, secret-access-key: {secret}}}"
        );
        lake(&format!(
            "path: s3://points/raw\nflush-max-wait-ms: 50\ns3: {s3}"
        ))
        .env("NO_PROXY", "127.0.0.1")
    };
    let mut forwarder = Forwarder::run(&config("wrong-secret"));
    forwarder.send(&dated(0..3000));
    assert!(forwarder.wait_error("lake").contains("check the endpoint"));
    let backup = folder.path().join("queue");
    run_ok(
        Command::new("cp")
            .arg("-r")
            .arg(forwarder.queue_dir().join("queues"))
            .arg(&backup),
    );

    let client = || client(&endpoint);
    let _server = S3::start(port);
    wait_until("the refusal", || {
        forwarder.wait_error("lake").contains("403")
    });
    forwarder.configure(&config(SECRET));
    forwarder.signal(Signal::HUP);
    forwarder.wait_drained("lake");
    assert_eq!(forwarder.execute(&["check", "--connect"]).code, Some(0));

    forwarder.stop();
    run_ok(client().arg("damage"));
    fs::remove_dir_all(forwarder.queue_dir()).unwrap();
    fs::create_dir(forwarder.queue_dir()).unwrap();
    fs::rename(backup, forwarder.queue_dir().join("queues")).unwrap();
    forwarder.start();
    forwarder.wait_drained("lake");
    assert_eq!(forwarder.status("lake").delivered_points, 3000);
    assert_eq!(forwarder.log().matches("bytes are kept in").count(), 1);

    // Two groups race to write the same offsets.
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(2);
    kafka.produce(&topic, 2, &dated(3000..9000));
    let racers = ["flush-size: 700", "flush-size: 450"].map(|size| {
        let source = crate::source::source(&kafka, &topic, "")
            .replace("group.id: ", &format!("group.id: {}", &size[12..]));
        Forwarder::run(
            &config(SECRET)
                .publisher("lake", size)
                .forwarder(&format!("sources: [{source}]")),
        )
    });
    for racer in &racers {
        wait_until("the topic's points", || {
            racer.status("lake").delivered_points >= 6000
        });
    }

    let copy = folder.path().join("copy");
    run_ok(client().arg(&copy));
    assert_read_back(&copy, 9000);
    assert!(!forwarder.log().contains("-secret"));
}

/// A stand-in for a bucket that has Object Lock, and credentials that may only list and write.
#[test]
fn files_carry_a_checksum_a_refusal_shows_its_cause_and_types_hold_without_the_right_to_read() {
    let (files, is_full) = (
        Arc::new(Mutex::new(Vec::new())),
        Arc::new(AtomicBool::new(true)),
    );
    let (stored, refuses) = (files.clone(), is_full.clone());
    let bucket = StandIn::start(move |asked| {
        let error = |status, code| {
            Reply::new(
                status,
                format!(
                    "<?xml version=\"1.0\"?><Error><Code>{code}</Code><Message>In its own words</Message></Error>"
                ),
            )
        };
        match &*asked.method {
            "GET" if asked.path.contains("list-type=2") => {
                Reply::new(200, "<ListBucketResult></ListBucketResult>")
            }
            "PUT" if asked.header("x-amz-checksum-sha256").is_none() => {
                error(400, "InvalidRequest")
            }
            "PUT" if refuses.load(SeqCst) => error(400, "QuotaExceeded"),
            "PUT" => {
                stored.lock().unwrap().push(asked.path);
                Reply {
                    headers: vec![("ETag", "\"1\"".into())],
                    ..Reply::new(200, "")
                }
            }
            _ => error(403, "AccessDenied"),
        }
    });
    let s3 = format!(
        "{{endpoint: '{}', access-key-id: a, secret-access-key: b}}",
        bucket.url()
    );
    let mut forwarder = Forwarder::run(
        &lake(&format!(
            "path: s3://points\nflush-max-wait-ms: 10\ns3: {s3}"
        ))
        .env("NO_PROXY", "127.0.0.1"),
    );
    forwarder.send(&[r#"{"id":1}"#.into()]);
    let error = forwarder.wait_error("lake");
    assert!(error.contains("QuotaExceeded: In its own words"), "{error}");
    is_full.store(false, SeqCst);
    forwarder.wait_drained("lake");
    forwarder.stop();

    let log = feed(&forwarder, r#"{"id":1.5}"#);
    assert!(
        log.contains("id__double") && log.contains("kept only in the queue folder"),
        "{log}"
    );
    assert_eq!(files.lock().unwrap().len(), 2);
    let checked = forwarder.execute(&["check", "--connect"]);
    assert!(
        checked.code == Some(0) && checked.stdout.contains("allow it to read the lake"),
        "{checked:?}"
    );
}

fn at(address: SocketAddr) -> Config {
    let s3 = format!(
        "{{endpoint: 'http://{address}', access-key-id: forwarder, secret-access-key: {SECRET}}}"
    );
    lake(&format!("path: s3://points/raw\ns3: {s3}")).env("NO_PROXY", "127.0.0.1")
}

#[test]
fn s3_holds_a_shared_table_and_uploads_in_parts() {
    let s3 = S3::start(free_port());
    let server = s3.address;
    let options = json!({
        "endpoint": format!("http://{server}"), "allow_http": "true", "region": "us-east-1",
        "access_key_id": "forwarder", "secret_access_key": SECRET,
    });
    buckets::two_forwarders_share_a_table(&at, server, "s3://points/raw/table", &options);
    buckets::a_slow_upload_in_parts_that_is_overtaken_adds_no_row(&at, server);
}

#[test]
fn an_upload_of_seven_megabytes_crosses_a_megabit_link_and_a_silent_one_blames_the_network() {
    let s3 = S3::start(free_port());
    let server = s3.address;
    let mut proxy = Proxy::to(server);
    proxy.set_link(Link::narrow(1_000_000));
    let config = at(proxy.address()).publisher("lake", "flush-size: 100\nsend-timeout-ms: 10000");
    let forwarder = Forwarder::run(&config);
    let send = |serials: std::ops::Range<u64>| {
        serials.for_each(|it| forwarder.send(&[bulky_point(it, 100_000)]))
    };
    send(0..100);
    forwarder.wait_drained("lake");
    assert!(
        !forwarder.log().contains("cannot write"),
        "{}",
        forwarder.log()
    );
    assert!((7_400_000..8_000_000).contains(&proxy.bytes_from_clients()));

    proxy.set(Mode::BlackHole);
    send(100..200);
    let error = forwarder.wait_error("lake");
    assert!(
        error.contains("the network") && !error.contains("credentials"),
        "{error}"
    );
}
