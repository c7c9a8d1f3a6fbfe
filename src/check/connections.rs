//! Whether each destination, source and registry would serve us. No message is sent.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use sdp_destination::Request;
use sdp_engine::connection::Topic;
use sdp_engine::settings::TOPIC_PLACEHOLDER;

use super::finding::{Finding, Outcome};
use crate::config::{Config, PublisherConfig, SourceConfig};
use crate::input::source;
use crate::schema;
use crate::schema::SchemaSource;

/// Someone is waiting at a terminal, so a long `send-timeout-ms` is cut short.
const LONGEST_TRY: Duration = Duration::from_secs(10);
/// Lets a client report its own, more telling, timeout first.
const GRACE: Duration = Duration::from_secs(2);
/// Each takes a client, and a pattern may have hundreds of dead-letter topics.
const TOPICS_TRIED_AT_ONCE: usize = 8;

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
        findings.extend(of_source(source).await);
        let subject = format!("source {name}, schema registry");
        let topic = source.pattern.is_none().then_some(&*source.topic);
        findings.extend(of_registry(subject, &source.schema, topic).await);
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

/// Its topics, and then each of their dead-letter topics.
async fn of_source(source: &SourceConfig) -> Vec<Finding> {
    let finding = |topics: String, outcome| Finding {
        name: source.name.clone(),
        subject: format!("source {}, {topics}", source.name),
        outcome,
    };
    let found = source::readable_topics(source, LONGEST_TRY);
    let (subject, read) = match (&source.pattern, &found) {
        (None, _) => ("topic".into(), vec![source.topic.clone()]),
        (Some(_), Ok(topics)) => (
            format!("{} topics that match", topics.len()),
            topics.clone(),
        ),
        (Some(_), Err(_)) => ("the topics that match".into(), Vec::new()),
    };
    let subject = format!("{subject} {}", source.topic);
    let mut findings = vec![finding(subject, found.map(|_| Vec::new()))];
    let Some(dead) = &source.dead_letters else {
        return findings;
    };
    let template = Request::new(dead, Topic::DeadLetters).topic;
    let names = read
        .iter()
        .map(|it| template.replace(TOPIC_PLACEHOLDER, it));
    let tries = BTreeSet::from_iter(names).into_iter().map(|name| async {
        let (mut dead, subject) = (dead.clone(), format!("topic {name}"));
        dead.settings.dead_letter_topic = Some(name);
        finding(subject, try_connecting(&dead, Topic::DeadLetters).await)
    });
    let tried = stream::iter(tries).buffered(TOPICS_TRIED_AT_ONCE);
    findings.extend(tried.collect::<Vec<_>>().await);
    findings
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
