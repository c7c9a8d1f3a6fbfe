//! Ports that stay open through a restart, and the order of a stop.

use std::collections::HashSet;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use sdp_harness::{
    Broker, Checker, Config, Forwarder, Http, Kafka, PATIENCE, Process, SaramaLoad, Signal,
    free_port, point, points, wait_until,
};

use crate::listener::raw::{ACKED, Connection, build::NO_PRODUCER};

/// Starts the service as systemd does, with these sockets from descriptor 3 on.
pub fn start_with(forwarder: &Forwarder, sockets: &[&TcpListener]) -> Process {
    let mut command = forwarder.command(&["run"]);
    command.env("LISTEN_FDS", sockets.len().to_string());
    command.stderr(std::fs::File::create(forwarder.folder().join("stderr")).unwrap());
    // Clear of the numbers that they are moved to.
    let copy = |socket: &&TcpListener| rustix::io::fcntl_dupfd_cloexec(socket, 100).unwrap();
    let copies: Vec<_> = sockets.iter().map(copy).collect();
    let hand_over = move || {
        for (copy, number) in copies.iter().zip(3..) {
            // SAFETY: only the child's own descriptors are touched.
            unsafe { libc::dup2(copy.as_raw_fd(), number) };
        }
        Ok(())
    };
    // SAFETY: the closure makes system calls and allocates nothing.
    unsafe { command.pre_exec(hand_over) };
    Process::spawn(command)
}

pub fn inheriting(http: SocketAddr, kafka: SocketAddr) -> Config {
    (Config::new().publish_to_file("out"))
        .http(&format!("listen: {http}"))
        .kafka_listener(&format!("listen: {kafka}"))
        .wrapped_in(&["sh", "-c", "LISTEN_PID=$$ exec \"$@\"", "sh"])
}

pub fn socket() -> (TcpListener, SocketAddr) {
    let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
    (TcpListener::bind(address).unwrap(), address)
}

#[test]
fn sdp_is_served_while_the_http_port_is_taken_and_that_port_opens_once_it_is_free() {
    let (taken, http) = socket();
    let config = (Config::new().publish_to_file("out")).http(&format!("listen: {http}"));
    let mut forwarder = Forwarder::run(&config);
    assert_eq!(
        Connection::to(&forwarder).produce(NO_PRODUCER, &points(0..3)),
        ACKED
    );
    wait_until("the points", || forwarder.written("out") == points(0..3));
    let health = forwarder.admin(&["health"]);
    assert_eq!(health.code, Some(1), "{health:?}");
    assert!(
        health.stdout.contains("forwarder.http.listen"),
        "{health:?}"
    );
    // The wait for the port must not hold up a stop.
    forwarder.restart();

    drop(taken);
    wait_until("the port to open", || forwarder.is_healthy());
    assert_eq!(Http(http).post("", point(3)).status, 200);
}

#[test]
fn a_start_fails_if_it_lacks_sdps_port_or_its_only_port() {
    let (_taken, address) = socket();
    let (plain, listen) = (
        Config::new().publish_to_file("out"),
        format!("listen: {address}"),
    );
    for config in [
        plain.clone().kafka_listener(&listen),
        plain.kafka_listener("listen: off").http(&listen),
    ] {
        let finished = Forwarder::prepare(&config).execute(&["run"]);
        assert_eq!(finished.code, Some(1), "{finished:?}");
        assert!(finished.stderr.contains("cannot listen"), "{finished:?}");
    }
}

#[test]
fn sarama_gives_up_on_nothing_through_stops_and_crashes_while_its_socket_is_held_open() {
    let [(http_socket, http), (kafka_socket, kafka)] = [socket(), socket()];
    let forwarder = Forwarder::prepare(&inheriting(http, kafka));
    let mut service = start_with(&forwarder, &[&kafka_socket, &http_socket]);
    let load = SaramaLoad::start(kafka, "out", 0, 1000);
    for signal in [Signal::TERM, Signal::KILL] {
        load.wait_for_more(500);
        service.signal(signal);
        service.wait();
        // Longer than Sarama tries a closed port.
        std::thread::sleep(Duration::from_secs(3));
        service = start_with(&forwarder, &[&http_socket, &kafka_socket]);
    }
    load.wait_for_more(500);
    let (acked, lost) = load.finish();
    assert_eq!(lost, 0);
    assert_eq!(Http(http).get("/healthz").status, 200);
    forwarder.wait_drained("out");
    let written: HashSet<String> = forwarder.written("out").into_iter().collect();
    assert!(acked.iter().all(|&serial| written.contains(&point(serial))));
}

#[test]
fn systemd_is_handed_each_listener_and_told_to_drop_a_socket_that_matches_none() {
    let [(stale_socket, stale), (_, http), (kafka_socket, kafka)] = [socket(), socket(), socket()];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let config = inheriting(http, kafka).env("NOTIFY_SOCKET", &path);
    let forwarder = Forwarder::prepare(&config.env("LISTEN_FDNAMES", "kafka:http"));
    let _service = start_with(&forwarder, &[&stale_socket, &kafka_socket]);
    drop(stale_socket);
    let hear = || {
        let mut message = [0; 1024];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).into_owned()
    };
    assert_eq!(hear(), "FDSTOREREMOVE=1\nFDNAME=kafka\n");
    for address in [http, kafka] {
        let name = format!("127.0.0.1_{}", address.port());
        assert_eq!(hear(), format!("FDSTORE=1\nFDNAME={name}\n"));
    }
    assert_eq!(hear(), "READY=1\n");
    wait_until("the stale port to close", || {
        TcpStream::connect(stale).is_err()
    });
    assert_eq!(Http(http).post("", point(0)).status, 200);
}

#[test]
fn a_stop_with_the_broker_hung_takes_points_to_the_end_and_keeps_every_one() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let config = Config::new().publish_to("out", &kafka, &topic);
    let mut forwarder = Forwarder::run(&config.forwarder("shutdown-timeout-ms: 8000"));
    forwarder.send(&[point(0)]);
    forwarder.wait_drained("out");
    kafka.set_silent(true);
    let (mut connection, _idle) = (Connection::to(&forwarder), Connection::to(&forwarder));
    assert_eq!(connection.produce(NO_PRODUCER, &[point(1)]), ACKED);
    forwarder.signal(Signal::TERM);
    forwarder.wait_log("stopping");

    forwarder.send(&[point(2)]);
    let (mut acked, mut last_ack) = (3, Instant::now());
    while connection.try_produce(&[point(acked)]) == Some(ACKED) {
        (acked, last_ack) = (acked + 1, Instant::now());
        std::thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(forwarder.wait_exit().code(), Some(0));
    // It takes under a second; the rest is slack for a loaded machine.
    let gap = last_ack.elapsed();
    println!("{gap:?} from the last ack to the exit");
    assert!(
        acked > 3 && gap < Duration::from_secs(4),
        "{acked}, {gap:?}"
    );

    kafka.set_silent(false);
    forwarder.start();
    forwarder.wait_drained("out");
    // A point that was stored without an answer would count as altered.
    let report = Checker::of(&points(0..acked)).check(&kafka.read(&topic));
    assert_eq!((report.lost, report.altered), (0, 0));
}
