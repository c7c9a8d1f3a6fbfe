//! A broker that can do nothing but take a login and call a topic plain.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::mpsc;

use bytes::BytesMut;
use pulsar::message::{Codec, Message as Frame};
use pulsar::proto::base_command::Type;
use pulsar::proto::{BaseCommand, CommandPartitionedTopicMetadataResponse};
use tokio_util::codec::{Decoder, Encoder};

/// Its welcome has no feature flags, as an old broker's has not. One that `is_silent` answers nothing
/// after that. Returns its address, and the kinds of request that it gets.
pub fn played_broker(is_silent: bool) -> (SocketAddr, mpsc::Receiver<Type>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (asked, requests)) = (listener.local_addr().unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        for mut socket in listener.incoming().map_while(Result::ok) {
            let (mut received, mut chunk) = (BytesMut::new(), [0; 4096]);
            while let Ok(count @ 1..) = socket.read(&mut chunk) {
                received.extend_from_slice(&chunk[..count]);
                let Some(request) = Codec.decode(&mut received).unwrap() else {
                    continue;
                };
                let _ = asked.send(request.command.r#type());
                let mut command = BaseCommand::default();
                if request.command.connect.is_some() {
                    command.set_type(Type::Connected);
                    command.connected = Some(Default::default());
                } else if is_silent {
                    continue;
                } else {
                    command.set_type(Type::PartitionedMetadataResponse);
                    command.partition_metadata_response =
                        Some(CommandPartitionedTopicMetadataResponse {
                            partitions: Some(0),
                            ..Default::default()
                        });
                }
                let (payload, mut answer) = (None, BytesMut::new());
                Codec
                    .encode(Frame { command, payload }, &mut answer)
                    .unwrap();
                let _ = socket.write_all(&answer);
            }
        }
    });
    (address, requests)
}
