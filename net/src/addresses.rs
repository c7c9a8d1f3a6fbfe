//! The order in which a name's addresses are tried, and the race between them.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// How long an address has to itself before the next one is tried too, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_TRIED: usize = 16;
const MAX_REMEMBERED: usize = 256;
const PROBE_TIME: Duration = Duration::from_secs(2);

pub(crate) static USED_BY_ANY_DIALER: Used = Used::new();

/// Addresses that were connected to, with the latest at the back.
#[derive(Default)]
pub(crate) struct Used(Mutex<VecDeque<SocketAddr>>);

impl Used {
    pub const fn new() -> Self {
        Self(Mutex::new(VecDeque::new()))
    }

    pub fn note(&self, address: SocketAddr) {
        let mut all = self.0.lock();
        all.retain(|it| *it != address);
        if all.len() == MAX_REMEMBERED {
            all.pop_front();
        }
        all.push_back(address);
    }

    /// It is greater for an address that was used later, and `None` for one that never was.
    pub fn recency(&self, address: &SocketAddr) -> Option<usize> {
        self.0.lock().iter().position(|it| it == address)
    }
}

/// Why an address came to nothing. A later step's failure says more: `localhost` refuses on `::1`
/// and has the wrong certificate on `127.0.0.1`, and the operator must hear of the certificate.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Failure {
    Unreached(String),
    Reached(String),
}

/// Returns the first attempt to succeed. The next begins when one fails or has had its head start.
pub(crate) async fn race<T>(attempts: Vec<BoxFuture<'_, Result<T, Failure>>>) -> Result<T, String> {
    let mut untried = VecDeque::from(attempts);
    untried.truncate(MAX_TRIED);
    let (mut under_way, mut clearest) = (FuturesUnordered::new(), None);
    loop {
        under_way.extend(untried.pop_front());
        tokio::select! {
            ended = under_way.next() => match ended {
                Some(Ok(won)) => return Ok(won),
                Some(Err(failure)) => clearest = clearest.max(Some(failure)),
                None => break,
            },
            () = tokio::time::sleep(HEAD_START), if !untried.is_empty() => {}
        }
    }
    match clearest {
        Some(Failure::Unreached(cause) | Failure::Reached(cause)) => Err(cause),
        None => Err("the host name resolves to no address".into()),
    }
}

/// For a client that opens its own sockets, on a thread that may block. As a new dialer does, it
/// begins with the address that was used longest ago.
pub fn first_to_answer(mut addresses: Vec<SocketAddr>) -> Option<SocketAddr> {
    addresses.sort_by_cached_key(|it| USED_BY_ANY_DIALER.recency(it));
    let probe = |address| async move {
        let connected = TcpStream::connect(address).await;
        connected.map_err(|it| Failure::Unreached(it.to_string()))?;
        Ok(address)
    };
    let probes = addresses.into_iter().map(|it| probe(it).boxed()).collect();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let won = (runtime.ok()?).block_on(async { timeout(PROBE_TIME, race(probes)).await });
    won.ok()?.ok().inspect(|it| USED_BY_ANY_DIALER.note(*it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_race_passes_silent_and_failed_addresses() {
        let attempt = |number: u32| async move {
            match number {
                0 => std::future::pending().await,
                1 => Err(Failure::Unreached("refused".into())),
                _ => Ok(number),
            }
        };
        assert_eq!(
            race((0..4).map(|it| attempt(it).boxed()).collect()).await,
            Ok(2)
        );
    }

    #[tokio::test]
    async fn the_failure_that_got_furthest_is_the_cause() {
        let attempt = |number: u32| async move {
            Err::<(), _>(match number {
                1 => Failure::Reached("bad certificate".into()),
                _ => Failure::Unreached("refused".into()),
            })
        };
        let cause = race((0..3).map(|it| attempt(it).boxed()).collect())
            .await
            .unwrap_err();
        assert_eq!(cause, "bad certificate");
    }
}
