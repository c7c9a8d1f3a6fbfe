//! One request to a server.

use std::net::SocketAddr;
use std::sync::LazyLock;

use reqwest::blocking::Client;

use crate::{PATIENCE, Reply};

static CLIENT: LazyLock<Client> = LazyLock::new(|| {
    let builder = Client::builder().no_proxy().pool_max_idle_per_host(0);
    builder.timeout(PATIENCE).build().unwrap()
});

pub(super) fn ask(
    server: SocketAddr,
    method: &str,
    path: &str,
    body: Vec<u8>,
) -> reqwest::Result<Reply> {
    let request = CLIENT.request(method.parse().unwrap(), format!("http://{server}{path}"));
    let response = request
        .header("content-type", "application/json")
        .body(body)
        .send()?;
    Ok(Reply::new(response.status().as_u16(), response.text()?))
}
