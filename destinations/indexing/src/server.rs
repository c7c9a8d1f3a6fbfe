//! Where a server's nodes are, and how to be let in.

use std::time::Duration;

use futures::future::select_ok;
use openssl::pkey::PKey;
use openssl::x509::X509;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Certificate, Identity, redirect};
use sdp_destination::Entry;
use sdp_destination::table::Table;
use sdp_formats::batching::BatchCompression;
use sdp_settings::address::{self, Address};
use sdp_settings::keys::Keys;
use sdp_settings::{Result, Secret, Section, Value};

use super::Client;
use super::indexer::Indexer;

pub(super) const TLS_KEYS: Keys = &["ca-file", "cert-file", "key-file"];
const MAX_NODES: usize = 32;
/// How long a node has to itself before the next one is asked too.
const HEAD_START: Duration = Duration::from_millis(250);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(30);
/// Servers and balancers close idle connections, and a request that meets the close fails.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    /// Without a slash at the end.
    pub urls: Vec<String>,
    is_gzip: bool,
    authorization: Option<Secret>,
    /// In PEM, like the next. A reload so sees a file that has changed.
    authorities: Option<String>,
    identity: Option<(String, Secret)>,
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
        let tls = all.section("tls")?;
        tls.allow_only(&[TLS_KEYS])?;
        Ok(Self {
            urls,
            is_gzip: entry.batching.compression == BatchCompression::Gzip,
            authorization,
            authorities: tls.read("ca-file", certificates)?,
            identity: identity(&tls)?,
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
        table.optional("tls.ca-file", self.authorities.as_ref().map(|_| "set"));
        table.optional("tls.cert-file", self.identity.as_ref().map(|_| "set"));
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.urls
            .iter()
            .filter_map(|it| address::of_url(it))
            .collect()
    }

    /// One for each node.
    pub fn clients(&self) -> Result<Vec<Client>, String> {
        let http = (self.http()).map_err(|error| format!("cannot set up HTTPS: {error:#}"))?;
        let client = |url: &String| Client::new(http.clone(), url.clone(), self.is_gzip);
        Ok(self.urls.iter().map(client).collect())
    }

    /// The first to answer, from a random start, so that one that fails later is not always chosen.
    pub async fn any_node(&self, indexer: &impl Indexer) -> Result<Client, String> {
        let mut clients = self.clients()?;
        let first = getrandom::u32().unwrap_or(0) as usize % clients.len();
        clients.rotate_left(first);
        let greetings = (0..).zip(clients).map(|(turn, client)| {
            Box::pin(async move {
                tokio::time::sleep(HEAD_START * turn).await;
                indexer.greet(&client).await.map(|()| client)
            })
        });
        Ok(select_ok(greetings).await?.0)
    }

    /// A warning for each node that could not take over.
    pub async fn silent_nodes(&self, indexer: &impl Indexer) -> Result<Vec<String>, String> {
        let greet = |client: Client| async move {
            match tokio::time::timeout(CONNECT_TIMEOUT, indexer.greet(&client)).await {
                Ok(outcome) => outcome.err().map(String::from),
                Err(_) => Some(format!("{} does not answer", client.url)),
            }
        };
        let outcomes = futures::future::join_all(self.clients()?.into_iter().map(greet)).await;
        Ok(outcomes.into_iter().flatten().collect())
    }

    /// It follows no redirect, since that would send the secret and the points elsewhere.
    fn http(&self) -> anyhow::Result<reqwest::Client> {
        let mut headers = HeaderMap::new();
        if let Some(secret) = &self.authorization {
            let mut value = HeaderValue::from_str(secret.expose())?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("sdp-forwarder/", env!("CARGO_PKG_VERSION")))
            .http1_only()
            .default_headers(headers)
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(KEEPALIVE)
            .pool_idle_timeout(IDLE_TIMEOUT);
        if self.addresses().iter().any(Address::is_loopback) {
            builder = builder.no_proxy();
        }
        if let Some(pem) = &self.authorities {
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(pem.as_bytes())?);
        }
        if let Some((chain, key)) = &self.identity {
            builder = builder.identity(Identity::from_pkcs8_pem(
                chain.as_bytes(),
                key.expose().as_bytes(),
            )?);
        }
        Ok(builder.build()?)
    }
}

/// Without whatever else the file holds, which may be a key.
fn certificates(file: &Value) -> Result<String> {
    let all = X509::stack_from_pem(file.file_text()?.as_bytes()).unwrap_or_default();
    let pem: Vec<u8> = all
        .iter()
        .flat_map(|it| it.to_pem().unwrap_or_default())
        .collect();
    match pem.is_empty() {
        true => Err(file.error("the file holds no certificate in PEM")),
        false => Ok(String::from_utf8_lossy(&pem).into_owned()),
    }
}

fn identity(tls: &Section) -> Result<Option<(String, Secret)>> {
    if !tls.mentions("cert-file") && !tls.mentions("key-file") {
        return Ok(None);
    }
    let (chain, file) = (
        certificates(&tls.require("cert-file")?)?,
        tls.require("key-file")?,
    );
    let key = PKey::private_key_from_pem_passphrase(file.file_text()?.as_bytes(), b"")
        .map_err(|_| file.error("the file holds no key in PEM without a password"))?;
    let public = X509::from_pem(chain.as_bytes()).and_then(|first| first.public_key());
    match key.private_key_to_pem_pkcs8() {
        Ok(pem) if public.is_ok_and(|it| it.public_eq(&key)) => {
            Ok(Some((chain, Secret::new(String::from_utf8_lossy(&pem)))))
        }
        _ => Err(file.error("this is not the key of the certificate in cert-file")),
    }
}
