//! A mock OAuth 2 server whose tokens the test broker takes.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::Url;
use serde_json::{Value, json};

use super::token::token;
use crate::PATIENCE;

pub(crate) type Form = Vec<(String, String)>;

pub struct PulsarIssuer {
    address: SocketAddr,
    granted: Arc<Mutex<Vec<Form>>>,
}

impl PulsarIssuer {
    pub const CLIENT_ID: &str = "forwarder";
    /// With characters that a form must escape.
    pub const CLIENT_SECRET: &str = "s3cret+with&signs=";

    pub(super) fn start(role: String, lifetime: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let issuer = Self {
            address: listener.local_addr().unwrap(),
            granted: Arc::default(),
        };
        let (url, granted) = (issuer.url(), Arc::downgrade(&issuer.granted));
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(granted) = granted.upgrade() else {
                    return;
                };
                let _ = serve(&client, |request, form| match request {
                    "GET /realm/.well-known/openid-configuration" => {
                        (200, json!({"token_endpoint": format!("{url}grant")}))
                    }
                    "POST /realm/grant" if is_valid(&form) => {
                        granted.lock().unwrap().push(form);
                        (
                            200,
                            json!({"access_token": token(&role, Some(lifetime)), "expires_in": lifetime.as_secs()}),
                        )
                    }
                    "POST /realm/grant" => (401, json!({"error": "invalid_client"})),
                    _ => (404, json!({})),
                });
            }
        });
        issuer
    }

    pub fn url(&self) -> String {
        format!("http://{}/realm/", self.address)
    }

    /// The form of each request that got a token.
    pub fn granted(&self) -> Vec<Form> {
        self.granted.lock().unwrap().clone()
    }
}

pub(crate) fn is_valid(form: &Form) -> bool {
    [
        ("grant_type", "client_credentials"),
        ("client_id", PulsarIssuer::CLIENT_ID),
        ("client_secret", PulsarIssuer::CLIENT_SECRET),
    ]
    .iter()
    .all(|&(name, value)| form.contains(&(name.into(), value.into())))
}

pub(crate) fn serve(
    mut client: &TcpStream,
    answer: impl FnOnce(&str, Form) -> (u16, Value),
) -> io::Result<()> {
    client.set_read_timeout(Some(PATIENCE))?;
    let mut reader = BufReader::new(client);
    let head: Vec<String> = (&mut reader)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let length = head.iter().find_map(|line| {
        line.to_lowercase()
            .strip_prefix("content-length: ")?
            .parse()
            .ok()
    });
    let body = io::read_to_string(reader.take(length.unwrap_or(0)))?;
    let form = Url::parse(&format!("form:?{body}")).map_err(io::Error::other)?;

    let request = head
        .first()
        .map_or("", |line| line.trim_end_matches(" HTTP/1.1"));
    let (status, document) = answer(request, form.query_pairs().into_owned().collect());
    write!(
        client,
        "HTTP/1.1 {status} Answer\r\nConnection: close\r\n\r\n{document}"
    )
}
