//! Putting settings into force.

use std::sync::Arc;

use anyhow::Context;
use futures::FutureExt;
use futures::future::BoxFuture;
use sdp_formats::advice;
use sdp_formats::avro::Times;
use sdp_formats::batching::Encoder;
use sdp_formats::text::printable;
use tracing::warn;

use super::Engine;
use crate::delivery::Command;
use crate::memory::Demand;
use crate::queue::Queue;
use crate::screen::RecordFormat;
use crate::screens::Screens;
use crate::settings::{NewConnector, Publisher, PublisherSettings, Role, Settings};

impl Engine {
    /// Applies new publishers and settings without refusing a point. Every publisher reconnects.
    /// After an error the old settings stay.
    ///
    /// Settings that would strand points or leave a topic with no publisher are an error, except
    /// at the start: see [`Self::refusals`].
    pub fn configure(&self, settings: Settings) -> anyhow::Result<()> {
        let rosters = &mut *self.rosters.lock();
        let screens = Screens::new(&settings, &self.shared.avro)?;
        let screen = &screens.plain;
        let (publishers, is_start) = (settings.publishers, self.queues.read().is_empty());
        let all: Vec<_> = publishers.iter().map(|(settings, _)| settings).collect();
        let layout = self.prepare(rosters, &all, !is_start)?;
        if self.delivers()
            && let Err(error) = self.save_roster(rosters, &layout)
        {
            // The operator may take `renamed-from` out once a reload has said that it is done.
            if !is_start && self.renames(&layout) {
                return Err(error.context("cannot record the rename"));
            }
            warn!("{error:#}; the next start or reload tries again");
        }
        self.adopt(rosters, &layout, &all, self.delivers());
        self.shared.avro.set_current(screens.avro());
        let may_hold_avro = screen.format != RecordFormat::Json || settings.avro_schema.is_some();
        if is_start
            && self.delivers()
            && may_hold_avro
            && self
                .queues
                .read()
                .iter()
                .any(|it| it.queued_points() + it.store.dead.count() > 0)
            && let Err(error) = self.shared.avro.keep_for_earlier_records(&screen.avro)
        {
            warn!(
                "cannot save the Avro schema, so do not change it until the backlog is delivered: \
                 {error}"
            );
        }

        let gathering = publishers
            .iter()
            .filter(|(it, _)| it.gathering.is_some())
            .count();
        let shares = self.memory.shares(Demand {
            publishers: publishers.len(),
            gathering,
            retains: publishers.iter().any(|(it, _)| !it.queue.retain.is_zero()),
        });
        self.shared.sequence_limit.set(shares.sequence_bytes);
        let queues = self.queues.write();
        let resolve = |own: PublisherSettings, connector: &NewConnector, queue: &Queue| Publisher {
            encoder: Encoder {
                batching: own.batching.clone(),
                key_fields: own.key.clone(),
                // By the folder, so that a rename moves no lane to another partition.
                lane_key: format!("{}/{}", settings.host_name, queue.folder()),
                avro_times: (own.gathering).map_or(Times::Counts, |_| Times::Unmistakable),
            },
            memory: (own
                .gathering
                .map_or(&shares.streaming, |_| &shares.gathering))
            .clone(),
            replay_memory: (own.gathering)
                .map_or(&shares.streaming_replay, |_| &shares.gathering_replay)
                .clone(),
            screen: screens.of(&own),
            settings: own,
            connector: connector(queue.store.log.dir()),
            fallback: None,
            role: Role::Live,
        };
        let mut publishers = publishers.into_iter();
        for queue in queues.iter() {
            let fallback = settings
                .fallbacks
                .iter()
                .find(|it| it.settings.name == queue.name())
                .map(|it| {
                    let second = resolve(it.settings.clone(), &it.connector, queue);
                    (
                        it.after,
                        Arc::new(Publisher {
                            role: Role::Fallback,
                            ..second
                        }),
                    )
                });
            let publisher = publishers.next().map(|(own, connector)| Publisher {
                fallback,
                ..resolve(own, &connector, queue)
            });
            // `admin` may have only a part of the settings, and must not delete for want of the rest.
            if self.delivers() {
                queue.delivery.tell(Command::Retain(
                    publisher.as_ref().map(|it| it.settings.queue.clone()),
                ));
            }
            let (name, points) = (printable(queue.name()), queue.queued_points());
            if self.delivers() && publisher.is_none() && points > 0 {
                warn!(
                    "the queue {name} holds {points} points but has no publisher; hand them to \
                     another publisher with `renamed-from` or {}, or delete them with {}",
                    advice::admin("move", &[]),
                    advice::admin("purge", &[])
                );
            }
            queue.configure(publisher.map(Arc::new));
        }
        drop(queues);
        self.route_by(layout, settings.fed_by_sources);
        Ok(())
    }

    pub(super) fn spawn(
        &self,
        name: &'static str,
        task: BoxFuture<'static, ()>,
    ) -> anyhow::Result<()> {
        let broken = self.broken.clone();
        let watched = self.tasks.track_future(async move {
            let unfinished = broken.drop_guard();
            task.await;
            unfinished.disarm();
        });
        self.host
            .spawn(name, watched.boxed())
            .context("cannot start a thread")
    }
}
