//! Trying new settings on the latest records, before a reload puts them into force.

use std::sync::Arc;

use anyhow::ensure;
use sdp_formats::point::read_of;
use sdp_formats::text::printable;

use crate::engine::Engine;
use crate::screen::Sample;
use crate::screens::Screens;
use crate::settings::{Publisher, PublisherSettings, Settings, SourceSettings};
use crate::transfer::WrongUsage;

/// A publisher in force, and the latest records that came for it.
struct Running {
    publisher: Arc<Publisher>,
    samples: Vec<Sample>,
}

impl Engine {
    /// Fails, with what to set, if `settings` would make dead letters of most of a publisher's
    /// records. Those that become dead letters already do not count, or a partial cure would be
    /// refused.
    pub fn try_on_samples(&self, settings: &Settings) -> anyhow::Result<()> {
        let screens = Screens::new(settings, self.avro_schemas())?;
        let queues = self.queues();
        let Some(now) = queues.first().map(|it| it.store.host.now()) else {
            return Ok(());
        };
        let running = Vec::from_iter(queues.iter().filter_map(|queue| {
            Some(Running {
                publisher: queue.publisher()?,
                samples: queue.samples.recent(now),
            })
        }));
        let all = Vec::from_iter(settings.publishers.iter().map(|(it, _)| it));
        let mut refusals = Vec::new();
        for new in &all {
            let (screen, samples) = (
                screens.of(new),
                samples_for(new, &all, &settings.sources, &running),
            );
            let is_spoilt = |(old, sample): &&(&Publisher, &Sample)| {
                screen.can_read(sample.record(), new.need()) == Some(false)
                    && old.screen.can_read(sample.record(), old.settings.need()) != Some(false)
            };
            let spoilt = Vec::from_iter(samples.iter().filter(is_spoilt).map(|it| it.1));
            let records = Vec::from_iter(spoilt.iter().map(|it| it.record()));
            if spoilt.len() * 2 > samples.len()
                && let Some(advice) = screen.advice(&records)
                && let Some(newest) = spoilt.first()
            {
                refusals.push(format!(
                    "with this configuration, {} would make dead letters of {} of the last {} \
                     records sampled: {advice}. The newest of them arrived {} s ago",
                    printable(&new.name),
                    spoilt.len(),
                    samples.len(),
                    now.saturating_duration_since(newest.taken_at).as_secs()
                ));
            }
        }
        ensure!(
            refusals.is_empty(),
            WrongUsage(format!(
                "{}. If the sender has changed its format since then, or is stopped for the \
                 change, restart the service instead of reloading: a restart skips this test, and \
                 under systemd the ports stay open",
                refusals.join(". Also, ")
            ))
        );
        Ok(())
    }
}

/// Those that would come for `new`, each with the publisher that it did come for. One that has no
/// samples of its own is tried on another's of the same topic, a sender's or a source's.
fn samples_for<'a>(
    new: &PublisherSettings,
    all: &[&PublisherSettings],
    sources: &[SourceSettings],
    running: &'a [Running],
) -> Vec<(&'a Publisher, &'a Sample)> {
    let is_own = |it: &&Running| {
        let name = &it.publisher.settings.name;
        *name == new.name || Some(name) == new.renamed_from.as_ref()
    };
    let selects = |publisher: &PublisherSettings, topic: &String| {
        if all.iter().any(|it| it.name == *topic) {
            return publisher.name == *topic;
        }
        publisher.configured_input_topics().contains(topic)
            && (publisher.input_topics.is_some() || !publisher.shares_no_topic)
    };
    let would_come = |from: &Running, sample: &Sample| match &sample.topic {
        Some(topic) if all.iter().any(|it| selects(it, topic)) => selects(new, topic),
        // Its queue remembers the topic.
        Some(_) => is_own(&from) && new.input_topics.is_none(),
        None => match read_of(sample.record()) {
            Some(read) => {
                (sources.iter()).any(|it| it.reads(read.topic) && it.publishers.contains(&new.name))
            }
            None => is_own(&from),
        },
    };
    let of = |from: &'a Running| {
        let coming = from.samples.iter().filter(|it| would_come(from, it));
        Vec::from_iter(coming.map(|it| (&*from.publisher, it)))
    };
    let own_first = running.iter().filter(is_own).chain(running);
    (own_first.map(of).find(|it| !it.is_empty())).unwrap_or_default()
}
