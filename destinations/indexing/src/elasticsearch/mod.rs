//! Elasticsearch and OpenSearch, by the `_bulk` API. A point's id makes a resend harmless.

mod bulk;
mod check;
mod index_name;
mod item;
mod items;
mod settings;

pub use self::settings::{ElasticsearchSettings, TYPE};
