//! `check`: what the configuration resolves to, and whether its brokers answer.

mod describe;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, bail};
use futures::future::join_all;

use crate::config::{Config, Destination, PublisherConfig, SchemaSource};
use crate::input::access::Access;
use crate::input::source;
use crate::logging::printable;
use crate::{publisher, schema};

/// Someone is waiting at a terminal, so a long `send-timeout-ms` is cut short.
const LONGEST_TRY: Duration = Duration::from_secs(10);
/// Lets a client report its own, more telling, timeout first.
const GRACE: Duration = Duration::from_secs(2);

pub async fn run(config: &Config, connect: bool) -> anyhow::Result<()> {
    Access::new(config)?;
    print(&describe::config(config))?;
    if !connect {
        return Ok(());
    }
    print("\nConnections\n")?;
    let tries = config.publishers.iter().flat_map(|publisher| {
        let own = publisher.topic.as_deref().unwrap_or_default();
        let topics = [Some(own), publisher.dead_letter_topic.as_deref()];
        (topics.into_iter().flatten()).map(move |topic| async move {
            (publisher, topic, try_connecting(publisher, topic).await)
        })
    });
    let mut outcomes = Vec::new();
    for (publisher, topic, outcome) in join_all(tries).await {
        let target = match topic {
            "" => publisher.name.clone(),
            _ => format!("{}, topic {topic}", publisher.name),
        };
        outcomes.push((publisher.name.as_str(), target, outcome));
    }
    for source in &config.sources {
        let target = format!("source {}, topic {}", printable(&source.name), source.topic);
        outcomes.push((
            &source.name,
            target,
            source::connect(source, LONGEST_TRY).map(drop),
        ));
    }
    if let Some(SchemaSource::Registry(registry)) = &config.schema {
        let outcome = schema::try_registry(registry).await;
        outcomes.push(("schema", "schema registry".into(), outcome));
    }
    let mut failed = Vec::new();
    for (name, target, outcome) in outcomes {
        match outcome {
            Ok(()) => print(&format!("  ok      {target}\n"))?,
            Err(cause) => {
                print(&format!("  FAILED  {target}: {}\n", printable(&cause)))?;
                failed.push(name);
            }
        }
    }
    failed.dedup();
    if !failed.is_empty() {
        bail!("could not connect: {}", failed.join(", "));
    }
    Ok(())
}

async fn try_connecting(publisher: &PublisherConfig, topic: &str) -> Result<(), String> {
    if let Destination::File(file) = &publisher.destination {
        return file.path.as_deref().map_or(Ok(()), could_write);
    }
    #[cfg(feature = "parquet")]
    if let Destination::Parquet(lake) = &publisher.destination {
        let tried = async {
            crate::lake::Store::open(&lake.place, topic, LONGEST_TRY)?
                .check()
                .await
        };
        return tried.await.map_err(|error| format!("{error:#}"));
    }
    let publisher = PublisherConfig {
        send_timeout: publisher.send_timeout.min(LONGEST_TRY),
        ..publisher.clone()
    };
    let limit = publisher.send_timeout + GRACE;
    match tokio::time::timeout(limit, publisher::connect(&publisher, topic)).await {
        Ok(connection) => connection.map(drop),
        Err(_) => Err(format!(
            "no answer in {}; check the address, the firewall and the TLS settings",
            humantime::format_duration(limit)
        )),
    }
}

/// Opening the file would create it, perhaps as root, and then the service could not write it.
fn could_write(path: &std::path::Path) -> Result<(), String> {
    if path.is_dir() {
        return Err(format!("{} is a folder; name a file", path.display()));
    }
    let existing = path.parent().filter(|_| !path.exists()).unwrap_or(path);
    rustix::fs::access(existing, rustix::fs::Access::WRITE_OK)
        .map_err(|cause| format!("cannot write to {}: {cause}", existing.display()))
}

/// A reader that left early changes nothing, not even the verdict on the connections.
fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}
