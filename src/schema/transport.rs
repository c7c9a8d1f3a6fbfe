//! Getting one document from a Schema Registry.

use std::time::Duration;

use parking_lot::Mutex;
use sdp_net::http::header::{ACCEPT, CONNECTION, LOCATION};
use sdp_net::http::{Client, Method, Request, Response, StatusCode};
use sdp_net::{Proxy, Tls, Waits};
use sdp_settings::{Login, Renewable};
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_REDIRECTS: usize = 10;
pub(super) const MAX_ANSWER_BYTES: usize = 4 << 20;

pub(super) struct Transport {
    login: Option<Renewable<Login>>,
    /// It is kept while it works, as making one reads all of the system's certificates.
    client: Mutex<Option<Client>>,
}

pub(super) struct Answer {
    pub status: StatusCode,
    /// `None` if it is larger than [`MAX_ANSWER_BYTES`].
    pub body: Option<Vec<u8>>,
}

impl Transport {
    pub fn new(login: Option<Renewable<Login>>) -> Self {
        let client = Mutex::default();
        Self { login, client }
    }

    pub async fn get(&self, url: &Url) -> Result<Answer, String> {
        let new = || Client::new(&Tls::default(), &Proxy::Environment, &Waits::new(TIMEOUT));
        let client = self.client.lock().get_or_insert_with(new).clone();
        let asking = client.waits().within("the request", async {
            let mut response = self.follow_redirects(&client, url).await?;
            let (status, body) = (response.status, response.whole(MAX_ANSWER_BYTES).await?);
            Ok(Answer { status, body })
        });
        let answer = asking.await.flatten();
        if !answer.as_ref().is_ok_and(|it| !it.status.is_server_error()) {
            // A new client begins with another of the name's addresses.
            *self.client.lock() = None;
        }
        answer
    }

    /// The login goes only to the server that the configuration names.
    async fn follow_redirects(&self, client: &Client, first: &Url) -> Result<Response, String> {
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let request = Request::new(Method::GET, url.as_str()).header(ACCEPT, "*/*");
            // Requests are rare, and a connection that lay idle meanwhile may have been dropped.
            let mut request = request.header(CONNECTION, "close");
            if let Some(login) = self.login.as_ref().map(Renewable::latest)
                && url.origin() == first.origin()
            {
                request = request.basic_auth(&login.username, login.password.expose());
            }
            let response = client.send(request).await?;
            let location = response.headers.get(LOCATION);
            match location.and_then(|it| url.join(it.to_str().ok()?).ok()) {
                Some(next) if response.status.is_redirection() => url = next,
                _ => return Ok(response),
            }
        }
        Err(format!(
            "the registry redirects more than {MAX_REDIRECTS} times"
        ))
    }
}
