//! Whether each destination, source and registry would serve us. No message is sent.

use std::time::Duration;

use futures::future::join_all;
use sdp_destination::Request;
use sdp_engine::connection::Topic;

use super::finding::{Finding, Outcome};
use crate::config::{Config, PublisherConfig};
use crate::input::source;
use crate::schema;
use crate::schema::SchemaSource;

/// Someone is waiting at a terminal, so a long `send-timeout-ms` is cut short.
const LONGEST_TRY: Duration = Duration::from_secs(10);
/// Lets a client report its own, more telling, timeout first.
const GRACE: Duration = Duration::from_secs(2);

pub(super) async fn check(config: &Config) -> Vec<Finding> {
    let tries = config.publishers.iter().flat_map(|publisher| {
        let dead_letters = (publisher.dead_letter_topic.as_ref()).map(|_| Topic::DeadLetters);
        let topics = [Some(Topic::Own), dead_letters].into_iter().flatten();
        topics.map(move |topic| of_publisher(publisher, topic))
    });
    let fallbacks = config
        .publishers
        .iter()
        .filter_map(|it| it.fallback.as_ref())
        .map(|(_, second)| async {
            let finding = of_publisher(second, Topic::Own).await;
            Finding {
                subject: format!("the fallback of {}", finding.subject),
                ..finding
            }
        });
    let (mut findings, of_fallbacks) = tokio::join!(join_all(tries), join_all(fallbacks));
    findings.extend(of_fallbacks);
    findings.extend(of_registry("schema registry".into(), &config.schema, None).await);
    for source in &config.sources {
        let name = &source.name;
        findings.push(Finding {
            name: name.clone(),
            subject: format!("source {name}, topic {}", source.topic),
            outcome: source::connect(source, LONGEST_TRY).map(|_| Vec::new()),
        });
        if let Some(dead) = &source.dead_letters {
            findings.push(Finding {
                name: name.clone(),
                subject: format!(
                    "source {name}, topic {}",
                    Request::new(dead, Topic::DeadLetters).topic
                ),
                outcome: try_connecting(dead, Topic::DeadLetters).await,
            });
        }
        let subject = format!("source {name}, schema registry");
        findings.extend(of_registry(subject, &source.schema, Some(&source.topic)).await);
    }
    findings
}

async fn of_registry(
    subject: String,
    schema: &Option<SchemaSource>,
    topic: Option<&str>,
) -> Option<Finding> {
    let Some(SchemaSource::Registry(registry)) = schema else {
        return None;
    };
    let outcome = schema::try_registry(registry, topic)
        .await
        .map(|()| Vec::new());
    Some(Finding {
        name: "schema".into(),
        subject,
        outcome,
    })
}

async fn of_publisher(publisher: &PublisherConfig, topic: Topic) -> Finding {
    Finding {
        name: publisher.name.clone(),
        subject: match Request::new(publisher, topic).topic {
            "" => publisher.name.clone(),
            topic => format!("{}, topic {topic}", publisher.name),
        },
        outcome: try_connecting(publisher, topic).await,
    }
}

async fn try_connecting(publisher: &PublisherConfig, topic: Topic) -> Outcome {
    let mut settings = publisher.settings.clone();
    settings.send_timeout = settings.send_timeout.min(LONGEST_TRY);
    let limit = settings.send_timeout + GRACE;
    let request = || Request::new(&settings, topic);
    let checked = tokio::time::timeout(limit, publisher.destination.check(request())).await;
    checked.map_err(|_| {
        format!(
            "no answer in {}; check the address, the firewall and the TLS settings",
            humantime::format_duration(limit)
        )
    })??;
    publisher.destination.would_accept(request()).await
}
