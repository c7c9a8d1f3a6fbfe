//! How each destination is reached through a [`Gateway`], and how its acks are turned into errors.

use std::net::SocketAddr;

use bytes::BytesMut;
use pulsar::message::{Codec, Message as Frame};
use pulsar::proto::base_command::Type;
use pulsar::proto::{BaseCommand, CommandSendError, ServerError};
use regex::Regex;
use sdp_harness::{Broker, Certificates, Config, Dialect, Gateway};
use tokio_util::codec::{Decoder, Encoder};

use super::scene::OUT;

/// A gateway before the broker, and a publisher that goes through it.
pub fn through_gateway(config: Config, broker: &dyn Broker, topic: &str) -> (Gateway, Config) {
    let yaml = broker.publisher_yaml(topic);
    let direct = Regex::new(r"(?:127\.0\.0\.1|localhost):(\d+)").unwrap();
    let port = direct.captures(&yaml).unwrap()[1].parse().unwrap();
    let server = SocketAddr::from(([127, 0, 0, 1], port));
    let gateway = match broker.kind() {
        "kafka" => Gateway::to(server, Kafka),
        "pulsar" => Gateway::to(server, Pulsar),
        "eventhub" => Gateway::to(server, Amqp),
        _ => Gateway::to(server, Http),
    };
    let (address, ca) = (gateway.address(), gateway.ca_file());
    let (moved, ca) = (direct.replace(&yaml, &address), ca.display());
    let (yaml, trust) = match broker.kind() {
        "kafka" => (
            moved.replace("SASL_PLAINTEXT", "SASL_SSL"),
            format!("producer:\n  ssl.ca.location: {ca}"),
        ),
        "pulsar" => (
            moved.replace("pulsar://", "pulsar+ssl://"),
            format!("client:\n  tlsTrustCertsFilePath: {ca}"),
        ),
        "eventhub" => (yaml.clone(), format!("custom-endpoint: amqps://{address}")),
        _ => (
            moved.replace("http://", "https://"),
            format!("tls:\n  ca-file: {ca}"),
        ),
    };
    let mut config = config.publisher(OUT, &yaml).publisher(OUT, &trust);
    if broker.kind() == "eventhub" {
        config = config.env("SSL_CERT_FILE", gateway.ca_file());
    }
    let config = gateway.make_known(config);
    (gateway, config)
}

/// Words of the error that [`Dialect::spoil`] makes.
pub fn spoiled_ack(broker: &dyn Broker) -> &'static str {
    match broker.kind() {
        "kafka" => "disconnected before response",
        "pulsar" => OUT_OF_ORDER,
        "eventhub" => "released",
        _ => "502",
    }
}

const OUT_OF_ORDER: &str = "this broker is out of order";

fn replace_all(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    while let Some(at) = memchr::memmem::find(bytes, old) {
        bytes[at..at + old.len()].copy_from_slice(new);
    }
}

struct Kafka;

impl Dialect for Kafka {
    fn has_frames(&self) -> bool {
        true
    }

    fn advertise(&self, answer: &mut [u8], server: SocketAddr, port: u16) {
        let spell =
            |host: &str, port: u16| [host.as_bytes(), &[0, 0], &port.to_be_bytes()].concat();
        let ours = spell(Certificates::GATEWAY_NAME, port);
        replace_all(answer, &spell("127.0.0.1", server.port()), &ours);
    }

    /// Only the answer to a produce request begins with a list of one topic.
    fn spoil(&self, answer: &mut Vec<u8>) {
        const NETWORK_EXCEPTION: [u8; 2] = [0, 13];
        if let [0, 2, name_length, ..] = answer[8..] {
            let error_at = 15 + usize::from(name_length);
            answer[error_at..error_at + 2].copy_from_slice(&NETWORK_EXCEPTION);
        }
    }
}

struct Pulsar;

impl Dialect for Pulsar {
    fn has_frames(&self) -> bool {
        true
    }

    fn advertise(&self, answer: &mut [u8], _: SocketAddr, port: u16) {
        if let Some(at) = memchr::memmem::find(answer, b"+ssl://127.0.0.1:") {
            let ours = format!("+ssl://{}:{port}", Certificates::GATEWAY_NAME);
            answer[at..at + ours.len()].copy_from_slice(ours.as_bytes());
        }
    }

    fn spoil(&self, answer: &mut Vec<u8>) {
        let frame = Codec.decode(&mut BytesMut::from(&answer[..])).unwrap();
        if let Some(receipt) = frame.unwrap().command.send_receipt {
            let command = BaseCommand {
                r#type: Type::SendError as i32,
                send_error: Some(CommandSendError {
                    producer_id: receipt.producer_id,
                    sequence_id: receipt.sequence_id,
                    error: ServerError::UnknownError as i32,
                    message: OUT_OF_ORDER.into(),
                }),
                ..Default::default()
            };
            let (mut bytes, payload) = (BytesMut::new(), None);
            Codec
                .encode(Frame { command, payload }, &mut bytes)
                .unwrap();
            *answer = bytes.into();
        }
    }
}

struct Amqp;

impl Dialect for Amqp {
    fn has_tls(&self) -> bool {
        true
    }

    fn spoil(&self, answer: &mut Vec<u8>) {
        let (accepted, released) = ([0, 0x53, 0x24, 0x45], [0, 0x53, 0x26, 0x45]);
        replace_all(answer, &accepted, &released);
    }
}

struct Http;

impl Dialect for Http {
    fn spoil(&self, answer: &mut Vec<u8>) {
        replace_all(answer, b"HTTP/1.1 200", b"HTTP/1.1 502");
    }
}
