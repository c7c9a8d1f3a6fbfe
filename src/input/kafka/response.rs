//! Puts the size and the header in front of an answer.

use bytes::BufMut;
use kafka_protocol::messages::{ApiKey, ProduceResponse, ResponseHeader};
use kafka_protocol::protocol::Encodable;

use super::complaints::{Complaint, Hangup};
use super::wire::Request;

#[derive(Clone, Copy)]
pub struct Envelope {
    api: ApiKey,
    pub version: i16,
    correlation_id: i32,
}

impl Envelope {
    pub fn of(request: &Request<'_>) -> Self {
        Self {
            api: request.api,
            version: request.version,
            correlation_id: request.correlation_id,
        }
    }

    pub fn seal(self, body: &impl Encodable) -> Result<Vec<u8>, Hangup> {
        self.seal_with(|out| body.encode(out, self.version))
    }

    /// kafka-protocol starts at version 3.
    pub fn seal_produce(self, body: &ProduceResponse) -> Result<Vec<u8>, Hangup> {
        self.seal_with(|out| match self.version {
            0 | 1 => {
                encode_first_produce_versions(body, self.version, out);
                Ok(())
            }
            // Versions 2 and 3 differ only in the request.
            version => body.encode(out, version.max(3)),
        })
    }

    fn seal_with(
        self,
        body: impl FnOnce(&mut Vec<u8>) -> anyhow::Result<()>,
    ) -> Result<Vec<u8>, Hangup> {
        let mut out = Vec::with_capacity(128);
        out.put_u32(0);
        ResponseHeader::default()
            .with_correlation_id(self.correlation_id)
            .encode(&mut out, self.api.response_header_version(self.version))
            .and_then(|()| body(&mut out))
            .map_err(|error| {
                let cause = format_args!("cannot answer {:?} v{}: {error}", self.api, self.version);
                Hangup::because(Complaint::Unsupported, cause)
            })?;
        let size = out.len() as u32 - 4;
        out[..4].copy_from_slice(&size.to_be_bytes());
        Ok(out)
    }
}

fn encode_first_produce_versions(body: &ProduceResponse, version: i16, out: &mut Vec<u8>) {
    out.put_u32(body.responses.len() as u32);
    for topic in &body.responses {
        out.put_u16(topic.name.len() as u16);
        out.put_slice(topic.name.as_bytes());
        out.put_u32(topic.partition_responses.len() as u32);
        for partition in &topic.partition_responses {
            out.put_i32(partition.index);
            out.put_i16(partition.error_code);
            out.put_i64(partition.base_offset);
        }
    }
    if version == 1 {
        out.put_i32(body.throttle_time_ms);
    }
}
