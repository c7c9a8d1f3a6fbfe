//! Trying the first destination with real points, while the fallback has the queue.
//!
//! A probe is a copy of the oldest points that were undelivered when it was made. So the fallback
//! need not wait for it, and nothing that the first destination gets later is older.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{Fuse, FusedFuture};
use parking_lot::Mutex;
use sdp_formats::message::Message;

use crate::connection::{Connection, Refusal, Topic};
use crate::delivery::copies::{Stretch, encode};
use crate::delivery::unconfirmed;
use crate::progress::Progress;
use crate::settings::Publisher;
use crate::store::Store;
use crate::walk::Walk;

const PERIOD: Duration = Duration::from_secs(5);
const PROOF: Duration = Duration::from_secs(10);
const MAX_BLOCKS_READ: usize = 16;

#[derive(Clone)]
pub(super) enum Probe {
    Points(Message),
    /// Points wait, but none can go in a message. They wait for the first destination, and must
    /// not keep it away.
    Connection,
}

pub(super) type Sample = Arc<Mutex<Option<Probe>>>;

pub(super) fn oldest_undelivered(
    store: &Store,
    primary: &Publisher,
    done: Arc<Progress>,
) -> Option<Probe> {
    let (mut walk, mut probe) = (Walk::until(&store.log, done, store.log.end()), None);
    let message_of = |stretch: &mut Stretch| {
        stretch.check_marked(primary);
        encode(store, primary, stretch, 0..stretch.records.len(), false)
    };
    for _ in 0..MAX_BLOCKS_READ {
        let Some(points) = walk.step_points().ok()? else {
            break;
        };
        let points = points.unwrap_or_default();
        for (at, first) in points.iter().enumerate() {
            let mut stretch = Stretch::starting_with(first, store.host.unix_ms());
            if message_of(&mut stretch).ok()?.is_err() {
                probe = Some(Probe::Connection);
                continue;
            }
            for point in points[at + 1..]
                .iter()
                .filter(|it| it.stream == first.stream)
            {
                if !stretch.add(point) {
                    break;
                }
            }
            return message_of(&mut stretch).ok()?.ok().map(Probe::Points);
        }
    }
    probe
}

/// Ends once it has acked every probe for [`PROOF`].
pub(super) async fn until_it_works(store: Arc<Store>, primary: Arc<Publisher>, sample: Sample) {
    let (host, patience) = (&store.host, PERIOD.max(primary.settings.send_timeout));
    let (mut connection, mut acking_since, mut due_at) = (None, None::<Instant>, host.now());
    // One probe that is late goes on beside the next ones, for a link that is only slow.
    let mut late = Fuse::terminated();
    loop {
        due_at = host.now().max(due_at + PERIOD);
        host.sleep_until(due_at).await;
        let Some(sample) = sample.lock().clone() else {
            continue;
        };
        let mut probe =
            Box::pin(host.timeout(patience, send(&store, &primary, connection.take(), sample)));
        let outcome = tokio::select! {
            biased;
            outcome = &mut probe => outcome,
            Some(Ok(acked)) = &mut late => Some(Ok(acked)),
            () = host.sleep(PERIOD), if acking_since.is_none() => {
                if late.is_terminated() {
                    late = probe.fuse();
                }
                None
            }
        };
        match outcome.unwrap_or_else(|| Err("it does not answer".into())) {
            Ok(_) if due_at >= *acking_since.get_or_insert(due_at) + PROOF => return,
            Ok(acked) => {
                (connection, late) = (Some(acked), Fuse::terminated());
                let state = "it acks again, and is used once it has for 10 s";
                store.report.set_fallback(Some(state.into()));
            }
            Err(cause) => {
                acking_since = None;
                store.report.set_fallback(Some(cause));
            }
        }
    }
}

/// Gives back the connection, if it works.
async fn send(
    store: &Store,
    primary: &Publisher,
    connection: Option<Box<dyn Connection>>,
    probe: Probe,
) -> Result<Box<dyn Connection>, String> {
    let mut connection = match (connection, &probe) {
        (Some(connection), Probe::Points(_)) => connection,
        _ => {
            let connector = unconfirmed::connector_of(store, primary);
            (connector.connect(Topic::Probe, primary.memory.copy_bytes())).await?
        }
    };
    let Probe::Points(message) = probe else {
        return Ok(connection);
    };
    let partition = connection.partitions().of(&message);
    connection.resume(partition);
    let receipt = connection.send(partition, vec![message]);
    connection.flush();
    match receipt.await.pop() {
        Some(Err(Refusal::TryAgain(cause))) => Err(cause),
        // A verdict on the points shows as well as an ack that it works.
        Some(_) => Ok(connection),
        None => Err("it left the probe unanswered".into()),
    }
}
