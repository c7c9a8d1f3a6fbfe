//! The service under systemd: the unit, the notify socket and reloads.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Duration;

use sdp_harness::{
    Broker, Config, Forwarder, Kafka, Load, PATIENCE, Signal, binary, point, points, run_ok,
    wait_until,
};

use crate::manual::example;

const UNIT: &str = include_str!("../../packaging/sdp-forwarder.service");

#[test]
fn systemd_finds_no_fault_in_the_unit_or_the_manuals_drop_ins_and_rates_its_exposure_2_or_less() {
    let folder = tempfile::tempdir().unwrap();
    let unit = folder.path().join("sdp-forwarder.service");
    fs::write(
        &unit,
        UNIT.replace("/usr/bin/sdp-forwarder", binary().to_str().unwrap()),
    )
    .unwrap();
    let drop_ins = [
        example("docs/service.md", "ini", "ReadWritePaths").text,
        example("docs/network.md", "ini", "HTTPS_PROXY").text,
    ];
    let drop_in_folder = unit.with_extension("service.d");
    fs::create_dir(&drop_in_folder).unwrap();
    fs::write(drop_in_folder.join("override.conf"), drop_ins.concat()).unwrap();
    let mut verify = Command::new("systemd-analyze");
    let verified = verify
        .args(["verify", "--man=no"])
        .arg(&unit)
        .output()
        .unwrap();
    let complaints = String::from_utf8_lossy(&verified.stderr);
    assert!(
        verified.status.success() && !complaints.contains("sdp-forwarder"),
        "{complaints}"
    );
    let mut security = Command::new("systemd-analyze");
    run_ok(
        security
            .args(["security", "--offline=true", "--threshold=20"])
            .arg(&unit),
    );
}

#[test]
fn systemd_hears_ready_with_the_broker_down_then_the_watchdog_a_reload_and_the_stop() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let hear = |expected: &str| {
        wait_until(expected, || {
            let mut message = [0; 1024];
            let length = systemd.recv(&mut message).unwrap();
            String::from_utf8_lossy(&message[..length]).contains(expected)
        });
    };
    let config = Config::new()
        .publish_to_nobody("out")
        .env("NOTIFY_SOCKET", &path);
    // systemd names the process that is to feed the watchdog.
    let as_systemd = [
        "sh",
        "-c",
        "WATCHDOG_USEC=600000 WATCHDOG_PID=$$ exec \"$@\"",
        "sh",
    ];
    let mut forwarder = Forwarder::prepare(&config.wrapped_in(&as_systemd));
    forwarder.start();
    hear("READY=1");
    forwarder.send(&points(0..7));
    hear("STATUS=out: retrying, 7 points queued");
    hear("WATCHDOG=1");
    forwarder.signal(Signal::HUP);
    hear("RELOADING=1");
    hear("READY=1");
    forwarder.signal(Signal::TERM);
    hear("STOPPING=1");
    assert_eq!(forwarder.wait_exit().code(), Some(0));
}

pub fn reload(forwarder: &mut Forwarder, config: &Config) {
    let reloads = |forwarder: &Forwarder| {
        forwarder
            .log()
            .matches("reloaded the configuration")
            .count()
    };
    let before = reloads(forwarder);
    forwarder.configure(config);
    forwarder.signal(Signal::HUP);
    wait_until("the reload", || reloads(forwarder) > before);
}

#[test]
fn reloads_under_load_correct_an_address_and_change_batching_without_refusing_a_point() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let base = Config::new().batching(50, 20);
    let mut forwarder = Forwarder::run(&base.clone().publish_to_nobody("out"));
    let load = Load::start(forwarder.http(), 2, 40, Duration::from_millis(5));
    forwarder.wait_error("out");
    for size in [50, 7, 200] {
        reload(
            &mut forwarder,
            &base
                .clone()
                .batching(size, 20)
                .publish_to("out", &kafka, &topic),
        );
        load.wait_for_more(2000);
    }
    let checker = load.finish();
    forwarder.wait_drained("out");
    let report = checker.check(&kafka.read(&topic));
    report.assert_at_least_once();
    assert_eq!(report.arrived, report.acknowledged);
    let metrics = forwarder.metrics();
    let mut refusals = metrics
        .lines()
        .filter(|it| it.starts_with("sdp_forwarder_refused"));
    assert!(refusals.all(|line| line.ends_with(" 0")), "{metrics}");
}

#[test]
fn a_reload_takes_a_new_token_and_a_bad_file_leaves_the_old_settings() {
    let config = Config::new().publish_to_file("out");
    let mut forwarder = Forwarder::run(&config.clone().http("bearer-token: first"));
    let http = forwarder.http();
    let post = |token| http.post_with(("Authorization", token), point(0)).status;
    reload(&mut forwarder, &config.clone().http("bearer-token: second"));
    assert_eq!([post("Bearer first"), post("Bearer second")], [401, 200]);

    forwarder.configure(&config.queue("max-byte: 1GiB"));
    forwarder.signal(Signal::HUP);
    forwarder.wait_log("did you mean `max-bytes`");
    assert_eq!([post("Bearer first"), post("Bearer second")], [401, 200]);
}

#[test]
fn check_and_run_both_refuse_a_bad_certificate_or_avro_schema_as_a_fault_of_the_configuration() {
    for (settings, cause) in [
        ("tls: {cert-file: bad, key-file: bad}", "PEM certificate"),
        ("format: avro\navro-schema: bad", "must be a record"),
    ] {
        let config = Config::new().publish_to_file("out");
        let forwarder = Forwarder::prepare(&config.kafka_listener(settings));
        fs::write(forwarder.folder().join("bad"), "\"int\"").unwrap();
        for command in ["check", "run"] {
            let finished = forwarder.execute(&[command]);
            assert_eq!(finished.code, Some(2), "{finished:?}");
            assert!(finished.stderr.contains(cause), "{finished:?}");
        }
    }
}
