//! The parts of Pulsar's protocol that we need and that the pulsar crate's messages lack.
//!
//! They let a client ask about a topic without creating it, as Pulsar 3.0.7 and 3.3.1 can, and hear
//! that a topic has migrated. The numbers are those of `PulsarApi.proto`.

use pulsar::proto::base_command::Type;
use sdp_storage::wire::{put_bytes, put_varint, take_bytes, take_varint};

/// Protobuf's wire types.
const VARINT: u64 = 0;
const BYTES: u64 = 2;

const COMMAND_TYPE: u64 = 1;
const COMMAND_CONNECTED: u64 = 3;
const COMMAND_PARTITION_METADATA: u64 = 21;
const COMMAND_TOPIC_MIGRATED: u64 = 68;
const CONNECTED_FEATURE_FLAGS: u64 = 4;
const FLAG_METADATA_WITHOUT_AUTO_CREATION: u64 = 5;
const METADATA_TOPIC: u64 = 1;
const METADATA_REQUEST_ID: u64 = 2;
const METADATA_AUTO_CREATION_ENABLED: u64 = 6;
const MIGRATED_URL: u64 = 3;
const MIGRATED_TLS_URL: u64 = 4;

/// The whole frame that asks how a topic is partitioned.
pub fn partition_metadata_frame(topic: &str, may_create: bool) -> Vec<u8> {
    let (mut request, mut command) = (Vec::new(), Vec::new());
    put_nested(&mut request, METADATA_TOPIC, topic.as_bytes());
    put_number(&mut request, METADATA_REQUEST_ID, 0);
    put_number(
        &mut request,
        METADATA_AUTO_CREATION_ENABLED,
        may_create.into(),
    );
    put_number(&mut command, COMMAND_TYPE, Type::PartitionedMetadata as u64);
    put_nested(&mut command, COMMAND_PARTITION_METADATA, &request);
    let command_bytes = command.len() as u32;
    let sizes = [command_bytes + 4, command_bytes].map(u32::to_be_bytes);
    [sizes.as_flattened(), &command].concat()
}

/// Whether the frame is a broker's welcome, and says that it heeds `may_create`.
pub fn announces_asking_without_creating(frame: &[u8]) -> bool {
    let flag = || {
        let command = frame.get(8..)?;
        let connected = take_bytes(&mut value_of(command, COMMAND_CONNECTED)?)?;
        let flags = take_bytes(&mut value_of(connected, CONNECTED_FEATURE_FLAGS)?)?;
        take_varint(&mut value_of(flags, FLAG_METADATA_WITHOUT_AUTO_CREATION)?)
    };
    flag() == Some(1)
}

/// The service URLs of the cluster that a topic has migrated to. Either may be empty.
#[derive(Debug, PartialEq, Eq)]
pub struct Migration {
    pub url: String,
    pub tls_url: String,
}

/// `None` unless this one whole frame tells of a migration.
pub fn migration_in(frame: &[u8]) -> Option<Migration> {
    let migrated = take_bytes(&mut value_of(frame.get(8..)?, COMMAND_TOPIC_MIGRATED)?)?;
    let text = |field| {
        let bytes = value_of(migrated, field).and_then(|mut value| take_bytes(&mut value));
        String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned()
    };
    Some(Migration {
        url: text(MIGRATED_URL),
        tls_url: text(MIGRATED_TLS_URL),
    })
}

fn put_number(out: &mut Vec<u8>, field: u64, number: u64) {
    put_varint(out, field << 3 | VARINT);
    put_varint(out, number);
}

fn put_nested(out: &mut Vec<u8>, field: u64, bytes: &[u8]) {
    put_varint(out, field << 3 | BYTES);
    put_bytes(out, bytes);
}

/// The rest of `message`, from the field's value on.
fn value_of(mut message: &[u8], field: u64) -> Option<&[u8]> {
    loop {
        let tag = take_varint(&mut message)?;
        match tag & 7 {
            _ if tag >> 3 == field => return Some(message),
            VARINT => _ = take_varint(&mut message)?,
            BYTES => _ = take_bytes(&mut message)?,
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;
    use pulsar::message::Codec;
    use tokio_util::codec::Decoder;

    use super::*;

    #[test]
    fn the_crate_reads_the_fields_that_it_knows_of_our_frame() {
        let topic = format!("persistent://tenant/namespace/{}", "long".repeat(50));
        let mut frame = BytesMut::from(&partition_metadata_frame(&topic, false)[..]);
        assert!(!announces_asking_without_creating(&frame));
        let command = Codec.decode(&mut frame).unwrap().unwrap().command;
        assert_eq!(command.r#type(), Type::PartitionedMetadata);
        assert_eq!(command.partition_metadata.unwrap().topic, topic);
        assert!(frame.is_empty());
    }
}
