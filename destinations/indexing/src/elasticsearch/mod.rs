//! Elasticsearch and OpenSearch, by the `_bulk` API. A point's id makes a resend harmless.

mod api;
mod bulk;
mod check;
mod coverage;
mod fields;
mod guard;
mod index_name;
mod item;
mod items;
mod mapping;
mod obstacles;
mod review;
mod settings;
mod template;
mod timestamp;
mod wildcard;
mod write_index;

pub use self::settings::{ElasticsearchSettings, TYPE};
