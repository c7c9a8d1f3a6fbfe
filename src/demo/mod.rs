//! `demo`: the real engine and Kafka publisher, against librdkafka's embedded cluster.

mod sample;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::KafkaError;
use rdkafka::message::Headers;
use rdkafka::mocking::MockCluster;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::value::RawValue;
use tokio::time::{sleep, timeout};

use crate::{config, host};
use sdp_engine::{Engine, Submit};
use sdp_formats::message::BATCH_ID_HEADER;
use sdp_formats::point::Points;

const TOPIC: &str = "sdp";
const BROKER: i32 = 1;
/// The embedded broker keeps only 5 MB, which bounds the total.
const POINTS_PER_STEP: u64 = 5000;
const STEP: Duration = Duration::from_millis(600);
const TIME_LIMIT: Duration = Duration::from_secs(27);
const SHOWN_CHARS: usize = 560;

pub async fn run() -> anyhow::Result<()> {
    timeout(TIME_LIMIT, play())
        .await
        .context("the demo ran out of time; is this machine overloaded?")?
}

async fn play() -> anyhow::Result<()> {
    let cluster = MockCluster::new(1).context("cannot start the built-in Kafka broker")?;
    cluster.create_topic(TOPIC, 1, 1)?;
    let servers = cluster.bootstrap_servers();
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let settings = format!(
        "sdp: {{enable-batching: true, batch-size: 100}}
output:
  publishers:
    - {{name: demo, type: kafka, topic: {TOPIC}, producer: {{bootstrap.servers: '{servers}'}}}}
forwarder: {{queue: {{dir: queue, min-free: 0%}}}}"
    );
    let engine = host::start(&config::parse(&settings, &folder.path().join("demo.yml"))?)?;
    let mut demo = Demo {
        engine: &engine,
        fed: 0,
    };

    say("Sending made-up SDP points through the disk queue to a built-in Kafka broker.")?;
    demo.feed(2).await?;
    engine.drained().await;
    say("\nThe broker goes down. Points are still accepted, and the queue grows.")?;
    cluster.broker_down(BROKER)?;
    demo.feed(4).await?;
    say("\nThe broker is back, and the queue drains.")?;
    cluster.broker_up(BROKER)?;
    while timeout(STEP, engine.drained()).await.is_err() {
        demo.show()?;
    }
    demo.show()?;
    engine
        .shutdown(Instant::now() + Duration::from_secs(2))
        .await;

    report(demo.fed, &read_topic(&servers).await?)
}

struct Demo<'a> {
    engine: &'a Engine,
    fed: u64,
}

impl Demo<'_> {
    async fn feed(&mut self, steps: usize) -> anyhow::Result<()> {
        for _ in 0..steps {
            self.submit(self.fed..self.fed + POINTS_PER_STEP).await?;
            self.fed += POINTS_PER_STEP;
            sleep(STEP).await;
            self.show()?;
        }
        Ok(())
    }

    async fn submit(&self, numbers: Range<u64>) -> anyhow::Result<()> {
        let mut points = Points::default();
        numbers.for_each(|number| points.push_json(sample::point(number).as_bytes()));
        let options = Submit {
            patience: STEP,
            await_broker: false,
            can_wait: false,
            shares_sync: false,
            origin: "demo",
            attempt: None,
        };
        let route = self.engine.route(None)?;
        self.engine
            .submit(&route, points, options)
            .await?
            .synced()
            .await?;
        Ok(())
    }

    fn show(&self) -> io::Result<()> {
        self.engine.status().iter().try_for_each(|status| {
            say(&format!(
                "  accepted {:>5}   delivered {:>5}   queued {:>5} ({})",
                self.fed,
                status.delivered_points,
                status.queued_points,
                ByteSize(status.queued_bytes)
            ))
        })
    }
}

/// Each message's batch id and body.
async fn read_topic(servers: &str) -> anyhow::Result<Vec<(String, String)>> {
    let consumer: StreamConsumer = ClientConfig::new()
        .set("bootstrap.servers", servers)
        .set("group.id", "demo")
        .set("enable.auto.commit", "false")
        .set("enable.partition.eof", "true")
        .create()?;
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_offset(TOPIC, 0, Offset::Beginning)?;
    consumer.assign(&partitions)?;
    let text =
        |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned();
    let mut messages = Vec::new();
    loop {
        let message = match consumer.recv().await {
            Err(KafkaError::PartitionEOF(_)) => return Ok(messages),
            message => message.context("cannot read the topic back")?,
        };
        let id = message
            .headers()
            .and_then(|headers| headers.iter().find(|header| header.key == BATCH_ID_HEADER));
        messages.push((
            text(id.and_then(|header| header.value)),
            text(message.payload()),
        ));
    }
}

fn report(fed: u64, messages: &[(String, String)]) -> anyhow::Result<()> {
    // As a consumer would, drop resends by their id.
    let (mut seen, mut points) = (BTreeMap::new(), Vec::new());
    for (id, body) in messages {
        if seen.insert(id, body).is_none() {
            points.extend(serde_json::from_str::<Vec<&RawValue>>(body)?);
        }
    }
    let (id, body) = messages.first().context("the topic is empty")?;
    let shown: String = body.chars().take(SHOWN_CHARS).collect();
    say(&format!(
        "\nOne message, read back from the topic ({BATCH_ID_HEADER}: {id}):\n{shown}…]\n"
    ))?;
    say(&format!(
        "Points in:   {fed}\nPoints out:  {}",
        points.len()
    ))?;
    let reduction = 100.0 * (1.0 - messages.len() as f64 / fed as f64);
    say(&format!(
        "Messages:    {} (a reduction of {reduction:.1}%)",
        messages.len()
    ))?;
    let same = points
        .iter()
        .map(|point| point.get())
        .eq((0..fed).map(sample::point));
    ensure!(same, "the points that came out are not those that went in");
    Ok(say("Every point arrived, byte for byte and in order.")?)
}

fn say(line: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}
