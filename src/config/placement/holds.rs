//! Which ignored settings could leak or misroute points.
//!
//! A start goes on with a refused file. Whatever such a setting was meant for then accepts points
//! and keeps them, until the file is mended.

use std::collections::HashSet;

use sdp_kafka_client::KafkaSettings;
use sdp_lake::{LakePlace, LakeSettings};
use sdp_pulsar::PulsarSettings;
use sdp_settings::{ConfigError, Setting, spelling};

use super::survey::{Found, Survey};
use super::table;
use crate::config::{Config, PublisherConfig, SourceConfig};
use crate::destination::kafka_client;

/// The keys that say where points go, or which points.
const ROUTING: [&str; 8] = [
    "bootstrap.servers",
    "custom-endpoint",
    "endpoint",
    "input-topics",
    "namespace",
    "serviceUrl",
    "tenant",
    "topic",
];

/// A publisher or its fallback, with the keys that speak of it.
struct Recipient<'s, 'a> {
    config: &'s PublisherConfig,
    /// Its own, then those of `output.default`.
    keys: Vec<&'s Found<'a>>,
    is_of_default_type: bool,
}

/// Also refuses the settings that stand in their place, but that another one leaves without effect.
pub fn apply(survey: &Survey, config: &mut Config) {
    let mut recipients = Vec::new();
    for (publisher, found) in config.publishers.iter().zip(&survey.publishers) {
        for (config, own) in publisher.destinations().zip([&found.own, &found.fallback]) {
            recipients.push(Recipient {
                config,
                keys: own.iter().chain(&survey.default).collect(),
                is_of_default_type: config.destination.kind().name == survey.default_type,
            });
        }
    }
    let holds = Vec::from_iter(recipients.iter().map(|recipient| {
        let idle_tls = recipient.refuse_idle(&recipients);
        recipient.danger(&survey.file).or(idle_tls)
    }));
    let mut holds = holds.into_iter().map(|hold| hold.map(|it| it.at_line()));
    for publisher in &mut config.publishers {
        add_hold(&mut publisher.hold, holds.next().flatten());
        if let Some((_, fallback)) = &mut publisher.fallback {
            add_hold(&mut fallback.hold, holds.next().flatten());
        }
    }
    for (source, found) in config.sources.iter_mut().zip(&survey.sources) {
        let hold = danger_to_source(source, found).map(|it| it.at_line());
        if let Some(dead_letters) = &mut source.dead_letters {
            add_hold(&mut dead_letters.hold, hold.clone());
        }
        add_hold(&mut source.hold, hold);
    }
}

fn add_hold(hold: &mut Option<String>, cause: Option<String>) {
    *hold = hold.take().or(cause);
}

impl Recipient<'_, '_> {
    /// The first refused key that it must not deliver without. `shared` are the whole file's.
    fn danger(&self, shared: &[Found]) -> Option<ConfigError> {
        let mut seen = HashSet::new();
        let mut own = (self.keys.iter())
            .filter(|found| seen.insert((&found.path, found.setting.key())))
            .filter(|found| self.is_endangered_by(found));
        let mut shared = (shared.iter()).filter(|it| asks_for_tls(it) && self.is_in_clear_text());
        (own.find_map(|found| found.refusal.clone()))
            .or_else(|| shared.find_map(|found| found.refusal.clone()))
    }

    fn is_endangered_by(&self, found: &Found) -> bool {
        let (key, kind) = (meant_key(found), self.config.destination.kind());
        let is_another_topic = || text_of(&found.setting) != self.config.topic;
        let switch = || found.setting.value().and_then(|it| it.boolean());
        match spelling::letters(key).as_str() {
            _ if found.setting.is_null() => false,
            _ if asks_for_tls(found) => self.is_in_clear_text(),
            "enabled" | "enable" | "active" | "islive" => switch() != Ok(true),
            "disabled" | "disable" | "paused" => switch() != Ok(false),
            "filters" => true,
            "topic" | "index" | "indexname" if kind.name == "file" => false,
            "index" | "indexname" => kind.sdp_keys.is_empty() && is_another_topic(),
            "topic" => is_another_topic(),
            _ => ROUTING.contains(&key) && table::is_key_of(kind, key),
        }
    }

    /// Refuses its settings that nobody who inherits them can use. Returns one that asks for TLS.
    fn refuse_idle(&self, all: &[Self]) -> Option<ConfigError> {
        let mut idle_tls = None;
        for found in self.keys.iter().filter(|found| self.reads(found)) {
            let Some(why) = self.why_idle(found) else {
                continue;
            };
            let uses_it = |other: &Self| {
                other.keys.iter().any(|it| std::ptr::eq(*it, *found))
                    && other.reads(found)
                    && other.why_idle(found).is_none()
            };
            if !all.iter().any(uses_it) {
                let refusal = found.setting.refuse_as_misplaced(why);
                let could_leak = asks_for_tls(found) && self.is_in_clear_text();
                idle_tls = idle_tls.or(could_leak.then_some(refusal));
            }
        }
        idle_tls
    }

    fn reads(&self, found: &Found) -> bool {
        found.refusal.is_none() && found.spot().is_of_type(self.config.destination.kind())
    }

    /// What to do about a setting that it reads and then has no use for.
    fn why_idle(&self, found: &Found) -> Option<&'static str> {
        let destination = &self.config.destination;
        let lake = destination.downcast::<LakeSettings>();
        match (lake, kafka_client(destination), found.setting.key()) {
            _ if found.is_inherited && found.path == "producer" && !self.is_of_default_type => {
                Some(
                    "it belongs under `kafka-producer` or `pulsar-producer`, as only publishers of the \
                 default `type` inherit `producer`",
                )
            }
            (Some(lake), _, "s3") if !matches!(lake.place, LakePlace::S3 { .. }) => {
                Some("it belongs on a publisher whose `path` is s3://BUCKET/PREFIX")
            }
            (Some(lake), _, "azure") => {
                let is_azure = matches!(lake.place, LakePlace::Azure { .. });
                (!is_azure)
                    .then_some("it belongs on a publisher whose `path` is az://CONTAINER/PREFIX")
            }
            (_, Some(client), _) => why_certificate_is_idle(client, found),
            _ if !asks_for_tls(found) || !self.is_in_clear_text() => None,
            (_, _, "tlsTrustCertsFilePath" | "tlsCertificateFilePath")
                if self.written("useTls").is_none() =>
            {
                Some("it belongs with a `serviceUrl` of pulsar+ssl://, or else remove it")
            }
            (_, _, "tls") => Some("it belongs with a `url` of https://, or else remove it"),
            _ => None,
        }
    }

    fn is_in_clear_text(&self) -> bool {
        let destination = &self.config.destination;
        match (
            kafka_client(destination),
            destination.downcast::<PulsarSettings>(),
        ) {
            (Some(client), _) => lacks_tls(client),
            (_, Some(client)) => client.service_url.starts_with("pulsar:"),
            _ => {
                let urls = self.written("url").and_then(|urls| urls.list().ok());
                let is_plain = |url: &str| url.to_ascii_lowercase().starts_with("http:");
                urls.is_some_and(|urls| urls.iter().all(|url| is_plain(url.text())))
            }
        }
    }

    fn written(&self, key: &str) -> Option<&Setting<'_>> {
        let is_it = |found: &&&Found| found.setting.key() == key && self.reads(found);
        self.keys.iter().find(is_it).map(|found| &found.setting)
    }
}

fn danger_to_source(source: &SourceConfig, keys: &[Found]) -> Option<ConfigError> {
    let mut danger = None;
    for found in keys {
        let is_dangerous = match meant_key(found) {
            "publishers" => true,
            "topic" | "topic-pattern" => {
                text_of(&found.setting).is_some_and(|topic| topic != source.topic)
            }
            _ => asks_for_tls(found) && lacks_tls(&source.consumer),
        };
        let refusal = found.refusal.clone().or_else(|| {
            let why = why_certificate_is_idle(&source.consumer, found)?;
            Some(found.setting.refuse_as_misplaced(why))
        });
        danger = danger.or(refusal.filter(|_| is_dangerous));
    }
    danger
}

/// Whoever writes `security.protocol` has chosen, and may keep certificates for another day.
fn why_certificate_is_idle(client: &KafkaSettings, found: &Found) -> Option<&'static str> {
    let is_certificate = found.setting.key().starts_with("ssl.") && asks_for_tls(found);
    (is_certificate && client.get("security.protocol").is_none()).then_some(
        "it belongs with `security.protocol: SSL`; for clear text, set that to PLAINTEXT",
    )
}

fn lacks_tls(client: &KafkaSettings) -> bool {
    !(client.get("security.protocol")).is_some_and(|protocol| protocol.ends_with("SSL"))
}

/// Whether its author expects the connection to be encrypted.
fn asks_for_tls(found: &Found) -> bool {
    let text = text_of(&found.setting).map(|text| text.to_ascii_lowercase());
    let is_off = |text: &str| ["", "false", "no", "off", "0"].contains(&text);
    if text.as_deref().is_some_and(is_off) {
        return false;
    }
    match meant_key(found) {
        "security.protocol" => text.is_none_or(|protocol| protocol.ends_with("ssl")),
        "tls" | "ssl" | "useTls" | "tlsTrustCertsFilePath" | "tlsCertificateFilePath" => true,
        "ca-file" | "cert-file" | "key-file" => true,
        key => {
            let endings = [".location", ".pem", ".certificates", ".chain"];
            key.starts_with("ssl.") && endings.iter().any(|ending| key.ends_with(ending))
        }
    }
}

/// Without the section that a key such as `tls.ca-file` names too.
fn meant_key<'f>(found: &'f Found) -> &'f str {
    let written = found.setting.key();
    table::undotted(written).map_or(written, |spot| spot.key)
}

/// `None` unless it is one value.
fn text_of(setting: &Setting) -> Option<String> {
    setting.value().and_then(|value| value.string()).ok()
}
