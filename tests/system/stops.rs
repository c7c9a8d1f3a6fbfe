//! A stop under load breaks no request and resends no point.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use sdp_harness::{
    Broker, Config, Forwarder, Kafka, Link, Load, PATIENCE, Signal, point, wait_until,
};

use crate::listener::raw::{ACKED, Connection, build};
use crate::ports::{inheriting, socket, start_with};

#[test]
fn a_stop_resends_nothing_while_a_sender_goes_on_and_the_broker_acks_in_half_a_second() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    kafka.proxy().set_link(Link::long(500));
    let mut forwarder = Forwarder::run(&Config::new().publish_to("out", &kafka, &topic));
    let load = Load::start(forwarder.http(), 1, 10, Duration::from_millis(10));
    wait_until("an ack", || forwarder.status("out").delivered_points > 0);
    forwarder.stop();
    let checker = load.finish();

    kafka.proxy().set_link(Link::default());
    forwarder.start();
    forwarder.wait_drained("out");
    checker.check(&kafka.read(&topic)).assert_exactly_once();
    assert!(!forwarder.log().contains("panicked"));
}

/// Keeps its connection until an answer says to close it, and never retries.
struct HttpSender {
    address: SocketAddr,
    connection: Option<BufReader<TcpStream>>,
}

impl HttpSender {
    /// Sends the head, and the body after `pause`. Returns the status line.
    fn post(&mut self, body: &str, pause: Duration) -> io::Result<String> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => BufReader::new(TcpStream::connect(self.address)?),
        };
        let (stream, length) = (connection.get_mut(), body.len());
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_nodelay(true)?;
        let head = format!("POST /v1/points HTTP/1.1\r\nContent-Length: {length}\r\n\r\n");
        stream.write_all(head.as_bytes())?;
        thread::sleep(pause);
        stream.write_all(body.as_bytes())?;

        let lines = connection.by_ref().lines();
        let head = lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
        let head: Vec<String> = head.collect::<io::Result<_>>()?;
        let length = head
            .iter()
            .find_map(|it| it.strip_prefix("content-length: "));
        let length = length.ok_or(io::ErrorKind::UnexpectedEof)?;
        connection.read_exact(&mut vec![0; length.parse().unwrap()])?;
        if !head.iter().any(|it| it == "connection: close") {
            self.connection = Some(connection);
        }
        Ok(head[0].clone())
    }
}

#[test]
fn no_http_request_breaks_through_restarts_while_the_port_is_held() {
    let [(http_socket, http), (kafka_socket, kafka)] = [socket(), socket()];
    let forwarder = Forwarder::prepare(&inheriting(http, kafka));
    let start = || start_with(&forwarder, &[&kafka_socket, &http_socket]);
    let (is_over, next_serial) = (AtomicBool::new(false), AtomicU64::new(0));
    let send = |keeps_connection: bool, pause_within_ms: u64, pause_between_ms: u64| {
        let mut sender = HttpSender {
            address: http,
            connection: None,
        };
        let mut broken = Vec::new();
        while !is_over.load(Relaxed) {
            let body = point(next_serial.fetch_add(1, Relaxed));
            match sender.post(&body, Duration::from_millis(pause_within_ms)) {
                Ok(status) if status.contains("200") => {}
                outcome => broken.push(outcome),
            }
            sender.connection.take_if(|_| !keeps_connection);
            thread::sleep(Duration::from_millis(pause_between_ms));
        }
        broken
    };
    let mut service = start();
    let broken: Vec<_> = thread::scope(|scope| {
        let senders = [
            scope.spawn(|| send(true, 0, 0)),
            scope.spawn(|| send(true, 0, 150)),
            scope.spawn(|| send(true, 50, 0)),
            scope.spawn(|| send(false, 0, 0)),
            scope.spawn(|| send(false, 50, 0)),
        ];
        for _ in 0..15 {
            let goal = next_serial.load(Relaxed) + 30;
            wait_until("more requests", || next_serial.load(Relaxed) > goal);
            service.signal(Signal::TERM);
            service.wait();
            service = start();
        }
        is_over.store(true, Relaxed);
        senders
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect()
    });
    let requests = next_serial.into_inner();
    assert!(
        broken.is_empty(),
        "{} of {requests}: {broken:?}",
        broken.len()
    );
    forwarder.wait_drained("out");
    assert_eq!(forwarder.written("out").len() as u64, requests);
}

#[test]
fn a_kafka_request_that_has_begun_to_arrive_when_the_port_closes_is_acked() {
    let mut forwarder = Forwarder::run(&Config::new().publish_to_file("out"));
    let mut connection = Connection::to(&forwarder);
    assert_eq!(connection.try_produce(&[point(0)]), Some(ACKED));
    let batch = build::batch(0, build::NO_PRODUCER, &[point(1)]);
    let request = build::produce(-1, "out", &[&batch]);
    let size = (request.len() as u32).to_be_bytes();
    connection.0.write_all(&size).unwrap();

    forwarder.signal(Signal::TERM);
    let address = forwarder.kafka_address();
    while TcpStream::connect(address).is_ok() {
        thread::sleep(Duration::from_millis(5));
    }
    connection.0.write_all(&request).unwrap();
    assert_eq!(connection.code(), ACKED);
    assert_eq!(connection.read(), None);
    assert_eq!(forwarder.wait_exit().code(), Some(0));
}
