//! Finds a topic's brokers and opens a producer on each partition.

use std::collections::HashSet;
use std::path::Path;

use futures::{StreamExt, TryStreamExt, stream};
use openssl::x509::X509;
use pulsar::compression::Compression;
use pulsar::{
    BrokerAddress, ConnectionRetryOptions, OperationRetryOptions, Producer, ProducerOptions, Pulsar,
};
use url::Url;

use super::auth;
use super::executor::{NEVER, NoRetries};
use super::probe::{Access, Probe};
use super::{PulsarCompression, PulsarSettings};
use crate::logging::printable;

const PARTITIONS_OPENED_AT_ONCE: usize = 8;

pub struct Producers {
    by_partition: Vec<Producer<NoRetries>>,
    /// The lowest `maxMessageSize` among the partitions' brokers.
    pub max_message_bytes: usize,
}

impl Producers {
    pub async fn open(
        settings: &PulsarSettings,
        topic: &str,
        executor: NoRetries,
    ) -> Result<Self, String> {
        let access = Access {
            settings,
            trusted_pem: settings
                .trust_certs_file
                .as_deref()
                .map(trusted_pem)
                .transpose()?,
            credentials: auth::credentials(&settings.auth).await?,
        };
        let url =
            &Url::parse(&settings.service_url).map_err(|error| format!("serviceUrl: {error}"))?;
        let partitions = count_partitions(&access, url, topic)
            .await
            .map_err(|error| at(url, &error))?;

        let client = client(&access, url, executor)
            .await
            .map_err(|error| at(url, &error.to_string()))?;
        let name = fresh_name()?;
        let topics = (0..partitions.max(1)).map(|partition| match partitions {
            0 => topic.to_owned(),
            _ => format!("{topic}-partition-{partition}"),
        });
        let (by_partition, brokers): (Vec<_>, HashSet<_>) = stream::iter(topics)
            .map(|topic| producer(&client, topic, &name, settings.compression))
            .buffered(PARTITIONS_OPENED_AT_ONCE)
            .try_collect()
            .await?;
        crate::destination::nagle::turn_off();

        // Asked last: a broker that restarts with another limit after this ends the connection.
        let mut max_message_bytes = usize::MAX;
        for broker in brokers {
            let behind = broker.proxy.then_some(broker.broker_url.as_str());
            let probe = Probe::open(&access, &broker.url, behind)
                .await
                .map_err(|error| at(&broker.url, &error))?;
            max_message_bytes =
                max_message_bytes.min(probe.max_message_bytes.unwrap_or(usize::MAX));
        }
        Ok(Self {
            by_partition,
            max_message_bytes,
        })
    }

    pub fn at(&mut self, slot: u32) -> Option<&mut Producer<NoRetries>> {
        let partition = (slot as usize).checked_rem(self.by_partition.len())?;
        self.by_partition.get_mut(partition)
    }
}

async fn count_partitions(access: &Access<'_>, url: &Url, topic: &str) -> Result<u32, String> {
    let mut probe = Probe::open(access, url, None).await?;
    probe
        .partitions(topic)
        .await
        .map_err(|error| format!("{topic}: {error}"))
}

async fn client(
    access: &Access<'_>,
    url: &Url,
    executor: NoRetries,
) -> Result<Pulsar<NoRetries>, pulsar::Error> {
    let mut builder = Pulsar::builder(url.as_str(), executor)
        .with_connection_retry_options(ConnectionRetryOptions {
            max_retries: 0,
            connection_timeout: NEVER,
            ..Default::default()
        })
        .with_operation_retry_options(OperationRetryOptions {
            max_retries: Some(0),
            operation_timeout: NEVER,
            ..Default::default()
        })
        .with_allow_insecure_connection(access.settings.allow_insecure_tls)
        .with_tls_hostname_verification_enabled(access.settings.verify_hostname);
    if let Some(pem) = &access.trusted_pem {
        builder = builder.with_certificate_chain(pem.clone());
    }
    if let Some(credentials) = &access.credentials {
        builder = builder.with_auth(credentials.clone());
    }
    builder.build().await
}

async fn producer(
    client: &Pulsar<NoRetries>,
    topic: String,
    name: &str,
    compression: PulsarCompression,
) -> Result<(Producer<NoRetries>, BrokerAddress), String> {
    let options = ProducerOptions {
        block_queue_if_full: true,
        compression: match compression {
            PulsarCompression::None => None,
            PulsarCompression::Lz4 => Some(Compression::Lz4(Default::default())),
            PulsarCompression::Zlib => Some(Compression::Zlib(Default::default())),
            PulsarCompression::Zstd => Some(Compression::Zstd(Default::default())),
        },
        ..Default::default()
    };
    let broker = client.lookup_topic(&topic).await.map_err(|error| {
        let cause = printable(&format!("{topic}: {error}"));
        format!("cannot reach the Pulsar broker of {cause}; check the namespace and the address that the broker advertises")
    })?;
    let builder = client
        .producer()
        .with_topic(&topic)
        .with_name(name)
        .with_options(options);
    let producer = builder
        .build()
        .await
        .map_err(|error| at(&broker.url, &format!("{topic}: {error}")))?;
    Ok((producer, broker))
}

/// The crate numbers each new producer's messages from zero. Under a name that it has seen, a
/// deduplicating topic would take them for resends and discard them.
fn fresh_name() -> Result<String, String> {
    let mut random = [0; 16];
    openssl::rand::rand_bytes(&mut random)
        .map_err(|error| format!("no random numbers: {error}"))?;
    Ok(format!(
        "sdp-forwarder-{:032x}",
        u128::from_le_bytes(random)
    ))
}

/// Only the file's certificates: the crate fails on anything else in it.
fn trusted_pem(path: &Path) -> Result<Vec<u8>, String> {
    let read = || {
        let certificates = X509::stack_from_pem(&std::fs::read(path)?)?;
        anyhow::ensure!(!certificates.is_empty(), "it holds no PEM certificate");
        let blocks: Result<Vec<_>, _> = certificates
            .iter()
            .map(|certificate| certificate.to_pem())
            .collect();
        Ok(blocks?.concat())
    };
    read().map_err(|error| format!("cannot use tlsTrustCertsFilePath {path:?}: {error}"))
}

fn at(url: &Url, error: &str) -> String {
    let port = url
        .port()
        .map(|port| format!(":{port}"))
        .unwrap_or_default();
    printable(&format!(
        "Pulsar at {}{port}: {error}",
        url.host_str().unwrap_or_default()
    ))
}
