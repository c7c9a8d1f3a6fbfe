//! A publisher's connection, and the backoff between tries.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::caution::Caution;
use super::rate::RateLimit;
use crate::config::PublisherConfig;
use crate::publisher::{self, Connection, Message, Receipt};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// Lets a client report its own, more telling, timeout first.
const CONNECT_GRACE: Duration = Duration::from_secs(1);

/// What is known of one broker. It lasts until the settings change.
pub(super) struct Link {
    pub config: Arc<PublisherConfig>,
    pub connection: Option<Box<dyn Connection>>,
    pub retry_at: Instant,
    pub caution: Caution,
    pub rate: RateLimit,
    topic: String,
    backoff: Duration,
}

impl Link {
    pub fn new(config: Arc<PublisherConfig>, topic: &str) -> Self {
        Self {
            connection: None,
            retry_at: Instant::now(),
            caution: Caution::default(),
            rate: RateLimit::new(config.max_bytes_per_second, config.max_messages_per_second),
            topic: topic.to_owned(),
            backoff: FIRST_BACKOFF,
            config,
        }
    }

    pub async fn connect(&mut self) -> Result<(), String> {
        let connecting = publisher::connect(&self.config, &self.topic);
        let connected = timeout(self.config.send_timeout + CONNECT_GRACE, connecting).await;
        self.connection = Some(connected.map_err(|_| self.timed_out())??);
        Ok(())
    }

    /// If this is cancelled the connection goes with it, as it may be left in mid-message.
    pub async fn send(&mut self, messages: &[Message]) -> Result<Receipt, String> {
        let mut connection = self.connection.take().ok_or("not connected")?;
        let sent = timeout(self.config.send_timeout, connection.send(messages)).await;
        self.connection = Some(connection);
        sent.map_err(|_| self.timed_out())
    }

    pub fn trouble(&mut self) -> Option<String> {
        self.connection.as_mut()?.trouble()
    }

    pub fn timed_out(&mut self) -> String {
        let waited = humantime::format_duration(self.config.send_timeout);
        let why = self
            .trouble()
            .unwrap_or_else(|| "check the broker and the network".into());
        format!("no answer from the broker in {waited} (send-timeout-ms): {why}")
    }

    pub fn failed(&mut self) {
        self.connection = None;
        self.retry_at = Instant::now() + self.backoff;
        self.backoff = (self.backoff * 2).min(MAX_BACKOFF);
    }

    pub fn succeeded(&mut self) {
        self.backoff = FIRST_BACKOFF;
    }
}
