//! AMQP in a WebSocket, directly and through a proxy.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::mpsc;

use openssl::base64::encode_block;
use sdp_harness::{
    Config, ConnectProxy, EventHub, Forwarder, Mode, Proxy, Reply, StandIn, points, wait_until,
};
use serde_json::json;

use super::{Site, assert_says, refusal, wait_cause};

impl Site {
    fn over_websockets(&self) -> Config {
        self.config().publisher("out", "transport: websockets")
    }

    fn asking_for_websockets(&self) -> Config {
        let text = self.namespace.connection_string() + ";TransportType=AmqpWebSockets";
        (self.config()).publisher("out", &format!("connection-string: {text}"))
    }
}

#[test]
fn a_hundred_thousand_points_pass_a_proxy_that_allows_only_connect() {
    let site = Site::new();
    let proxy = ConnectProxy::to(site.namespace.port());
    let login = format!("{}:{}", ConnectProxy::USERNAME, ConnectProxy::PASSWORD);
    let (login, port) = (encode_block(login.as_bytes()), site.namespace.port());
    let mut plain = TcpStream::connect(proxy.address).unwrap();
    let request = format!("GET http://localhost:{port}/ HTTP/1.0");
    write!(
        plain,
        "{request}\r\nProxy-Authorization: Basic {login}\r\n\r\n"
    )
    .unwrap();
    let answer = BufReader::new(plain).lines().next().unwrap().unwrap();
    assert_says(&answer, " 403 ");

    let config = site.over_websockets().batching(500, 50);
    let forwarder = Forwarder::run(&config.env("HTTPS_PROXY", proxy.url_with_login()));
    let sent = points(0..100_000);
    sent.chunks(5000).for_each(|part| forwarder.send(part));
    site.report(&forwarder, &sent).assert_exactly_once();
    let counts = ["connections", "webSockets"].map(|name| site.namespace.count(name));
    assert_eq!(counts, [proxy.tunnels(); 2]);
    assert!(!forwarder.log().contains(ConnectProxy::PASSWORD));
}

#[test]
fn the_connection_string_picks_the_transport_unless_the_publisher_does() {
    for (setting, web_sockets) in [("topic: hub-1", 1), ("transport: AMQP", 0)] {
        let site = Site::new();
        site.assert_delivers(&site.asking_for_websockets().publisher("out", setting));
        assert_eq!(site.namespace.count("webSockets"), web_sockets, "{setting}");
    }
}

#[test]
fn the_environments_proxy_is_not_for_plain_amqp_or_for_a_host_in_no_proxy() {
    let proxy = StandIn::start(|_| Reply::new(403, ""));
    let site = Site::new();
    site.assert_delivers(&site.config().env("HTTPS_PROXY", proxy.url()));
    let site = Site::new();
    let config = site.over_websockets().env("HTTPS_PROXY", proxy.url());
    assert_says(&refusal(&config), "have the proxy allow CONNECT");
    site.assert_delivers(&config.env("NO_PROXY", "other.example, localhost"));
}

#[test]
fn a_proxy_is_asked_for_port_443_with_the_password_as_it_was_typed() {
    const PASSWORD: &str = "p@ss: 100%/+#é";
    let (asked, requests) = mpsc::channel();
    let proxy = StandIn::start(move |request| {
        asked.send(request).unwrap();
        Reply::new(407, "")
    });
    let publisher = format!(
        "type: eventhub\ntopic: hub\n\
         connection-string: Endpoint=sb://localhost/;SharedAccessKeyName=a;SharedAccessKey=b\n\
         proxy: {{url: '{}', username: 'CORP\\me', password: '{PASSWORD}'}}",
        proxy.url()
    );
    let output = refusal(&Config::new().publisher("out", &publisher));
    assert_says(&output, "check the proxy's user and password");
    assert!(!output.contains("ss: 100") && !output.contains("p%40ss"));

    let request = requests.try_recv().unwrap();
    assert_eq!(
        [&request.method, &request.path],
        ["CONNECT", "localhost:443"]
    );
    let login = encode_block(format!("CORP\\me:{PASSWORD}").as_bytes());
    let expected = format!("Basic {login}");
    assert_eq!(request.header("proxy-authorization"), Some(&*expected));
}

#[test]
fn the_publishers_proxy_also_carries_the_request_to_entra_id() {
    let site = Site::new();
    let proxy = StandIn::start(|request| Reply::new(403, json!({"error": request.path})));
    let config = site.with_client_secret(EventHub::CLIENT_SECRET);
    let config = config.publisher("out", &format!("proxy: {{url: '{}'}}", proxy.url()));
    let output = refusal(&config);
    assert_says(
        &output,
        &format!("403 Forbidden: {}/", site.namespace.http_url()),
    );
    assert_eq!(site.namespace.count("tokenRequests"), 0);
}

#[test]
fn a_proxys_password_may_come_from_a_file_and_is_never_printed() {
    let site = Site::new();
    let proxy = ConnectProxy::to(site.namespace.port());
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("password");
    fs::write(&file, format!("{}\r\n", ConnectProxy::PASSWORD)).unwrap();
    let (address, username) = (proxy.address, ConnectProxy::USERNAME);
    let with = |proxy: String| site.config().publisher("out", &format!("proxy: {proxy}"));
    site.assert_delivers(&with(format!(
        "{{url: 'http://{address}', username: {username}, password-file: {file:?}}}"
    )));
    assert_eq!(
        (proxy.tunnels(), site.namespace.count("webSockets")),
        (1, 1)
    );

    let wrong = format!("http://{username}:hunter2@{address}");
    for (config, expected) in [
        (
            site.over_websockets().env("HTTPS_PROXY", &wrong),
            "check the proxy's user and password",
        ),
        (with(format!("{{url: '{wrong}'}}")), "as `username` and"),
        (with(wrong.clone()), "proxy"),
        (
            with(format!("{{url: 'http://{address}'}}")),
            "set a user and a password for the proxy",
        ),
    ] {
        let finished = Forwarder::prepare(&config).execute(&["check", "--connect"]);
        assert_ne!(finished.code, Some(0), "{finished:?}");
        let output = finished.stdout + &finished.stderr;
        assert_says(&output, expected);
        assert!(!output.contains("hunter2"), "{output}");
    }
}

#[test]
fn an_unanswered_tunnel_or_upgrade_is_named_and_asked_for_again() {
    let site = Site::new();
    (site.namespace).configure(json!({"unansweredUpgrades": 1}));
    let proxy = ConnectProxy::to(site.namespace.port());
    let mut way = Proxy::to(proxy.address);
    way.set(Mode::BlackHole);
    let url =
        (proxy.url_with_login()).replace(&proxy.address.to_string(), &way.address().to_string());
    let config = site.over_websockets().env("HTTPS_PROXY", url);
    let forwarder = Forwarder::run(&config.publisher("out", "send-timeout-ms: 3000"));
    let sent = points(0..50);
    forwarder.send(&sent);
    wait_until("a first try", || way.bytes_from_clients() > 0);
    way.set(Mode::Forward);

    wait_cause(&forwarder, "for a tunnel");
    wait_cause(&forwarder, "for a WebSocket");
    site.report(&forwarder, &sent).assert_exactly_once();
    assert_eq!(way.connections(), 3);
}
