//! Elasticsearch and Splunk, which index points over HTTP and answer for each point by itself.

mod client;
mod connection;
pub mod elasticsearch;
mod indexer;
mod point;
mod rota;
mod server;
mod settled;
pub mod splunk;
mod taken;
mod verdict;

use sdp_destination::{ReadSettings, Type};
use sdp_formats::batching::{BatchCompression, BatchFormat, Batching};
use sdp_settings::keys::{self, Place};

use self::client::{Answer, Client};
use self::connection::Indexing;
use self::server::{Server, authorization};

const SECTIONS: &[Place] = &[Place::new("tls", &[sdp_net::TLS_KEYS])];

/// What the types of these destinations have in common.
const fn base_type(name: &'static str, read: ReadSettings) -> Type {
    Type {
        sections: SECTIONS,
        ignored_keys: &[
            &["enable-batching", "batch-format", "batch-lanes"],
            keys::POINT_KEY,
        ],
        is_broker: false,
        takes_only_points: true,
        batch_size: 1000,
        has_plain_keys: true,
        ..Type::broker(name, read)
    }
}

/// A request costs memory for each point, however small. This many fit the least `max-memory`.
const MAX_POINTS_PER_REQUEST: usize = 10_000;

/// A connection takes lines, and compresses its requests itself.
fn adjust_batching(batching: &mut Batching) {
    batching.size = batching.size.min(MAX_POINTS_PER_REQUEST);
    (batching.format, batching.compression) = (BatchFormat::Lines, BatchCompression::None);
}
