//! The calls into azeventhubs, and what their results mean.

use std::sync::Arc;
use std::time::Duration;

use azeventhubs::authorization::{AzureNamedKeyCredential, AzureSasCredential};
use azeventhubs::producer::{
    CreateBatchOptions, EventDataBatch, EventHubProducerClient, EventHubProducerClientOptions,
    SendEventOptions, TryAddError,
};
use azeventhubs::{BasicRetryPolicy, EventHubConnectionOptions, EventHubsRetryOptions, MaxRetries};
use tokio::time::Instant;

use super::event::event_of;
use super::partitioning::Route;
use super::target::{Login, Target};
use crate::destination::nagle;
use crate::logging::printable;
use sdp_formats::message::Message;

/// The crate renews a token only at the moment it expires, so the client is replaced before
/// that. Its signatures last 30 minutes, which is also when the service drops an idle link.
const MAX_CLIENT_AGE: Duration = Duration::from_secs(20 * 60);
const MIN_CLIENT_AGE: Duration = Duration::from_secs(1);
/// The crate insists on a timeout. Delivery's is the one that counts.
const TRY_TIMEOUT: Duration = Duration::from_secs(3600);
/// Stands in when a link states no limit, or an absurd one.
const MAX_TRANSFER_BYTES: u64 = 20 << 20;
const LIVENESS_PERIOD: Duration = Duration::from_millis(100);

pub struct Client {
    producer: EventHubProducerClient<BasicRetryPolicy>,
    /// Names the hub in errors.
    hub: String,
    partitions: Vec<Arc<str>>,
    pub link_limit_bytes: usize,
    pub renew_at: Instant,
}

pub enum Outcome {
    Accepted,
    TooLarge(String),
}

/// Messages that travel together, and are stored or refused together.
pub struct Transfer {
    route: Route,
    batch: EventDataBatch,
}

impl Client {
    /// Success means that the hub exists and that the credentials may send to it.
    pub async fn open(target: &Target) -> Result<Self, String> {
        let started = Instant::now();
        let name = format!("event hub {}/{}", target.namespace, target.hub);
        let (namespace, hub, options) = (&target.namespace, &target.hub, options(target));
        let mut age = MAX_CLIENT_AGE;
        let mut producer = match &target.login {
            Login::Key { name, key } => {
                let key = AzureNamedKeyCredential::new(name, key.expose());
                EventHubProducerClient::new_from_named_key_credential(namespace, hub, key, options)
                    .await
            }
            Login::Signature(signature) => {
                let signature = AzureSasCredential::new(signature.expose());
                EventHubProducerClient::new_from_sas_credential(namespace, hub, signature, options)
                    .await
            }
            Login::Entra(identity) => {
                let token = identity.fetch_token().await?;
                age = (token.time_left() / 2).clamp(MIN_CLIENT_AGE, MAX_CLIENT_AGE);
                EventHubProducerClient::new_from_credential(namespace, hub, token, options).await
            }
        }
        .map_err(|error| explain(&name, "cannot connect", &error))?;

        let link_limit = producer
            .create_batch(CreateBatchOptions::new())
            .await
            .map_err(|error| explain(&name, "cannot open a link", &error))?
            .max_size_in_bytes();
        nagle::turn_off();
        Ok(Self {
            producer,
            hub: name,
            partitions: Vec::new(),
            link_limit_bytes: link_limit.min(MAX_TRANSFER_BYTES) as usize,
            renew_at: started + age,
        })
    }

    /// Asked for only when needed, and once.
    pub async fn partitions(&mut self) -> Result<&[Arc<str>], String> {
        if self.partitions.is_empty() {
            let ids = self.producer.get_partition_ids().await;
            let ids = ids.map_err(|error| explain(&self.hub, "cannot list partitions", &error))?;
            self.partitions = ids.into_iter().map(Arc::from).collect();
        }
        Ok(&self.partitions)
    }

    pub async fn new_transfer(&mut self, route: &Route) -> Result<Transfer, String> {
        let options = CreateBatchOptions {
            max_size_in_bytes: Some(self.link_limit_bytes as u64),
            // Here it only counts towards the size.
            partition_key: route.key().map(str::to_owned),
        };
        let batch = self.producer.create_batch(options).await;
        Ok(Transfer {
            route: route.clone(),
            batch: batch.map_err(|error| explain(&self.hub, "cannot start a transfer", &error))?,
        })
    }

    /// After an `Err` the client must not be used again.
    pub async fn send(&mut self, transfer: Transfer) -> Result<Outcome, String> {
        let options = match &transfer.route {
            Route::Any => SendEventOptions::new(),
            Route::Key(key) => SendEventOptions::new().with_partition_key(&**key),
            Route::Partition(id) => SendEventOptions::new().with_partition_id(&**id),
        };
        let result = tokio::select! {
            biased;
            result = self.producer.send_batch(transfer.batch, options) => result,
            () = a_task_ends() => return Err(format!("{}: the connection was lost", self.hub)),
        };
        match result {
            Ok(()) => Ok(Outcome::Accepted),
            Err(error) if is_too_large(&error) => {
                Ok(Outcome::TooLarge(explain(&self.hub, "too large", &error)))
            }
            Err(error) => Err(explain(&self.hub, "not accepted", &error)),
        }
    }
}

impl Transfer {
    /// False if the message does not fit.
    pub fn add(&mut self, message: &Message) -> Result<bool, String> {
        // This also tries the encoding, whose failure `send_batch` would report as success.
        match self.batch.try_add(event_of(message, self.route.key())) {
            Ok(()) => Ok(true),
            Err(TryAddError::BatchFull(_)) => Ok(false),
            Err(TryAddError::Codec { source, .. }) => {
                Err(format!("cannot encode message {}: {source}", message.id))
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.batch.size_in_bytes() as usize
    }
}

fn options(target: &Target) -> EventHubProducerClientOptions {
    EventHubProducerClientOptions {
        connection_options: EventHubConnectionOptions {
            custom_endpoint_address: target.custom_endpoint.clone(),
            ..Default::default()
        },
        retry_options: EventHubsRetryOptions {
            // Never raise this: a retry reports a refused transfer as sent, without sending it.
            max_retries: MaxRetries::new(0).expect("0 is in range"),
            try_timeout: TRY_TIMEOUT,
            ..Default::default()
        },
        ..Default::default()
    }
}

/// The crate does not wake a send whose socket has closed. But this runtime runs nothing else,
/// and the tasks of a connection and its sessions end only when those do.
async fn a_task_ends() {
    let metrics = tokio::runtime::Handle::current().metrics();
    let mut most = 0;
    while metrics.num_alive_tasks() >= most {
        most = metrics.num_alive_tasks();
        tokio::time::sleep(LIVENESS_PERIOD).await;
    }
}

/// The crate's error types are private, which leaves their text, misspelling and all.
fn is_too_large(error: &azure_core::Error) -> bool {
    error.to_string().starts_with(
        "Rejceted: Rejected { error: Some(Error { condition: LinkError(MessageSizeExceeded)",
    )
}

fn explain(hub: &str, what: &str, error: &azure_core::Error) -> String {
    const ADVICE: [(&[&str], &str); 4] = [
        (
            &["server-busy"],
            "it is throttling; add throughput units or set max-bytes-per-second",
        ),
        (
            &["StatusCode(401)", "UnauthorizedAccess"],
            "authorisation failed; check the credentials, their right to send and this host's clock",
        ),
        (
            &["StatusCode(404)", "NotFound"],
            "there is no such hub; check the topic, or the connection string's EntityPath",
        ),
        (
            &["certificate verify failed"],
            "its certificate is not trusted; SSL_CERT_FILE can name a CA",
        ),
    ];
    let text = error.to_string();
    let detail = printable(text.trim().trim_start_matches("Rejceted: "));
    let advice = ADVICE
        .iter()
        .find(|(signs, _)| signs.iter().any(|sign| text.contains(sign)));
    match advice {
        Some((_, advice)) => format!("{hub}: {what}: {advice} ({detail})"),
        None => format!("{hub}: {what}: {detail}"),
    }
}
