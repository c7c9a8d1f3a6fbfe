//! Where a server's nodes are, and how to be let in.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use sdp_destination::Entry;
use sdp_destination::table::Table;
use sdp_formats::batching::BatchCompression;
use sdp_net::http::header::AUTHORIZATION;
use sdp_net::http::{self, HeaderMap, HeaderValue};
use sdp_net::{Proxy, Tls, Waits};
use sdp_settings::address::{self, Address};
use sdp_settings::{Result, Secret, Value};

use super::Client;
use super::indexer::{GREETING, Indexer};
use super::rota::Rota;
use super::verdict::Setback;

const MAX_NODES: usize = 32;
/// How long a node has to itself before the next one is asked too.
const HEAD_START: Duration = Duration::from_millis(250);
/// How long `check` waits for a node that it can do without.
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    /// Without a slash at the end.
    pub urls: Vec<String>,
    is_gzip: bool,
    authorization: Option<Secret>,
    tls: Tls,
    pub(super) rota: Rota,
}

/// The node that a connection is to use.
pub struct Choice {
    /// Its place in `url`.
    pub node: usize,
    pub client: Client,
    /// It was too busy for the greeting, and no other node did better.
    pub throttling: Option<Setback>,
}

/// The header's value, for a key or a token.
pub fn authorization(scheme: &str, secret: &Value) -> Result<Secret> {
    let text = secret.text();
    // It is often copied together with its scheme.
    let text = text.strip_prefix(&format!("{scheme} ")).unwrap_or(text);
    match !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => Ok(Secret::new(format!("{scheme} {text}"))),
        false => Err(secret.error("must be one word of plain ASCII; copy it again")),
    }
}

impl Server {
    pub fn read(entry: &Entry<'_, '_>, authorization: Option<Secret>) -> Result<Self> {
        let all = entry.all();
        let written = all.find("url").ok_or_else(|| all.missing("url"))?;
        let url = |value: &Value| {
            let url = match authorization {
                Some(_) => value.private_url()?,
                None => value.url(&["https", "http"])?,
            };
            match url.contains(['?', '#']) {
                true => Err(value.error("a URL here cannot have a query or a fragment")),
                false => Ok(url.trim_end_matches('/').to_owned()),
            }
        };
        let urls: Vec<String> = written.list()?.iter().map(url).collect::<Result<_>>()?;
        if !(1..=MAX_NODES).contains(&urls.len()) {
            return Err(written.error(format!("needs 1 to {MAX_NODES} URLs")));
        }
        Ok(Self {
            rota: Rota::new(urls.len()),
            urls,
            is_gzip: entry.batching.compression == BatchCompression::Gzip,
            authorization,
            tls: Tls::read(&all.section("tls")?)?,
        })
    }

    pub fn describe(&self, table: &mut Table) {
        table.row("url", self.urls.join(", "));
        table.row(
            "requests",
            if self.is_gzip {
                "gzip"
            } else {
                "not compressed"
            },
        );
        let scheme = (self.authorization.as_ref()).and_then(|it| it.expose().split(' ').next());
        table.row("login", scheme.unwrap_or("none"));
        table.optional("tls.ca-file", self.tls.authorities.as_ref().map(|_| "set"));
        table.optional("tls.cert-file", self.tls.identity.as_ref().map(|_| "set"));
        table.optional("tls.server-name", self.tls.server_name.as_ref());
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.urls
            .iter()
            .filter_map(|it| address::of_url(it))
            .collect()
    }

    /// One for each node.
    fn clients(&self, waits: &Waits) -> Result<Vec<Client>, String> {
        let mut login = HeaderMap::new();
        if let Some(secret) = &self.authorization {
            let mut value = HeaderValue::from_str(secret.expose()).map_err(|_| {
                "the credentials have characters that an HTTP header cannot carry; copy them again"
            })?;
            value.set_sensitive(true);
            login.insert(AUTHORIZATION, value);
        }
        let proxy = match self.addresses().iter().any(Address::is_loopback) {
            true => Proxy::None,
            false => Proxy::Environment,
        };
        let http = http::Client::new(&self.tls, &proxy, waits);
        let client =
            |url: &String| Client::new(http.clone(), login.clone(), url.clone(), self.is_gzip);
        Ok(self.urls.iter().map(client).collect())
    }

    /// The first to answer its greeting, in the rota's order.
    pub async fn choose(&self, indexer: &impl Indexer, waits: &Waits) -> Result<Choice, String> {
        let (mut clients, order) = (self.clients(waits)?, self.rota.order());
        let greet = |(turn, node): (u32, usize)| {
            let client = &clients[node];
            async move {
                tokio::time::sleep(HEAD_START * turn).await;
                (node, client.within(GREETING, indexer.greet(client)).await)
            }
        };
        let mut greetings = FuturesUnordered::from_iter((0..).zip(order.clone()).map(greet));
        let mut best = Err(String::new());
        while let Some((node, greeted)) = greetings.next().await {
            let Err(setback) = greeted else {
                // Those that were asked before it have failed, or are silent.
                let passed = order.iter().take_while(|it| **it != node);
                passed.for_each(|it| self.rota.note_failure(*it));
                best = Ok((node, None));
                break;
            };
            self.rota.note_setback(node, &setback);
            best = best.or(match setback {
                Setback::Busy { .. } => Ok((node, Some(setback))),
                _ => Err(setback.into()),
            });
        }
        drop(greetings);
        let (node, throttling) = best?;
        self.rota.note_chosen(node);
        Ok(Choice {
            node,
            client: clients.swap_remove(node),
            throttling,
        })
    }

    /// One that has answered its greeting.
    pub async fn any_node(&self, indexer: &impl Indexer, waits: &Waits) -> Result<Client, String> {
        let Choice {
            client, throttling, ..
        } = self.choose(indexer, waits).await?;
        throttling.map_or(Ok(client), |setback| Err(setback.into()))
    }

    /// A warning for each node that could not take over.
    pub async fn silent_nodes(
        &self,
        indexer: &impl Indexer,
        waits: &Waits,
    ) -> Result<Vec<String>, String> {
        let greet = |client: Client| async move {
            match tokio::time::timeout(CHECK_TIMEOUT, indexer.greet(&client)).await {
                Ok(outcome) => outcome.err().map(String::from),
                Err(_) => Some(format!("{} does not answer", client.url)),
            }
        };
        let outcomes = futures::future::join_all(self.clients(waits)?.into_iter().map(greet)).await;
        Ok(outcomes.into_iter().flatten().collect())
    }
}
