//! `forwarder.http.metrics-listen`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use sdp_harness::{Certificates, Config, Forwarder, Http, PATIENCE, Signal, point, points};

use crate::listener::raw::{ACKED, Connection, build::NO_PRODUCER};
use crate::operations::{expect, tls_of};
use crate::ports::{inheriting, socket, start_with};

fn with_metrics_port() -> Config {
    (Config::new().publish_to_file("out")).http("metrics-listen: 0")
}

fn read_with(token: &str, port: Http) -> u16 {
    let header = ("Authorization", &*format!("Bearer {token}"));
    port.get_with(header, "/metrics").status
}

#[test]
fn it_serves_metrics_and_health_and_takes_no_point_even_with_the_senders_token() {
    let config = with_metrics_port().http("metrics-token: looking\nbearer-token: sending");
    let forwarder = Forwarder::run(&config);
    let (port, as_sender) = (
        forwarder.metrics_port(),
        ("Authorization", "Bearer sending"),
    );
    let tokens = ["looking", "sending", "other"];
    assert_eq!(tokens.map(|it| read_with(it, port)), [200, 200, 401]);
    assert_eq!(port.get("/healthz").body, "ok\n");
    let refused = port.post_with(as_sender, point(0));
    assert_eq!([refused.status, port.post("", point(0)).status], [404; 2]);
    assert!(refused.body.contains("forwarder.http.listen"));

    assert_eq!(forwarder.http().post_with(as_sender, point(1)).status, 200);
    forwarder.wait_drained("out");
    assert_eq!(forwarder.written("out"), [point(1)]);
    assert!(forwarder.is_healthy());
}

#[test]
fn with_the_http_listener_off_a_reload_gives_it_a_token_and_tls_but_no_other_address() {
    let config = with_metrics_port().http("listen: off");
    let mut forwarder = Forwarder::run(&config);
    let port = forwarder.metrics_port();
    let acked = Connection::to(&forwarder).produce(NO_PRODUCER, &points(0..7));
    assert_eq!(acked, ACKED);
    let metrics = port.get("/metrics").body;
    assert!(metrics.contains("{input=\"kafka\"} 7\n"), "{metrics}");

    let config = config.http("metrics-token: looking");
    forwarder.configure(&config);
    expect(forwarder.admin(&["reload"]), 0, &[]);
    let statuses = || [port.get("/metrics").status, read_with("looking", port)];
    assert_eq!(statuses(), [401, 200]);

    // The port stays open until the restart, so it must keep its token too.
    forwarder.configure(&config.clone().http("metrics-listen: off"));
    let waits = ["metrics-listen waits for a restart"];
    expect(forwarder.admin(&["reload"]), 1, &waits);
    assert_eq!(statuses(), [401, 200]);

    let files = Certificates::create(forwarder.folder());
    forwarder.configure(&config.http(&tls_of(&files)));
    expect(forwarder.admin(&["reload"]), 0, &[]);
    let mut curl = std::process::Command::new("curl");
    curl.args(["--fail", "--noproxy", "*", "--oauth2-bearer", "looking"]);
    curl.arg("--cacert").arg(&files.ca);
    let metrics = sdp_harness::run_ok(curl.arg(format!("https://{}/metrics", port.0)));
    assert!(metrics.contains("sdp_forwarder_healthy 1"), "{metrics}");
    assert!(port.try_post("", point(0)).is_err());
    forwarder.wait_log("accepts only HTTPS");
    assert!(forwarder.is_healthy());
    let shown = [
        "http.listen off",
        "http.metrics-listen 127.0.0.1:0",
        "http.tls.cert-file",
    ];
    let checked = expect(forwarder.execute(&["check"]), 0, &shown);
    assert!(!checked.stdout.contains("looking"));
}

#[test]
fn a_port_that_is_taken_fails_check_and_health_and_costs_no_point() {
    let (taken, address) = socket();
    let config = with_metrics_port().http(&format!("metrics-listen: {address}"));
    let mut forwarder = Forwarder::prepare(&config);
    let failed = ["FAILED forwarder.http.metrics-listen", "a free port"];
    expect(forwarder.execute(&["check", "--connect"]), 1, &failed);
    forwarder.start();
    forwarder.send(&points(0..3));
    forwarder.wait_drained("out");
    assert_eq!(forwarder.written("out"), points(0..3));
    forwarder.admin(&["reload"]);
    let cause = ["cannot listen", "forwarder.http.metrics-listen", "restart"];
    expect(forwarder.admin(&["health"]), 1, &cause);

    drop(taken);
    sdp_harness::wait_until("the port to open", || forwarder.is_healthy());
    assert_eq!(Http(address).get("/metrics").status, 200);
    let ours = ["ok forwarder.http.metrics-listen"];
    expect(forwarder.execute(&["check", "--connect"]), 0, &ours);
}

#[test]
fn a_scrape_that_comes_between_two_runs_is_answered_where_the_socket_is_held() {
    let [http, kafka] = [(); 2].map(|()| socket().1);
    let (held, address) = socket();
    let config = inheriting(http, kafka).http(&format!("metrics-listen: {address}"));
    let forwarder = Forwarder::prepare(&config);
    for _ in 0..2 {
        let mut scrape = ask_for_metrics(address);
        let mut service = start_with(&forwarder, &[&held]);
        let mut answer = String::new();
        scrape.read_to_string(&mut answer).unwrap();
        assert!(answer.contains("sdp_forwarder_healthy 1"), "{answer}");
        service.signal(Signal::KILL);
        service.wait();
    }
}

fn ask_for_metrics(address: SocketAddr) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let request = b"GET /metrics HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
    stream.write_all(request).unwrap();
    stream
}

#[test]
fn a_bad_certificate_of_that_port_alone_closes_it_and_fails_health() {
    let (free, address) = socket();
    drop(free);
    let tls = "tls: {cert-file: junk.pem, key-file: junk.pem}";
    let http = format!("listen: off\nmetrics-listen: {address}\n{tls}");
    let mut forwarder = Forwarder::prepare(&with_metrics_port().http(&http));
    std::fs::write(forwarder.folder().join("junk.pem"), "junk").unwrap();
    expect(forwarder.execute(&["check"]), 2, &["junk.pem"]);
    forwarder.start();
    let acked = Connection::to(&forwarder).produce(NO_PRODUCER, &points(0..7));
    assert_eq!(acked, ACKED);
    assert!(!forwarder.log().contains(&address.to_string()));
    expect(
        forwarder.admin(&["health"]),
        1,
        &["metrics-listen", "junk.pem"],
    );
}

#[test]
fn idle_clients_of_that_port_close_no_senders_connection() {
    let forwarder = Forwarder::run(&with_metrics_port().forwarder("max-memory: 64MiB"));
    let mut sender = TcpStream::connect(forwarder.http().0).unwrap();
    sender.set_read_timeout(Some(PATIENCE)).unwrap();
    forwarder.send(&points(0..1));
    let port = forwarder.metrics_port();
    let _idle = [(); 31].map(|()| TcpStream::connect(port.0).unwrap());
    assert_eq!(port.get("/healthz").status, 200);
    let request = b"POST /v1/points HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n{}";
    sender.write_all(request).unwrap();
    let mut answer = [0; 12];
    sender.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 200");
}
