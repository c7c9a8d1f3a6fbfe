//! The one judgement of whether all is well. `admin health`, the metrics `healthy` and `unhealthy`
//! and the alerts on them only repeat it.

mod cause;

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use sdp_engine::{InputStatus, PublisherStatus, QueueState, SourceStatus};
use sdp_formats::advice;
use sdp_formats::text::counted;
use serde::{Deserialize, Serialize};

pub use self::cause::Cause;
use crate::config::PublisherConfig;
use crate::human;
use crate::logging::printable;

/// A refusal is only seen when a sender tries, so it counts for a while.
const REFUSAL_LASTS_MS: u64 = 60_000;
/// A loss is over at once, so it counts for long enough that someone who looks now and then sees it.
const LOSS_LASTS_MS: u64 = 15 * 60_000;
/// With less room than this, an ordinary request may not fit.
const LEAST_ROOM_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub cause: Cause,
    /// What is wrong, and what to do.
    pub message: String,
}

/// What the service knows of its configuration. A reload begins it anew.
#[derive(Clone, Default)]
pub struct Setup {
    /// The faults of the file that it started with.
    pub refusals: Vec<String>,
    pub last_reload_error: Option<String>,
    /// A sentence for each change in the file that is not in force.
    pub awaiting_restart: Vec<String>,
    /// A sentence for each change to a certificate, key or secret that cannot be used.
    pub refused_files: Vec<String>,
    /// The names of the listeners that are open.
    pub listeners: Vec<&'static str>,
    /// `forwarder.input-silence-ms`.
    pub input_silence: Duration,
    /// Those in force. `admin` may lack the variables that their destinations need.
    pub publishers: Arc<[PublisherConfig]>,
}

pub struct Facts {
    pub is_running: bool,
    pub engine_failure: Option<String>,
    pub layout_refusals: Vec<String>,
    pub unopened_queues: Vec<String>,
    pub publishers: Vec<PublisherStatus>,
    pub sources: Vec<SourceStatus>,
    pub inputs: Vec<InputStatus>,
    pub setup: Setup,
}

/// What to do about a queue folder that no process is delivering.
pub fn how_to_deliver() -> String {
    let of_copy = |drain| format!("to deliver this folder's points, use {drain}");
    let of_service =
        "look for the cause in `journalctl -u sdp-forwarder`, run `check`, and start it";
    advice::drain_of_copy().map_or(of_service.into(), of_copy)
}

/// Every problem that holds. The forwarder is healthy if there is none.
pub fn judge(facts: &Facts) -> Vec<Problem> {
    let mut found = Problems::default();
    if !facts.is_running {
        let message = format!("the service is not running; {}", how_to_deliver());
        found.add(Cause::NotRunning, Some(message));
        return found.0;
    }
    found.add(Cause::DiskError, facts.engine_failure.clone());
    for status in &facts.publishers {
        found.in_delivery(status);
        found.in_storage(status);
        found.in_filter(status);
    }
    found.add(Cause::Orphan, facts.unopened_queues.clone());
    facts
        .inputs
        .iter()
        .for_each(|it| found.in_input(it, &facts.setup));
    facts.sources.iter().for_each(|it| found.in_source(it));

    let setup = &facts.setup;
    let refusals = setup.refusals.iter().chain(&facts.layout_refusals);
    found.add(
        Cause::Configuration,
        refusals.map(|it| format!("fix the configuration, and reload: {it}")),
    );
    let failed = setup.last_reload_error.as_ref();
    found.add(
        Cause::ReloadFailed,
        failed.map(|it| format!("the last reload failed: {it}")),
    );
    found.add(Cause::RestartNeeded, setup.awaiting_restart.clone());
    found.add(Cause::CredentialFile, setup.refused_files.clone());
    found.0
}

#[derive(Default)]
struct Problems(Vec<Problem>);

impl Problems {
    fn add(&mut self, cause: Cause, messages: impl IntoIterator<Item = String>) {
        let messages = messages.into_iter();
        self.0
            .extend(messages.map(|message| Problem { cause, message }));
    }

    fn in_delivery(&mut self, status: &PublisherStatus) {
        let name = printable(&status.name);
        let see_status = || format!("see {}", advice::admin("status", &[]));
        let error = status.last_error.clone().unwrap_or_else(see_status);
        let state = match status.state {
            QueueState::Retrying => Some((Cause::Retrying, "is retrying")),
            QueueState::Full => Some((Cause::Full, "is full, and refuses senders")),
            QueueState::DiskError => {
                Some((Cause::DiskError, "has a disk error, and refuses senders"))
            }
            _ => None,
        };
        if let Some((cause, what)) = state {
            self.add(cause, Some(format!("{name} {what}: {error}")));
        }
        if status.falling_behind && status.awaiting_schema.is_none() {
            let waited = human::duration(status.oldest_age_ms / 1000);
            let advice = "check the network to the destination, and any rate limit";
            let why = status.bottleneck.as_deref().unwrap_or(advice);
            let is_overtaking = status.overtaken_points > 0 && !status.backlog_goes_first;
            let message = match is_overtaking {
                false => format!(
                    "{name} is falling behind, and its oldest point has waited {waited}: {why}"
                ),
                true => format!(
                    "{name} sends new points first, with a delay of {}, but its backlog is not \
                     shrinking, and the oldest point has waited {waited}: {why}",
                    human::duration(status.live_delay_ms / 1000)
                ),
            };
            self.add(Cause::FallingBehind, Some(message));
        }
        let replay_error = status.replay.as_ref().and_then(|it| it.error.clone());
        for (cause, lead, text) in [
            (
                Cause::Fallback,
                " uses its fallback; state of the first destination",
                &status.fallback_cause,
            ),
            (
                Cause::AwaitingSchema,
                " has points that wait for a schema",
                &status.awaiting_schema,
            ),
            (
                Cause::ReplayWaiting,
                " has a replay that cannot continue",
                &replay_error,
            ),
            (Cause::UnconfirmedDelivery, "", &status.unconfirmed_delivery),
            (Cause::DoubleFeed, "", &status.possible_double_feed),
            (Cause::RememberedTopic, "", &status.remembered_topic_in_use),
        ] {
            self.add(
                cause,
                text.as_ref().map(|text| format!("{name}{lead}: {text}")),
            );
        }
    }

    fn in_storage(&mut self, status: &PublisherStatus) {
        let (name, held) = (
            printable(&status.name),
            status.queued_points + status.dead_points,
        );
        if status.state == QueueState::Orphaned && held > 0 {
            let message = format!(
                "the orphaned queue {name} holds {} that no publisher will deliver; put its \
                 publisher back in the configuration, set {} on a publisher whose own queue is \
                 empty, or run {} or {}",
                counted(held, "point"),
                advice::setting("renamed-from", &status.name),
                advice::admin("move", &[&status.name, "TO"]),
                advice::admin("purge", &[&status.name])
            );
            self.add(Cause::Orphan, Some(message));
        }
        let room = status.room_bytes.filter(|&room| room < LEAST_ROOM_BYTES);
        if let Some(room) = room.filter(|_| status.state != QueueState::Full) {
            let advice = match status.disk_room_bytes == Some(room) {
                true => "free some disk space, or lower forwarder.queue.min-free",
                false => "raise its max-bytes",
            };
            let message = format!(
                "the queue of {name} has no room to grow ({} left), so it cannot outlast an outage; \
                 {advice}",
                ByteSize(room)
            );
            self.add(Cause::NoRoom, Some(message));
        }
        let ages = status.last_loss_age;
        for (cause, age_ms, what) in [
            (
                Cause::DeadLetters,
                ages.dead_letter_ms,
                match status.dead_points {
                    0 => "made dead letters; none is held now, and this report ends 15 minutes \
                          after the last one"
                        .into(),
                    _ => format!(
                        "made dead letters; see {}",
                        advice::admin("dead list", &[&status.name])
                    ),
                },
            ),
            (
                Cause::Dropped,
                ages.drop_ms,
                "dropped points, by drop-oldest or a purge; restore delivery or raise max-bytes"
                    .into(),
            ),
            (
                Cause::Damage,
                ages.damage_ms,
                format!(
                    "found damage in stored points; {} or the log names the place; check the disk",
                    advice::admin("verify", &[])
                ),
            ),
        ] {
            self.add(
                cause,
                recently(age_ms, LOSS_LASTS_MS).map(|ago| format!("{ago} ago {name} {what}")),
            );
        }
    }

    fn in_filter(&mut self, status: &PublisherStatus) {
        let describe = |field: &String| {
            printable(&format!(
                "{} lets no point pass: points arrive, but none has the field `{field}` that its \
                 `include` tests; correct the name, or switch the field on in SevOne",
                status.name
            ))
        };
        let fields = status.missing_include_fields.iter();
        self.add(Cause::MissingField, fields.map(describe));
    }

    fn in_input(&mut self, input: &InputStatus, setup: &Setup) {
        let (name, traffic) = (&input.name, &input.traffic);
        let refusal =
            recently(traffic.last_error_age_ms, REFUSAL_LASTS_MS).zip(traffic.last_error.as_ref());
        self.add(
            Cause::SenderRefused,
            refusal.map(|(ago, cause)| format!("{ago} ago the {name} input refused {cause}")),
        );

        let is_watched = !setup.input_silence.is_zero() && setup.listeners.contains(&name.as_str());
        let silence = input
            .silent_for_ms
            .filter(|&ms| is_watched && Duration::from_millis(ms) >= setup.input_silence);
        let describe = |ms: u64| {
            format!(
                "the {name} input has had no point for {}; check that the sender is running and \
                 can reach the port; if such a silence is normal, raise \
                 forwarder.input-silence-ms",
                human::duration(ms / 1000)
            )
        };
        self.add(Cause::InputSilent, silence.map(describe));
    }

    fn in_source(&mut self, source: &SourceStatus) {
        let name = printable(&source.name);
        let error = source.error.as_ref();
        self.add(
            Cause::SourceNotReading,
            error.map(|it| format!("the source {name} is not reading: {it}")),
        );
        let loss = recently(source.last_loss_age_ms, LOSS_LASTS_MS).zip(source.last_loss.as_ref());
        self.add(
            Cause::SourceLoss,
            loss.map(|(ago, loss)| format!("{ago} ago the source {name} lost records: {loss}")),
        );
    }
}

/// How long ago, if that is within `lasts_ms`.
fn recently(age_ms: Option<u64>, lasts_ms: u64) -> Option<String> {
    age_ms
        .filter(|&it| it < lasts_ms)
        .map(|it| human::duration(it / 1000))
}
