//! A channel, which has one request at a time.
//!
//! Each indexer counts a channel's ack ids from 0, and may do so again after a restart. Since a
//! channel is used again only once its request was acknowledged, no other request's
//! acknowledgement can be taken for this one's.

use std::collections::BTreeMap;

use sdp_net::http::Request;
use sdp_net::http::header::{COOKIE, SET_COOKIE};
use serde_json::json;

use super::reply::Reply;
use crate::verdict::Setback;
use crate::{Answer, Client};

const MAX_COOKIES: usize = 16;

pub struct Channel {
    guid: String,
    /// With them, a balancer sends a poll to the indexer that has the request.
    cookies: BTreeMap<String, String>,
    pub last_ack_id: Option<u64>,
}

impl Channel {
    pub fn new() -> Result<Self, Setback> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes)
            .map_err(|error| Setback::Refused(format!("cannot name a channel: {error}")))?;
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
            if self.cookies.len() < MAX_COOKIES || self.cookies.contains_key(name) {
                self.cookies.insert(name.into(), value.into());
            }
        }
    }

    pub async fn poll(&self, client: &Client, ack_id: u64) -> Result<Reply, Setback> {
        let request = client
            .post("/services/collector/ack")
            .json(&json!({"acks": [ack_id]}));
        Ok(Reply::from(&client.ask(self.carry(request)).await?))
    }
}
