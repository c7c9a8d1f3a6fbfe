//! Asks the hub for its partitions, through azeventhubs and on a short connection of its own.

use async_trait::async_trait;
use azeventhubs::authorization::{
    AzureSasCredential, EventHubTokenCredential, SharedAccessCredential,
};
use azeventhubs::producer::{EventHubProducerClient, EventHubProducerClientOptions};
use azeventhubs::{EventHubConnectionOptions, EventHubsRetryOptions, MaxRetries};
use azure_core::auth::{AccessToken, TokenCredential};
use sdp_oauth::Token;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::access::{Credentials, HubAccess};
use super::runtime::{PANICKED, on_own_runtime};

/// The crate insists on a timeout. The caller's is the one that counts.
const TRY_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(3600);

/// Starts at once, on a thread, as the crate can panic. Dropping the future stops it.
pub fn start(
    access: &HubAccess,
    token: &Token,
) -> impl Future<Output = Result<Vec<String>, String>> + use<> {
    let (access, token) = (access.clone(), token.clone());
    let (listed, listing) = oneshot::channel();
    let stop = CancellationToken::new();
    let stop_on_drop = stop.clone().drop_guard();
    let thread = std::thread::Builder::new()
        .name("eventhub-list".into())
        .spawn(move || listed.send(on_own_runtime(&stop, list(&access, token))));
    async move {
        let _stop = stop_on_drop;
        thread.map_err(|error| format!("cannot start the Event Hubs client's thread: {error}"))?;
        listing.await.unwrap_or_else(|_| Err(PANICKED.into()))
    }
}

async fn list(access: &HubAccess, token: Token) -> Result<Vec<String>, String> {
    let failed = |cause: &dyn std::fmt::Display| access.explain("cannot list partitions", cause);
    let credential: EventHubTokenCredential = match access.credentials {
        Credentials::Entra(_) => Bearer(token).into(),
        _ => {
            let signature = AzureSasCredential::new(token.secret.expose());
            let credential = SharedAccessCredential::try_from_sas_credential(signature);
            credential.map_err(|error| failed(&error))?.into()
        }
    };
    let options = EventHubProducerClientOptions {
        connection_options: EventHubConnectionOptions {
            custom_endpoint_address: access.custom_endpoint.clone(),
            ..Default::default()
        },
        retry_options: EventHubsRetryOptions {
            max_retries: MaxRetries::new(0).expect("0 is in range"),
            try_timeout: TRY_TIMEOUT,
            ..Default::default()
        },
        ..Default::default()
    };
    let (namespace, hub) = (&access.namespace, &access.hub);
    let client = EventHubProducerClient::new_from_credential(namespace, hub, credential, options);
    let mut client = client.await.map_err(|error| failed(&error))?;
    match client.get_partition_ids().await {
        Ok(ids) if ids.is_empty() => Err(failed(&"it has none")),
        ids => ids.map_err(|error| failed(&error)),
    }
}

#[derive(Debug)]
struct Bearer(Token);

#[async_trait]
impl TokenCredential for Bearer {
    async fn get_token(&self, _scopes: &[&str]) -> azure_core::Result<AccessToken> {
        let secret = self.0.secret.expose().to_owned();
        Ok(AccessToken::new(secret, self.0.expires_at.into()))
    }

    async fn clear_cache(&self) -> azure_core::Result<()> {
        Ok(())
    }
}
