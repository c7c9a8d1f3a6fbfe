//! Noticing that a file has changed.
//!
//! Contents are compared, because a rename, a new link and a write in place then all look alike,
//! on any file system.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use sdp_settings::Contents;
use tracing::{error, info};

use super::trial::{Basis, Refusals, Renewal};
use crate::certificate::Certificate;
use crate::config::Config;
use crate::logging::printable;
use crate::status::Monitor;

const PERIOD: Duration = Duration::from_secs(1);
/// A file that is being written may look whole, so it must stay the same for this long.
const SETTLE_TIME: Duration = Duration::from_millis(300);
/// A key may come this long after its certificate with no alarm.
const GRACE: Duration = Duration::from_secs(3);

/// For each file that differs from what is in use: what it holds, or why that is of no use.
type Changes = BTreeMap<PathBuf, Result<Contents, String>>;

#[derive(Default)]
pub struct Watch {
    /// What the last trial was given, and what it refused. A trial is costly, so none is repeated.
    tried: Option<(Vec<Basis>, Changes)>,
    refusals: Refusals,
    refused_since: BTreeMap<PathBuf, Instant>,
}

impl Watch {
    /// Returns once there are new credentials for `config`, and meanwhile tells `monitor` of the
    /// files that cannot be used. It may be cancelled.
    pub async fn next(&mut self, config: &Config, monitor: &Monitor) -> Vec<Renewal> {
        let bases = Basis::all_of(config);
        if !bases.iter().any(|it| it.watched().next().is_some()) {
            *self = Self::default();
            self.report(monitor);
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(PERIOD).await;
            let (given, tried) = (bases.clone(), self.tried.clone());
            // A disk may hang, and a trial makes Kafka clients.
            let looked = tokio::task::spawn_blocking(move || {
                let now = (settled_changes(&given), given);
                let is_news = tried.is_none_or(|(bases, changes)| (changes, bases) != now);
                is_news.then(|| (try_changes(&now.1, &now.0), now.0))
            });
            let mut renewals = Vec::new();
            if let Ok(Some((outcome, changes))) = looked.await {
                (renewals, self.refusals) = outcome;
                self.tried = Some((bases.clone(), changes));
            }
            self.report(monitor);
            if !renewals.is_empty() {
                return renewals;
            }
        }
    }

    fn report(&mut self, monitor: &Monitor) {
        (self.refused_since).retain(|path, _| self.refusals.contains_key(path));
        let mut by_cause: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for (path, cause) in &self.refusals {
            let since = self.refused_since.entry(path.clone());
            if since.or_insert_with(Instant::now).elapsed() >= GRACE {
                (by_cause.entry(cause).or_default()).push(path.display().to_string());
            }
        }
        let describe = |(cause, paths): (&str, Vec<String>)| {
            printable(&format!(
                "the change to {} is refused, and the old contents stay in use: {cause}. The file \
                 is read again as soon as you fix it",
                paths.join(" and ")
            ))
        };
        let problems = Vec::from_iter(by_cause.into_iter().map(describe));
        let known = std::mem::replace(&mut monitor.setup.lock().refused_files, problems.clone());
        (problems.iter().filter(|it| !known.contains(it))).for_each(|it| error!("{it}"));
        if problems.is_empty() && !known.is_empty() {
            info!("every certificate, key and secret can be used again");
        }
    }
}

fn try_changes(bases: &[Basis], changes: &Changes) -> (Vec<Renewal>, Refusals) {
    let unusable =
        (changes.iter()).filter_map(|(path, it)| Some((path.clone(), it.clone().err()?)));
    let mut refusals = Refusals::from_iter(unusable);
    let usable = Vec::from_iter(changes.values().flatten());
    let renewals = (bases.iter()).filter_map(|basis| basis.renew(&usable, &mut refusals));
    (renewals.collect(), refusals)
}

fn settled_changes(bases: &[Basis]) -> Changes {
    let mut changes = changes(bases);
    if !changes.is_empty() {
        std::thread::sleep(SETTLE_TIME);
        let later = self::changes(bases);
        changes.retain(|path, it| later.get(path) == Some(it));
    }
    changes
}

fn changes(bases: &[Basis]) -> Changes {
    let change = |old: &Contents| {
        let new = read(old.path());
        let is_changed = new.as_ref() != Ok(old);
        is_changed.then(|| (old.path().into(), new.and_then(|it| check_dates(old, it))))
    };
    (bases.iter().flat_map(Basis::watched).filter_map(change)).collect()
}

fn read(path: &Path) -> Result<Contents, String> {
    let unreadable = |cause| format!("it cannot be read: {cause}");
    // Opening a pipe would wait for a writer.
    match path.metadata().map_err(unreadable)?.is_file() {
        true => Contents::read(path).map_err(unreadable),
        false => Err("it is no longer a plain file".into()),
    }
}

/// A certificate that nobody would take must not displace one that works.
fn check_dates(old: &Contents, new: Contents) -> Result<Contents, String> {
    let fault = |contents| Certificate::of(contents)?.check_dates().err();
    match fault(&new) {
        Some(cause) if fault(old).is_none() => Err(cause),
        _ => Ok(new),
    }
}
