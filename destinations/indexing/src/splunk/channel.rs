//! A channel, which has one request at a time.
//!
//! Each indexer counts a channel's ack ids from 0, and may do so again after a restart. Since a
//! channel is used again only once its request was acknowledged, and only by the connection that
//! made it, no other request's acknowledgement can be taken for this one's.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sdp_net::http::Request;
use sdp_net::http::header::{COOKIE, SET_COOKIE};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::reply::Reply;
use crate::verdict::Setback;
use crate::{Answer, Client};

/// What status calls [`Channel::poll`].
pub const POLL: &str = "the poll for acknowledgements";
/// Of the names and values of all of a channel's cookies.
const MAX_COOKIE_BYTES: usize = 4096;
/// Splunk forgets a channel that is idle, after ten minutes by default, and counts from 0 again.
const MAX_IDLE_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Channel {
    guid: String,
    /// With them, a balancer sends a poll to the indexer that has the request.
    cookies: BTreeMap<String, String>,
    #[serde(skip)]
    pub last_ack_id: Option<u64>,
}

/// All that it takes to ask whether one request is indexed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    /// That of the node which took the request.
    pub url: String,
    pub channel: Channel,
    pub ack_id: u64,
}

/// Those that have no request, each with the time since when.
#[derive(Default)]
pub struct FreeChannels(Mutex<Vec<(Channel, Instant)>>);

impl Channel {
    pub fn new() -> Result<Self, Setback> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes)
            .map_err(|error| Setback::Refused(format!("cannot generate a channel id: {error}")))?;
        Ok(Self {
            guid: uuid::Builder::from_random_bytes(bytes)
                .into_uuid()
                .to_string(),
            cookies: BTreeMap::new(),
            last_ack_id: None,
        })
    }

    pub fn carry(&self, request: Request) -> Request {
        let request = request.header("X-Splunk-Request-Channel", &self.guid);
        let cookies = Vec::from_iter(
            self.cookies
                .iter()
                .map(|(name, value)| format!("{name}={value}")),
        );
        match cookies.is_empty() {
            true => request,
            false => request.header(COOKIE, cookies.join("; ")),
        }
    }

    pub fn keep_cookies(&mut self, answer: &Answer) {
        let headers = answer.headers.get_all(SET_COOKIE).into_iter();
        for (name, value) in
            headers.filter_map(|it| it.to_str().ok()?.split(';').next()?.split_once('='))
        {
            self.cookies.remove(name);
            let kept_bytes: usize = self.cookies.iter().map(|it| it.0.len() + it.1.len()).sum();
            if kept_bytes + name.len() + value.len() <= MAX_COOKIE_BYTES {
                self.cookies.insert(name.into(), value.into());
            }
        }
    }

    /// The caller gives it a deadline.
    pub async fn poll(&self, client: &Client, ack_id: u64) -> Result<Reply, Setback> {
        let request = client
            .post("/services/collector/ack")
            .json(&json!({"acks": [ack_id]}));
        Ok(Reply::from(&client.ask(self.carry(request)).await?))
    }
}

impl FreeChannels {
    pub fn take_or_make(&self) -> Result<Channel, Setback> {
        let mut free = self.0.lock();
        free.retain(|(_, since)| since.elapsed() < MAX_IDLE_TIME);
        (free.pop()).map_or_else(Channel::new, |(channel, _)| Ok(channel))
    }

    pub fn put(&self, channel: Channel) {
        self.0.lock().push((channel, Instant::now()));
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
