//! A request's header and body.
//!
//! kafka-protocol decodes every body but Produce, whose counts are nested (so bounding them is
//! parsing them) and whose versions 0 to 2 it lacks.

use kafka_protocol::messages::{
    ApiKey, FindCoordinatorRequest, InitProducerIdRequest, MetadataRequest,
    SaslAuthenticateRequest, SaslHandshakeRequest,
};
use kafka_protocol::protocol::Decodable;

use super::error::Error;
use super::reader::Reader;

/// The most that any request but Produce may be.
pub const SMALL_REQUEST_BYTES: usize = 64 * 1024;
/// In one Produce request. Each of our topics has one partition.
pub const MAX_PARTITIONS: usize = 128;
const MAX_METADATA_TOPICS: i64 = 1024;
const MAX_TOPIC_BYTES: usize = 1024;

/// Each advertised API, with its highest version. The lowest is always 0.
pub const APIS: [(ApiKey, i16); 8] = [
    // Version 13 names topics by id.
    (ApiKey::Produce, 12),
    // Never served, but librdkafka picks its message format and codecs by it.
    (ApiKey::Fetch, 11),
    (ApiKey::Metadata, 13),
    (ApiKey::FindCoordinator, 3),
    (ApiKey::SaslHandshake, 1),
    (ApiKey::ApiVersions, 4),
    (ApiKey::InitProducerId, 5),
    (ApiKey::SaslAuthenticate, 2),
];

pub struct Request<'a> {
    pub api: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
    pub body: Body<'a>,
}

pub enum Body<'a> {
    ApiVersions,
    /// In a version newer than ours, which the client may try before it knows better.
    NewerApiVersions,
    Metadata(MetadataRequest),
    Produce(Produce<'a>),
    InitProducerId(InitProducerIdRequest),
    FindCoordinator(FindCoordinatorRequest),
    SaslHandshake(SaslHandshakeRequest),
    SaslAuthenticate(SaslAuthenticateRequest),
}

pub struct Produce<'a> {
    pub acks: i16,
    pub timeout_ms: i32,
    pub partitions: Vec<Partition<'a>>,
}

pub struct Partition<'a> {
    pub topic: &'a str,
    pub index: i32,
    pub records: &'a [u8],
}

impl<'a> Request<'a> {
    pub fn parse(frame: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(frame);
        let (key, version, correlation_id) = (reader.i16()?, reader.i16()?, reader.i32()?);
        let unsupported = Error::UnsupportedApi { key, version };
        let Some(&(api, newest)) = APIS.iter().find(|(api, _)| *api as i16 == key) else {
            return Err(unsupported);
        };
        if api == ApiKey::ApiVersions && version > newest {
            return Ok(Self {
                api,
                version: 0,
                correlation_id,
                body: Body::NewerApiVersions,
            });
        }
        if !(0..=newest).contains(&version) {
            return Err(unsupported);
        }
        if api != ApiKey::Produce && frame.len() > SMALL_REQUEST_BYTES {
            return Err(Error::Malformed(
                "only a Produce request may be over 64 KiB",
            ));
        }
        let _client_id = reader.string()?;
        reader.flexible = api.request_header_version(version) >= 2;
        reader.skip_tagged_fields()?;
        let body = match api {
            ApiKey::Produce => Body::Produce(produce(reader, version)?),
            ApiKey::ApiVersions => Body::ApiVersions,
            ApiKey::Metadata => {
                if !(-1..=MAX_METADATA_TOPICS).contains(&reader.clone().length()?) {
                    return Err(Error::Malformed("it asks about more than 1024 topics"));
                }
                Body::Metadata(decode(reader, version)?)
            }
            ApiKey::InitProducerId => Body::InitProducerId(decode(reader, version)?),
            ApiKey::FindCoordinator => Body::FindCoordinator(decode(reader, version)?),
            ApiKey::SaslHandshake => Body::SaslHandshake(decode(reader, version)?),
            ApiKey::SaslAuthenticate => Body::SaslAuthenticate(decode(reader, version)?),
            _ => return Err(unsupported),
        };
        Ok(Self {
            api,
            version,
            correlation_id,
            body,
        })
    }
}

fn decode<T: Decodable>(mut reader: Reader<'_>, version: i16) -> Result<T, Error> {
    T::decode(&mut reader.rest, version).map_err(|_| Error::Malformed("its body cannot be decoded"))
}

fn produce(mut reader: Reader<'_>, version: i16) -> Result<Produce<'_>, Error> {
    if version >= 3 {
        // A transaction shows in its batches too, and is refused there.
        let _transactional_id = reader.string()?;
    }
    let (acks, timeout_ms) = (reader.i16()?, reader.i32()?);
    let mut partitions = Vec::new();
    for _ in 0..reader.length()? {
        let topic = reader
            .string()?
            .filter(|name| name.len() <= MAX_TOPIC_BYTES)
            .and_then(|name| str::from_utf8(name).ok())
            .ok_or(Error::Malformed(
                "a topic name is null, too long or not UTF-8",
            ))?;
        for _ in 0..reader.length()? {
            if partitions.len() == MAX_PARTITIONS {
                return Err(Error::Malformed("it names more than 128 partitions"));
            }
            partitions.push(Partition {
                topic,
                index: reader.i32()?,
                records: reader.bytes()?.unwrap_or_default(),
            });
            reader.skip_tagged_fields()?;
        }
        reader.skip_tagged_fields()?;
    }
    reader.skip_tagged_fields()?;
    reader.finish()?;
    Ok(Produce {
        acks,
        timeout_ms,
        partitions,
    })
}
