//! `run --input`: feed the file, then wait until it is delivered.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use indicatif::{HumanCount, ProgressBar};
use sdp_formats::advice;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::input::file;
use crate::input::memory::Budget;
use sdp_engine::Engine;

const REDRAW: Duration = Duration::from_millis(200);

pub(super) async fn deliver(
    input: file::FileInput<'_>,
    engine: &Arc<Engine>,
    budget: &Arc<Budget>,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let route = engine.route(None)?;
    ensure!(
        route
            .names()
            .all(|name| engine.queue(name).is_some_and(|it| it.has_publisher())),
        "points from a file have no topic, so a publisher with `filters` or `isLive: false` does \
         not accept them; use a configuration with a publisher that has neither"
    );
    for queue in engine.queues().iter().filter(|queue| queue.is_paused()) {
        warn!(
            "{} is paused, so delivery waits until you run {}",
            queue.name(),
            advice::admin("resume", &[queue.name()])
        );
    }
    let fed = file::feed(input, engine, budget, stop).await?;
    engine.seal();
    let delivered = stop.run_until_cancelled(show_draining(engine)).await;
    ensure!(
        fed.complete,
        "stopped before the end of the input; only its first {} points are stored",
        fed.points
    );
    match delivered {
        Some(()) => info!("finished with the input's {} points", fed.points),
        None => info!("all of the input's {} points are stored", fed.points),
    }
    ensure!(
        fed.bad == 0,
        "errors in the input: {}, listed above; the valid points were accepted",
        fed.bad
    );
    for queue in engine.queues() {
        let (count, name) = (queue.metrics().dead_letters.get(), queue.name());
        ensure!(
            count == 0,
            "new dead letters: {count}; see {}",
            advice::admin("dead list", &[name])
        );
        let lost = queue.metrics().damaged_points.get();
        ensure!(
            lost == 0,
            "{lost} points of {name} were damaged on the disk; see `admin status`"
        );
    }
    Ok(())
}

async fn show_draining(engine: &Engine) {
    let spinner = ProgressBar::new_spinner();
    while timeout(REDRAW, engine.drained()).await.is_err() {
        let queues = engine.queues();
        let left = queues.iter().map(|queue| queue.queued_points());
        spinner.set_message(format!(
            "{} points wait for the destination",
            HumanCount(left.max().unwrap_or(0))
        ));
        spinner.tick();
    }
    spinner.finish_and_clear();
}
