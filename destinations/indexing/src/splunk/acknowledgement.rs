//! Whether a node's token has indexer acknowledgement, and what follows if it has not.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use super::channel::{Channel, POLL};
use crate::Client;
use crate::verdict::Setback;

const REMEDY: &str = "turn it on for the token, or set `acknowledgement: none` and accept that \
    points are lost if Splunk crashes";

/// What becomes of points whose token has no indexer acknowledgement. With it, they always wait
/// until they are indexed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acknowledgement {
    /// They wait.
    Required,
    /// They go, and the connection says so. No file can set this.
    Overdue,
    /// They go.
    None,
}

/// Decides which nodes may get events, and what their 200 is worth.
pub struct AckPolicy {
    setting: Acknowledgement,
    /// Under [`Acknowledgement::Overdue`], the URLs of the nodes that were found to lack it.
    unconfirming_nodes: Mutex<BTreeSet<String>>,
}

impl AckPolicy {
    pub fn new(setting: Acknowledgement) -> Self {
        Self {
            setting,
            unconfirming_nodes: Mutex::default(),
        }
    }

    /// A poll is the one request that tries the token and stores nothing.
    pub async fn greet(&self, client: &Client) -> Result<(), Setback> {
        let reply = Channel::new()?.poll(client, 0).await?;
        if reply.is_busy() || reply.status.is_server_error() || reply.blames_the_token() {
            return Err(reply.setback(client));
        }
        match (reply.shows_acknowledgement(), self.setting) {
            (Some(true), _) | (_, Acknowledgement::None) => Ok(()),
            (_, Acknowledgement::Overdue) => {
                self.unconfirming_nodes.lock().insert(client.url.clone());
                Ok(())
            }
            (Some(false), Acknowledgement::Required) => Err(lacks_acknowledgement(client)),
            (None, Acknowledgement::Required) => Err(Setback::Unfit(format!(
                "cannot ask for indexer acknowledgement, so points wait: {}. If the server does \
                 not support it, set `acknowledgement: none`",
                String::from(reply.setback(client))
            ))),
        }
    }

    /// Whether events that this node takes, and gives no ack id for, count as stored.
    pub fn goes_without_ack(&self, client: &Client) -> bool {
        self.setting == Acknowledgement::None
            || self.unconfirming_nodes.lock().contains(&client.url)
    }

    pub fn note_ack_id(&self, client: &Client) {
        self.unconfirming_nodes.lock().remove(&client.url);
    }

    pub fn unconfirmed(&self, client: &Client) -> Option<String> {
        (self.unconfirming_nodes.lock().contains(&client.url)).then(|| {
            format!(
                "the token has no indexer acknowledgement at {}, so points leave the queue before \
                 they are indexed; {REMEDY}",
                client.url
            )
        })
    }
}

/// Whether the token has indexer acknowledgement.
pub async fn acknowledges(client: &Client) -> Result<bool, Setback> {
    let channel = Channel::new()?;
    let reply = client.within(POLL, channel.poll(client, 0)).await?;
    (reply.shows_acknowledgement()).ok_or_else(|| reply.setback(client))
}

pub fn lacks_acknowledgement(client: &Client) -> Setback {
    Setback::Unfit(format!(
        "the token has no indexer acknowledgement at {}, so points wait; {REMEDY}",
        client.url
    ))
}
