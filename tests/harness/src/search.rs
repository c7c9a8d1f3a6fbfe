//! A test's own requests to Elasticsearch or OpenSearch.

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use reqwest::blocking::Client;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{PATIENCE, Reply};

static CLIENT: LazyLock<Client> = LazyLock::new(|| {
    let builder = Client::builder().no_proxy().pool_max_idle_per_host(0);
    builder.timeout(PATIENCE).build().unwrap()
});

#[derive(Clone, Copy)]
pub struct Search {
    address: SocketAddr,
    /// An administrator's name and password.
    login: Option<(&'static str, &'static str)>,
}

impl Search {
    pub(crate) fn new(address: SocketAddr, login: Option<(&'static str, &'static str)>) -> Self {
        Self { address, login }
    }

    /// The server itself, with nothing before it.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// An administrator's name and password, if the server wants a login.
    pub fn login(&self) -> Option<(&'static str, &'static str)> {
        self.login
    }

    pub(crate) fn is_ready(&self) -> bool {
        let health = self.ask("GET", "/_cluster/health?wait_for_status=yellow", Vec::new());
        health.is_ok_and(|it| it.status == 200)
    }

    pub(crate) fn ask(&self, method: &str, path: &str, body: Vec<u8>) -> reqwest::Result<Reply> {
        let url = format!("http://{}{path}", self.address);
        let mut request = CLIENT.request(method.parse().unwrap(), url);
        if let Some((name, password)) = self.login {
            request = request.basic_auth(name, Some(password));
        }
        let request = request.header("content-type", "application/json");
        let response = request.body(body).send()?;
        Ok(Reply::new(response.status().as_u16(), response.text()?))
    }

    /// Whether there is an index, a template or the like at `path`.
    pub fn has(&self, path: &str) -> bool {
        let reply = self.ask("GET", path, Vec::new()).unwrap();
        assert!(matches!(reply.status, 200 | 404), "{}", reply.body);
        reply.status == 200
    }

    /// A name that no other test uses.
    pub fn unique_name(&self) -> String {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        format!("index-{}x", COUNT.fetch_add(1, Ordering::Relaxed))
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        serde_json::from_str(&self.text_of(method, path, body)).unwrap()
    }

    #[track_caller]
    fn text_of(&self, method: &str, path: &str, body: Value) -> String {
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let reply = self.ask(method, path, body.into()).unwrap();
        assert!(reply.status < 300, "{method} {path}: {}", reply.body);
        reply.body
    }

    #[track_caller]
    pub fn set(&self, index: &str, setting: &str, value: impl Into<Value>) {
        self.call(
            "PUT",
            &format!("/{index}/_settings"),
            json!({setting: value.into()}),
        );
    }

    #[track_caller]
    pub fn count(&self, index: &str) -> u64 {
        self.call("POST", &format!("/{index}/_refresh"), Value::Null);
        let counted = self.call("GET", &format!("/{index}/_count"), Value::Null);
        counted["count"].as_u64().unwrap()
    }

    /// Each one's id, and its bytes.
    pub fn documents(&self, index: &str) -> Vec<(String, String)> {
        #[derive(Deserialize)]
        struct Hits<T> {
            hits: T,
        }
        #[derive(Deserialize)]
        struct Hit {
            _id: String,
            _source: Box<RawValue>,
            sort: Value,
        }
        self.call("POST", &format!("/{index}/_refresh"), Value::Null);
        let mut query = json!({"size": 10_000, "sort": ["_id"]});
        let mut documents = Vec::new();
        loop {
            let page = self.text_of("POST", &format!("/{index}/_search"), query.clone());
            let hits = serde_json::from_str::<Hits<Hits<Vec<Hit>>>>(&page)
                .unwrap()
                .hits
                .hits;
            let Some(last) = hits.last() else {
                return documents;
            };
            query["search_after"] = last.sort.clone();
            documents.extend(
                hits.into_iter()
                    .map(|hit| (hit._id, hit._source.get().into())),
            );
        }
    }

    /// As [`Self::documents`], without the `@timestamp` that the forwarder puts first.
    pub fn points(&self, index: &str) -> Vec<(String, String)> {
        let unstamped = |document: &str| {
            let (_, rest) = document
                .strip_prefix(r#"{"@timestamp":""#)?
                .split_once('"')?;
            Some(format!("{{{}", rest.strip_prefix(',').unwrap_or(rest)))
        };
        let documents = self.documents(index).into_iter();
        documents
            .map(|(id, it)| (id, unstamped(&it).unwrap_or(it)))
            .collect()
    }
}
