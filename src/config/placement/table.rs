//! The table of all our keys, by the places where each has an effect.

use std::collections::BTreeSet;

use sdp_destination::Type;
use sdp_kafka_client::settings::is_consumer_property;
use sdp_settings::keys::{self, Place};

use crate::destination::TYPES;

pub const SOURCES: &str = "forwarder.sources";

/// The places outside the publishers. Paths start at the top of the file.
const OF_THE_FILE: &[Place] = &[
    Place::new("", &[keys::ROOT]),
    Place::new("sdp", &[keys::BATCHING]),
    Place::new("output", &[keys::OUTPUT]),
    Place::new("forwarder", &[keys::FORWARDER]),
    Place::new("forwarder.queue", &[keys::QUEUE_DIR, keys::QUEUE_LIMITS]),
    Place::new("forwarder.http", &[keys::HTTP_LISTENER]),
    Place::new("forwarder.http.tls", &[keys::LISTENER_TLS]),
    Place::new("forwarder.kafka", &[keys::KAFKA_LISTENER]),
    Place::new("forwarder.kafka.tls", &[keys::LISTENER_TLS]),
    Place::new("forwarder.kafka.sasl", &[keys::LOGIN]),
    Place::new("forwarder.schema", &[keys::SCHEMA]),
    Place::new("forwarder.schema.registry", REGISTRY),
    Place::new(SOURCES, &[keys::SOURCE]),
    Place::of_properties("forwarder.sources.consumer", is_consumer_property),
    Place::new("forwarder.sources.schema", &[keys::SCHEMA]),
    Place::new("forwarder.sources.schema.registry", REGISTRY),
];
const REGISTRY: &[keys::Keys] = &[keys::SCHEMA_REGISTRY, keys::LOGIN];

/// The places that publishers of every type have. Paths start at the publisher, as do those of
/// [`Type::sections`].
const OF_EVERY_TYPE: &[Place] = &[
    Place::new("", &[keys::PUBLISHER, keys::BATCHING, keys::QUEUE_LIMITS]),
    Place::new("sdp", &[keys::BATCHING]),
    Place::new("queue", &[keys::QUEUE_LIMITS]),
];

/// A key, and the path of the section that it stands in.
#[derive(Clone, Copy)]
pub struct Spot<'a> {
    pub path: &'a str,
    pub key: &'a str,
}

impl Spot<'_> {
    pub fn is_of_the_file(self) -> bool {
        self.is_in(OF_THE_FILE)
    }

    /// Whether it is one of the settings that only some types have, and `kind` has it.
    pub fn is_of_type(self, kind: &Type) -> bool {
        self.is_among(kind.keys) || self.is_in(kind.sections)
    }

    /// Whether it is one of the settings that publishers have in common, and `kind` heeds it.
    pub fn is_common_to(self, kind: &Type) -> bool {
        let is_ignored = kind.ignored_keys.iter().any(|it| it.contains(&self.key))
            || (self.key == "dead-letter-topic" && !kind.is_broker);
        self.is_in(OF_EVERY_TYPE) && !is_ignored
    }

    /// Whether SDP's own file may have it there, for a publisher of one of SDP's types.
    pub fn is_of_an_sdp_type(self) -> bool {
        let outermost = self.path.split('.').next().filter(|it| !it.is_empty());
        let outermost = outermost.unwrap_or(self.key);
        (TYPES.iter()).any(|kind| kind.sdp_keys.contains(&outermost) && self.is_of_type(kind))
    }

    /// Whether it stands directly on the publisher, and is one of `keys`.
    pub fn is_among(self, keys: &[&str]) -> bool {
        self.path.is_empty() && keys.contains(&self.key)
    }

    fn is_in(self, places: &[Place]) -> bool {
        (places.iter()).any(|place| place.path == self.path && place.takes(self.key))
    }
}

/// Whether the keys under `path` are ours to judge. The path starts where those of its table do.
pub fn is_section(path: &str) -> bool {
    all_places().any(|place| place.path == path)
}

/// Whether `kind` has `key` somewhere.
pub fn is_key_of(kind: &Type, key: &str) -> bool {
    let direct = Spot { path: "", key };
    direct.is_common_to(kind)
        || direct.is_of_type(kind)
        || kind.sections.iter().any(|place| place.takes(key))
}

/// The keys that may stand directly on a publisher of this type.
pub fn keys_on(kind: &Type) -> Vec<&'static str> {
    let common = [keys::PUBLISHER, keys::BATCHING, keys::QUEUE_LIMITS].concat();
    [keys::PUBLISHER_OWN, &common, kind.keys].concat()
}

/// The section and the key that one written as the manual names it, such as `tls.ca-file`, means.
pub fn undotted(written: &str) -> Option<Spot<'_>> {
    let halves = |(at, _)| Spot {
        path: &written[..at],
        key: &written[at + 1..],
    };
    (written.match_indices('.').map(halves)).find(|spot| {
        let is_meant = |place: &&Place| {
            let outer = place.path.strip_suffix(spot.path);
            outer.is_some_and(|outer| outer.is_empty() || outer.ends_with('.'))
        };
        !spot.path.is_empty() && (all_places().filter(is_meant)).any(|it| it.takes(spot.key))
    })
}

/// Every place where `key` has an effect, in words. There is none if the key is not ours.
pub fn homes(key: &str) -> Vec<String> {
    let of_the_file = OF_THE_FILE.iter().filter(|place| place.takes(key));
    let mut homes = Vec::from_iter(of_the_file.map(|place| match place.path {
        "" => "at the top level".to_owned(),
        path => format!("under `{path}`"),
    }));
    let direct = Spot { path: "", key };
    let takers = types(|kind| direct.is_common_to(kind) || direct.is_of_type(kind));
    if direct.is_among(keys::PUBLISHER_OWN) || takers.len() == TYPES.len() {
        homes.push("on a publisher".into());
    } else if !takers.is_empty() {
        homes.push(format!("on a publisher of type {}", either(&takers)));
    } else if direct.is_among(keys::FALLBACK) {
        homes.push("under `fallback` on a publisher".into());
    }
    // A section such as `kafka-producer` is only another name for `producer`.
    let sections = of_types().filter(|it| it.takes(key) && !it.path.ends_with("-producer"));
    for path in BTreeSet::from_iter(sections.map(|place| place.path)) {
        let takers = either(&types(|kind| Spot { path, key }.is_of_type(kind)));
        homes.push(format!("under `{path}` on a publisher of type {takers}"));
    }
    homes
}

fn all_places() -> impl Iterator<Item = &'static Place> {
    OF_THE_FILE.iter().chain(OF_EVERY_TYPE).chain(of_types())
}

fn of_types() -> impl Iterator<Item = &'static Place> {
    TYPES.into_iter().flat_map(|kind| kind.sections)
}

fn types(is_wanted: impl Fn(&Type) -> bool) -> Vec<&'static str> {
    let wanted = TYPES.into_iter().filter(|kind| is_wanted(kind));
    wanted.map(|kind| kind.name).collect()
}

fn either(names: &[&str]) -> String {
    match names {
        [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => names.concat(),
    }
}
