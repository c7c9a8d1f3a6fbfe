//! Opening queues, and putting settings into force.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, anyhow};
use futures::FutureExt;
use futures::future::BoxFuture;
use sdp_formats::avro::Decoder;
use sdp_formats::batching::Encoder;
use sdp_formats::text::printable;
use tracing::warn;

use super::Engine;
use crate::append::Appending;
use crate::delivery::{Command, Delivery, Hold};
use crate::queue::Queue;
use crate::replay_state::Replay;
use crate::screen::{RecordFormat, Screen};
use crate::settings::{Publisher, PublisherSettings, Settings};
use crate::store::Store;

impl Engine {
    /// Applies new publishers and settings without refusing a point. Every publisher reconnects,
    /// so that renewed certificates are read. After an error the old settings stay.
    pub fn configure(&self, settings: Settings) -> anyhow::Result<()> {
        let _one_at_a_time = self.configuring.lock();
        let unfit = |cause| anyhow!("forwarder.kafka.avro-schema: {cause}");
        let avro = Decoder::new(settings.avro_schema.as_deref()).map_err(unfit)?;
        let screen = Arc::new(Screen {
            format: settings.record_format,
            framed_avro: avro.framed().map_err(unfit)?.into(),
            avro: avro.into(),
            sources: settings.sources,
            stored: self.avro.clone(),
            schema: settings.schema,
        });
        let (publishers, is_start) = (settings.publishers, self.queues.read().is_empty());
        let configured = publishers
            .iter()
            .map(|(publisher, _)| publisher.name.clone());
        let names: Vec<String> = configured
            .chain(self.host.folders(&self.dir.join("queues")))
            .collect();
        for (at, name) in names.iter().enumerate() {
            if self.queue(name).is_none() {
                match self.open_queue(name) {
                    Ok(queue) => self.queues.write().push(queue),
                    Err(error) if at < publishers.len() => return Err(error),
                    Err(error) => warn!("an orphaned queue is left alone: {error:#}"),
                }
            }
        }
        self.avro.set_current(&screen.avro);
        let may_hold_avro = screen.format != RecordFormat::Json || settings.avro_schema.is_some();
        if is_start
            && self.delivers()
            && may_hold_avro
            && self
                .queues
                .read()
                .iter()
                .any(|it| it.queued_points() + it.store.dead_points() > 0)
            && let Err(error) = self.avro.keep_for_earlier_records(&screen.avro)
        {
            warn!("until the backlog is delivered, do not change the Avro schema: {error}");
        }

        let gathering = publishers
            .iter()
            .filter(|(it, _)| it.gathering.is_some())
            .count();
        let (gathering_share, share) = self.memory.shares(publishers.len(), gathering);
        let all: Vec<_> = publishers.iter().map(|(settings, _)| settings).collect();
        let mut input_topics = self.topics.configure(&all, self.delivers()).into_iter();
        let mut queues = self.queues.write();
        queues.sort_by_key(|queue| {
            names
                .iter()
                .position(|name| name == queue.name())
                .unwrap_or(usize::MAX)
        });
        let resolve = |own: PublisherSettings, connector| Publisher {
            encoder: Encoder {
                batching: own.batching.clone(),
                key_fields: own.key.clone(),
                lane_key: format!("{}/{}", settings.host_name, own.name),
            },
            memory: own.gathering.map_or(&share, |_| &gathering_share).clone(),
            screen: screen.clone(),
            input_topics: Vec::new(),
            settings: own,
            connector,
            fallback: None,
            is_fallback: false,
        };
        let mut publishers = publishers.into_iter();
        for queue in queues.iter() {
            let fallback = settings
                .fallbacks
                .iter()
                .find(|it| it.settings.name == queue.name())
                .map(|it| {
                    let second = resolve(it.settings.clone(), it.connector.clone());
                    (
                        it.after,
                        Arc::new(Publisher {
                            is_fallback: true,
                            ..second
                        }),
                    )
                });
            let publisher = publishers.next().map(|(own, connector)| Publisher {
                input_topics: input_topics.next().unwrap_or_default(),
                fallback,
                ..resolve(own, connector)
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
                    "the queue {name} holds {points} points but has no publisher; see `admin move` and `admin purge`"
                );
            }
            queue.configure(publisher.map(Arc::new));
        }
        Ok(())
    }

    fn open_queue(&self, name: &str) -> anyhow::Result<Arc<Queue>> {
        let (store, progress) = Store::open(
            name,
            &self.dir.join("queues").join(name),
            &self.host,
            (&self.avro, &self.retained),
        )?;
        let (is_paused, store) = (store.log.is_paused(), Arc::new(store));
        if self.delivers() {
            store.log.mark_ends();
        }
        let replay = Replay::find(&store)?;
        store.is_replaying.store(replay.is_some(), SeqCst);
        let (delivery, delivering) = Delivery::new(store.clone(), progress);
        delivery.tell(Command::Hold(Hold::Stopped, !self.delivers()));
        let (appending, appender) =
            Appending::new(store.clone(), delivery.clone(), self.writers.clone());
        self.spawn("append", appender)?;
        self.spawn("deliver", delivering)?;
        let queue = Queue::new(store, appending, delivery, is_paused);
        *queue.replay.lock() = replay;
        Ok(Arc::new(queue))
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
