//! Keeps a client that logs in with OAUTHBEARER supplied with tokens.
//!
//! librdkafka's own callback would fetch them on the thread that polls, and hold that up.

use std::ffi::{CStr, CString, c_char};
use std::ops::Deref;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rdkafka::bindings::{rd_kafka_oauthbearer_set_token, rd_kafka_oauthbearer_set_token_failure};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::producer::{BaseProducer, Producer, ProducerContext};
use rdkafka::types::RDKafka;
use sdp_oauth::{Grant, Token};
use sdp_settings::Contents;
use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

use super::KafkaSettings;

/// The grant decides when the identity server is really asked.
const LOOK_PERIOD: Duration = Duration::from_secs(1);

/// Clients are also made where no runtime is.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .max_blocking_threads(4)
        .thread_name("kafka-tokens")
        .enable_all()
        .build()
});

/// A producer or a consumer.
pub(crate) trait Native {
    /// Valid until the value is dropped.
    fn native(&self) -> *mut RDKafka;
}

impl<C: ProducerContext> Native for BaseProducer<C> {
    fn native(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }
}

impl<C: ConsumerContext> Native for BaseConsumer<C> {
    fn native(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }
}

pub struct LoggedIn<T> {
    client: T,
    supply: Option<(Arc<Mutex<TokenRecipient>>, AbortOnDropHandle<()>)>,
    /// `kinit` reads the keytab's copy for as long as the client lives.
    _files: Vec<Contents>,
}

/// The client, as the task that fetches its tokens holds it.
struct TokenRecipient {
    /// `None` once the client is about to be destroyed.
    client: Option<*mut RDKafka>,
    extensions: Vec<CString>,
    has_token: bool,
}

// SAFETY: librdkafka's calls may come from any thread.
unsafe impl Send for TokenRecipient {}

impl<T> LoggedIn<T> {
    pub(crate) fn new(client: T, settings: &KafkaSettings) -> Result<Self, String>
    where
        T: Native,
    {
        let mut logged_in = Self {
            client,
            supply: None,
            _files: settings.files.values().cloned().collect(),
        };
        let Some(grant) = settings.grant() else {
            return Ok(logged_in);
        };
        let runtime = RUNTIME.as_ref();
        let runtime = runtime.map_err(|error| format!("cannot start a thread: {error}"))?;
        let recipient = Arc::new(Mutex::new(TokenRecipient {
            client: Some(logged_in.client.native()),
            extensions: settings.sasl_extensions().into_iter().map(c_text).collect(),
            has_token: false,
        }));
        let task = AbortOnDropHandle::new(runtime.spawn(supply(grant, recipient.clone())));
        logged_in.supply = Some((recipient, task));
        Ok(logged_in)
    }

    /// What to say when nothing answers, if it is the identity server that does not.
    pub fn lack_of_token(&self) -> Option<String> {
        let (recipient, _) = self.supply.as_ref()?;
        let cause = "the identity server has not issued a token; check its URL and the network";
        (!recipient.lock().has_token).then(|| cause.into())
    }
}

impl<T> Deref for LoggedIn<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.client
    }
}

impl<T> Drop for LoggedIn<T> {
    fn drop(&mut self) {
        if let Some((recipient, _)) = &self.supply {
            recipient.lock().client = None;
        }
    }
}

async fn supply(grant: Grant, recipient: Arc<Mutex<TokenRecipient>>) {
    let mut given = None;
    loop {
        match grant.token().await {
            Ok(token) if given == Some(token.expires_at) => {}
            Ok(token) => {
                given = Some(token.expires_at);
                recipient.lock().give(&token);
            }
            Err(cause) => recipient.lock().fail(&c_text(&cause)),
        }
        tokio::time::sleep(LOOK_PERIOD).await;
    }
}

impl TokenRecipient {
    fn give(&mut self, token: &Token) {
        let Some(client) = self.client else { return };
        let expiry = token.expires_at.duration_since(SystemTime::UNIX_EPOCH);
        let secret = c_text(token.secret.expose());
        let mut extensions: Vec<_> = self.extensions.iter().map(|it| it.as_ptr()).collect();
        let mut cause = [0 as c_char; 256];
        // SAFETY: the client lives while `self` is locked, and it copies the strings.
        let outcome = unsafe {
            rd_kafka_oauthbearer_set_token(
                client,
                secret.as_ptr(),
                expiry.unwrap_or_default().as_millis() as i64,
                c"sdp-forwarder".as_ptr(),
                extensions.as_mut_ptr(),
                extensions.len(),
                cause.as_mut_ptr(),
                cause.len(),
            )
        };
        self.has_token = outcome == rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;
        if !self.has_token {
            // SAFETY: it has written a C string there.
            let cause = unsafe { CStr::from_ptr(cause.as_ptr()) };
            self.fail(cause);
        }
    }

    /// The client reports it as it does its own errors.
    fn fail(&self, cause: &CStr) {
        if let Some(client) = self.client {
            // SAFETY: the client lives while `self` is locked, and it copies the text.
            unsafe { rd_kafka_oauthbearer_set_token_failure(client, cause.as_ptr()) };
        }
    }
}

fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "")).unwrap_or_default()
}
