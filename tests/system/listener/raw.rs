//! A connection that sends exactly the bytes that a test gives it.

#[path = "../../../src/input/kafka/wire/tests/build.rs"]
pub mod build;

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use sdp_harness::{Forwarder, PATIENCE};

use super::OUT;

pub const ACKED: i16 = 0;
pub const CORRUPT_MESSAGE: i16 = 2;
pub const UNKNOWN_TOPIC: i16 = 3;
pub const MESSAGE_TOO_LARGE: i16 = 10;
/// NOT_ENOUGH_REPLICAS.
pub const RETRY: i16 = 19;
pub const OUT_OF_ORDER: i16 = 45;
pub const INVALID_RECORD: i16 = 87;

pub struct Connection(pub TcpStream);

impl Connection {
    pub fn to(forwarder: &Forwarder) -> Self {
        let stream = TcpStream::connect(forwarder.kafka_address()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    /// As the user `sdp`.
    pub fn logged_in(forwarder: &Forwarder, password: &str) -> Self {
        let mut connection = Self::to(forwarder);
        connection.write(&build::request(17, 0, b"\0\x05PLAIN"));
        assert!(connection.read().is_some());
        connection.write(format!("\0sdp\0{password}").as_bytes());
        assert_eq!(connection.read(), Some(Vec::new()));
        connection
    }

    pub fn write(&mut self, request: &[u8]) {
        let size = (request.len() as u32).to_be_bytes();
        self.0.write_all(&[&size, request].concat()).unwrap();
    }

    /// The next answer, or `None` if the listener closed the connection.
    #[track_caller]
    pub fn read(&mut self) -> Option<Vec<u8>> {
        let mut size = [0; 4];
        if let Err(error) = self.0.read_exact(&mut size) {
            let closed = [ErrorKind::UnexpectedEof, ErrorKind::ConnectionReset];
            assert!(closed.contains(&error.kind()), "{error}");
            return None;
        }
        let mut answer = vec![0; u32::from_be_bytes(size) as usize];
        self.0.read_exact(&mut answer).unwrap();
        Some(answer)
    }

    pub fn has_answer(&mut self) -> bool {
        self.0.set_nonblocking(true).unwrap();
        let peeked = self.0.peek(&mut [0]);
        self.0.set_nonblocking(false).unwrap();
        peeked.is_ok()
    }

    /// Sends a batch without waiting for its answer.
    pub fn submit(&mut self, producer: (i64, i32), points: &[String]) {
        self.write(&build::produce(
            -1,
            OUT,
            &[&build::batch(0, producer, points)],
        ));
    }

    /// The error code in the next answer to a Produce request of one batch.
    #[track_caller]
    pub fn code(&mut self) -> i16 {
        code_in(&self.read().expect("the listener closed the connection"))
    }

    /// `None` if the listener closed the connection.
    pub fn try_produce(&mut self, points: &[String]) -> Option<i16> {
        let request = build::produce(-1, OUT, &[&build::batch(0, build::NO_PRODUCER, points)]);
        let size = (request.len() as u32).to_be_bytes();
        self.0.write_all(&[&size[..], &request].concat()).ok()?;
        Some(code_in(&self.read()?))
    }

    #[track_caller]
    pub fn produce(&mut self, producer: (i64, i32), points: &[String]) -> i16 {
        self.submit(producer, points);
        self.code()
    }
}

fn code_in(answer: &[u8]) -> i16 {
    // An offset, a time and the throttle time follow it.
    let (_, end) = answer.split_last_chunk::<22>().unwrap();
    i16::from_be_bytes([end[0], end[1]])
}
