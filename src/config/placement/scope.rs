//! Whose settings a part of the file holds, and so which keys have an effect there.

use sdp_destination::Type;
use sdp_settings::{keys, spelling};

use super::table::{self, Spot};

/// The types of a publisher's destinations.
#[derive(Clone, Copy)]
pub struct Types {
    pub first: &'static Type,
    pub fallback: Option<&'static Type>,
}

#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// All that is not a publisher's.
    File,
    /// `output.default`, with every publisher that inherits from it.
    Default(&'a [Types]),
    Publisher(Types),
    Fallback(&'static Type),
}

/// SDP's documented names for a broker's address. Its file keeps both, and `type` picks one.
const SDP_ADDRESSES: [&str; 2] = ["bootstrap.servers", "serviceUrl"];

impl Types {
    fn all(self) -> impl Iterator<Item = &'static Type> {
        [self.first].into_iter().chain(self.fallback)
    }

    /// A fallback shares the publisher's batches, keys and limits, but not its dead-letter topic.
    fn heed_common(self, spot: Spot) -> bool {
        match spot.key {
            "dead-letter-topic" => spot.is_common_to(self.first),
            _ => self.all().any(|kind| spot.is_common_to(kind)),
        }
    }
}

impl Scope<'_> {
    pub fn heeds(self, spot: Spot) -> bool {
        match self {
            Self::File => spot.is_of_the_file(),
            Self::Default(publishers) => {
                let heed = |types: &Types| {
                    types.heed_common(spot) || types.all().any(|kind| spot.is_of_type(kind))
                };
                spot.is_among(keys::OWN_FEED) || publishers.iter().any(heed)
            }
            Self::Publisher(types) => {
                spot.is_among(keys::PUBLISHER_OWN)
                    || spot.is_among(keys::OWN_FEED)
                    || types.heed_common(spot)
                    || spot.is_of_type(types.first)
            }
            // No sender selects a fallback, so it has a topic only if it writes to one.
            Self::Fallback(kind) if spot.is_among(&["topic"]) => kind.name != "file",
            Self::Fallback(kind) => spot.is_among(keys::FALLBACK) || spot.is_of_type(kind),
        }
    }

    /// Whether a key that has no effect here may be left over from SDP's own file, which holds the
    /// settings of all its types of publisher side by side.
    pub fn may_be_sdps(self, spot: Spot) -> bool {
        let is_others_address = SDP_ADDRESSES.contains(&spot.key)
            && matches!(spot.path, "" | "producer" | "client")
            && (self.types().iter()).all(|kind| !table::is_key_of(kind, spot.key));
        let is_shared_with_sdp = match self {
            Self::File => false,
            Self::Default(_) if spot.is_among(keys::POINT_KEY) => return true,
            Self::Default(_) => true,
            Self::Publisher(types) => !types.first.sdp_keys.is_empty(),
            Self::Fallback(_) => !spot.path.is_empty(),
        };
        is_shared_with_sdp && (spot.is_of_an_sdp_type() || is_others_address)
    }

    /// What to do about a key that has no effect here, or `None` if it may be one of SDP's.
    pub fn advice(self, spot: Spot) -> Option<String> {
        let homes = table::homes(spot.key);
        if !homes.is_empty() {
            let hint = self.hint(spot.key);
            return Some(format!("it belongs {}{hint}", homes.join(", or ")));
        }
        if let Some(Spot { path, key }) = table::undotted(spot.key) {
            return Some(format!(
                "write `{key}` on a line of its own, indented under `{path}`"
            ));
        }
        let takes_an_index = |kind: &&Type| matches!(kind.name, "elasticsearch" | "splunk");
        match self {
            Self::File => None,
            _ if spot.is_among(&["enabled"]) => Some(
                "every publisher in the file delivers, so remove the key or the publisher; to stop \
                 delivery for a while, run `admin pause`"
                    .into(),
            ),
            _ if spot.is_among(&["index"]) && self.types().iter().any(takes_an_index) => {
                Some("set the index as the publisher's `topic`".into())
            }
            _ => None,
        }
    }

    /// What to do about any other key, if SDP lacks the publisher's type and so cannot own it.
    pub fn advice_for_unknown(self, spot: Spot) -> Option<String> {
        let Self::Publisher(Types { first: kind, .. }) = self else {
            return None;
        };
        (kind.sdp_keys.is_empty() && spot.path.is_empty()).then(|| {
            match spelling::likely(spot.key, table::keys_on(kind)) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!(
                    "remove it. A publisher of type {} accepts {}, and the keys that all \
                     publishers have",
                    kind.name,
                    kind.keys.join(", ")
                ),
            }
        })
    }

    /// For the keys whose right place alone would not tell what to do.
    fn hint(self, key: &str) -> &'static str {
        let has_type = |name| self.types().iter().any(|kind| kind.name == name);
        match key {
            "dir" => ", as all publishers share one folder",
            "tls" if has_type("kafka") => {
                ". Kafka's TLS is `security.protocol: SSL`, under `producer`"
            }
            "tls" if has_type("pulsar") => ". Pulsar's TLS is a `serviceUrl` of pulsar+ssl://",
            _ => "",
        }
    }

    fn types(self) -> Vec<&'static Type> {
        match self {
            Self::File => Vec::new(),
            Self::Default(publishers) => publishers.iter().flat_map(|it| it.all()).collect(),
            Self::Publisher(types) => vec![types.first],
            Self::Fallback(kind) => vec![kind],
        }
    }
}
