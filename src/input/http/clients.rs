//! The open connections, and how long each has kept us waiting.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::logging::Throttle;

/// A client that is this far behind is dismissed even if nobody needs its place.
const MAX_BEHIND: Duration = Duration::from_secs(60);
/// A body that comes more slowly than this falls behind.
const KEEPING_UP_BYTES_PER_SECOND: u64 = 256 * 1024;
/// How far behind a client may be while another waits. It shrinks with each dismissal, so that
/// a crowd of slow clients is cleared quickly, and is restored after a calm spell.
const FULL_GRACE: Duration = Duration::from_secs(2);
const LEAST_GRACE: Duration = Duration::from_millis(200);
const CALM_SPELL: Duration = Duration::from_secs(5);
const BROKER_GRACE: Duration = Duration::from_secs(5);
const RECHECK: Duration = Duration::from_millis(20);

static DISMISSALS: Throttle = Throttle::new(Duration::from_secs(10));

/// What a client can have that another may be waiting for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Share {
    #[default]
    Connection,
    PooledMemory,
    LargeBodyTurn,
}

pub struct Clients {
    limit: usize,
    stop: CancellationToken,
    table: Mutex<Table>,
    left: Notify,
}

struct Table {
    open: Vec<Arc<Client>>,
    grace: Duration,
    last_dismissal: Instant,
}

pub struct Client {
    pub peer: SocketAddr,
    /// Cancelled when the client must go: for being slow, or because the service stops.
    pub dismissed: CancellationToken,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` while the next move is ours.
    behind_since: Option<Instant>,
    in_request: bool,
    waiting_for_broker: bool,
    share: Share,
}

/// A client's place in the table, given up when dropped.
pub struct Seat {
    pub clients: Arc<Clients>,
    pub client: Arc<Client>,
}

impl Clients {
    pub fn new(limit: usize, stop: CancellationToken) -> Arc<Self> {
        let table = Table {
            open: Vec::new(),
            grace: FULL_GRACE,
            last_dismissal: Instant::now(),
        };
        Arc::new(Self {
            limit,
            stop,
            table: Mutex::new(table),
            left: Notify::new(),
        })
    }

    pub fn is_full(&self) -> bool {
        self.table.lock().open.len() >= self.limit
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Only the accept loop calls this.
    pub async fn admit(self: &Arc<Self>, peer: SocketAddr) -> Seat {
        while self.is_full() {
            self.dismiss_slowest(Share::Connection);
            _ = timeout(RECHECK, self.left.notified()).await;
        }
        let dismissed = self.stop.child_token();
        let client = Arc::new(Client {
            peer,
            dismissed,
            state: Mutex::default(),
        });
        client.their_move();
        self.table.lock().open.push(client.clone());
        Seat {
            clients: self.clone(),
            client,
        }
    }

    /// Dismisses slow holders of `share`, for as long as it is polled.
    pub async fn press_for(&self, share: Share) -> Infallible {
        loop {
            sleep(RECHECK).await;
            self.dismiss_slowest(share);
        }
    }

    fn dismiss_slowest(&self, share: Share) {
        let mut table = self.table.lock();
        if table.last_dismissal.elapsed() > CALM_SPELL {
            table.grace = FULL_GRACE;
        }
        let slowest = (table.open.iter())
            .filter(|client| share == Share::Connection || client.state.lock().share == share)
            .map(|client| (client.behind(), client))
            .max_by_key(|(behind, _)| *behind);
        let Some((behind, client)) = slowest else {
            return;
        };
        // One that is already on its way out will make room.
        if behind < table.grace || client.dismissed.is_cancelled() {
            return;
        }
        client.dismissed.cancel();
        let peer = client.peer;
        table.grace = LEAST_GRACE.max(table.grace * 3 / 4);
        table.last_dismissal = Instant::now();
        drop(table);
        if let Some(suppressed) = DISMISSALS.ready() {
            tracing::warn!(%peer, needed = ?share, suppressed, "closed a slow or idle HTTP connection to make room for another");
        }
    }
}

impl Client {
    pub fn our_move(&self) {
        self.state.lock().behind_since = None;
    }

    pub fn their_move(&self) {
        self.state.lock().behind_since = Some(Instant::now());
    }

    /// Counts as behind after a while, but only if another client needs the place.
    pub fn waiting_for_broker(&self) {
        let mut state = self.state.lock();
        state.behind_since = Some(Instant::now() + BROKER_GRACE);
        state.waiting_for_broker = true;
    }

    pub fn received(&self, bytes: usize) {
        let earned = Duration::from_micros(bytes as u64 * 1_000_000 / KEEPING_UP_BYTES_PER_SECOND);
        if let Some(since) = &mut self.state.lock().behind_since {
            *since = Instant::now().min(*since + earned);
        }
    }

    pub fn set_share(&self, share: Share) {
        self.state.lock().share = share;
    }

    pub fn set_in_request(&self, in_request: bool) {
        let mut state = self.state.lock();
        state.in_request = in_request;
        state.waiting_for_broker = false;
        state.behind_since = Some(Instant::now());
    }

    pub fn in_request(&self) -> bool {
        self.state.lock().in_request
    }

    /// Returns once the client is dismissed, which it is at the latest when too far behind.
    pub async fn until_dismissed(&self) {
        loop {
            let left = match MAX_BEHIND.checked_sub(self.behind()) {
                Some(left) => left,
                None if self.state.lock().waiting_for_broker => MAX_BEHIND,
                None => return self.dismissed.cancel(),
            };
            if timeout(left, self.dismissed.cancelled()).await.is_ok() {
                return;
            }
        }
    }

    fn behind(&self) -> Duration {
        let since = self.state.lock().behind_since;
        since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut table = self.clients.table.lock();
        table
            .open
            .retain(|client| !Arc::ptr_eq(client, &self.client));
        self.clients.left.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn seats<const N: usize>(behind: [Option<u64>; N]) -> Vec<Seat> {
        let clients = Clients::new(N, CancellationToken::new());
        let mut seats = Vec::new();
        for seconds in behind {
            let seat = clients.admit(([127, 0, 0, 1], 1).into()).await;
            seat.client.state.lock().behind_since =
                seconds.map(|seconds| Instant::now() - Duration::from_secs(seconds));
            seats.push(seat);
        }
        seats
    }

    fn dismissed(seats: &[Seat]) -> Vec<bool> {
        seats
            .iter()
            .map(|seat| seat.client.dismissed.is_cancelled())
            .collect()
    }

    #[tokio::test]
    async fn only_the_slowest_holder_of_what_is_needed_is_dismissed() {
        let seats = seats([Some(50), Some(10), Some(20), None]).await;
        for seat in &seats[1..] {
            seat.client.set_share(Share::PooledMemory);
        }
        seats[0].clients.dismiss_slowest(Share::LargeBodyTurn);
        seats[0].clients.dismiss_slowest(Share::PooledMemory);
        assert_eq!(dismissed(&seats), [false, false, true, false]);
    }

    #[tokio::test]
    async fn a_trickle_does_not_keep_a_place_but_a_real_upload_does() {
        let seats = seats([Some(20), Some(10)]).await;
        seats[0].client.received(16 << 20);
        seats[1].client.received(100);
        seats[0].clients.dismiss_slowest(Share::Connection);
        assert_eq!(dismissed(&seats), [false, true]);
    }

    #[tokio::test]
    async fn a_client_too_far_behind_is_dismissed_though_there_is_room() {
        let seats = seats([Some(MAX_BEHIND.as_secs() - 1)]).await;
        timeout(MAX_BEHIND / 2, seats[0].client.until_dismissed())
            .await
            .unwrap();
        assert_eq!(dismissed(&seats), [true]);
    }
}
