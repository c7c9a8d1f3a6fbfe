//! `check`: what the configuration resolves to, and whether its brokers answer.

mod describe;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, bail};
use futures::future::join_all;
use sdp_engine::connection::Topic;

use crate::config::{Config, PublisherConfig};
use crate::destination::Request;
use crate::input::access::Access;
use crate::input::source;
use crate::logging::printable;
use crate::schema::{self, SchemaSource};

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
        let dead_letters = publisher
            .dead_letter_topic
            .as_ref()
            .map(|_| Topic::DeadLetters);
        let topics = [Some(Topic::Own), dead_letters];
        (topics.into_iter().flatten()).map(move |topic| async move {
            let name = Request::new(publisher, topic).topic;
            (publisher, name, try_connecting(publisher, topic).await)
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
            source::connect(source, LONGEST_TRY).map(|_| Vec::new()),
        ));
    }
    if let Some(SchemaSource::Registry(registry)) = &config.schema {
        let outcome = schema::try_registry(registry).await.map(|()| Vec::new());
        outcomes.push(("schema", "schema registry".into(), outcome));
    }
    let mut failed = Vec::new();
    for (name, target, outcome) in outcomes {
        match outcome {
            Ok(warnings) => {
                print(&format!("  ok      {target}\n"))?;
                for warning in warnings {
                    print(&format!("  warning {target}: {}\n", printable(&warning)))?;
                }
            }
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

/// Returns its warnings.
async fn try_connecting(publisher: &PublisherConfig, topic: Topic) -> Result<Vec<String>, String> {
    let mut settings = publisher.settings.clone();
    settings.send_timeout = settings.send_timeout.min(LONGEST_TRY);
    let limit = settings.send_timeout + GRACE;
    match tokio::time::timeout(
        limit,
        publisher.destination.check(Request::new(&settings, topic)),
    )
    .await
    {
        Ok(outcome) => {
            outcome?;
            let request = Request::new(&settings, topic);
            Ok(publisher.destination.warnings(request).await)
        }
        Err(_) => Err(format!(
            "no answer in {}; check the address, the firewall and the TLS settings",
            humantime::format_duration(limit)
        )),
    }
}

/// A reader that left early changes nothing, not even the verdict on the connections.
fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}
