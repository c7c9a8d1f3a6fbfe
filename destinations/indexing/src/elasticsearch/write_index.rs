//! The index that takes the documents sent to a name, which may be an alias or a data stream.

use sdp_net::http::StatusCode;
use serde_json::{Map, Value};

use super::api::{self, escaped};
use crate::Client;
use crate::verdict::Setback;

/// A data stream can have thousands of indices, each with thousands of fields.
const FILTER: &str = "error,*.aliases,*.data_stream,*.settings.index.version.created,\
    *.settings.index.blocks,*.settings.index.verified_before_close,*.settings.index.mode,\
    *.mappings.dynamic,*.mappings.enabled,*.mappings.dynamic_templates,*.mappings.runtime.value,\
    *.mappings.properties.value,*.mappings.properties.@timestamp";
/// OpenSearch sets this bit in its version numbers, to keep them apart from Elasticsearch's.
const OPENSEARCH_BIT: u64 = 1 << 27;
/// A setting, its value, and what that means for the index.
const OBSTACLES: [(&str, &str, &str); 5] = [
    ("verified_before_close", "true", "is closed; open it"),
    (
        "blocks.write",
        "true",
        "is blocked; unset index.blocks.write",
    ),
    (
        "blocks.read_only",
        "true",
        "is blocked; unset index.blocks.read_only",
    ),
    (
        "blocks.read_only_allow_delete",
        "true",
        "is blocked, probably because a disk is full; free some space on the server",
    ),
    (
        "mode",
        "time_series",
        "is a time series, which accepts no document ids; use an ordinary index or data stream",
    ),
];

pub enum Lookup {
    Found(WriteIndex),
    Absent,
    /// An alias, of which no index is the one for writing.
    Unwritable,
    /// The server answered with this status, and not with what was asked for.
    Hidden(StatusCode),
}

pub struct WriteIndex {
    pub name: String,
    about: Value,
}

impl WriteIndex {
    pub async fn of(client: &Client, name: &str) -> Result<Lookup, Setback> {
        let path = format!("/{}?filter_path={FILTER}", escaped(name));
        let (status, answer) = api::get(client, &path).await?;
        if answer["error"]["type"] == "index_not_found_exception" {
            return Ok(Lookup::Absent);
        }
        let are_indices = |all: &&Map<String, Value>| {
            !all.is_empty() && all.values().all(|about| version(about).is_some())
        };
        let Some(all) = answer.as_object().filter(are_indices) else {
            return Ok(Lookup::Hidden(status));
        };
        Ok(
            choose(all, name).map_or(Lookup::Unwritable, |(name, about)| {
                Lookup::Found(Self {
                    name: name.clone(),
                    about: about.clone(),
                })
            }),
        )
    }

    /// Only the parts that bear on `value` and `@timestamp`.
    pub fn mappings(&self) -> &Value {
        &self.about["mappings"]
    }

    /// `key` is such as `blocks.write`.
    fn setting(&self, key: &str) -> Option<&str> {
        let settings = &self.about["settings"]["index"];
        key.split('.').fold(settings, |it, part| &it[part]).as_str()
    }

    /// Why it takes no points, and what to do. It ends a sentence that begins with the index.
    pub fn obstacle(&self) -> Option<&'static str> {
        let mut all = OBSTACLES.into_iter();
        all.find_map(|(key, value, what)| (self.setting(key) == Some(value)).then_some(what))
    }

    pub fn data_stream(&self) -> Option<&str> {
        self.about["data_stream"].as_str()
    }

    pub fn is_opensearch(&self) -> bool {
        version(&self.about).is_some_and(|it| it & OPENSEARCH_BIT != 0)
    }
}

fn version(about: &Value) -> Option<u64> {
    let created = about.pointer("/settings/index/version/created")?;
    created.as_str()?.parse().ok()
}

/// Names do not tell which is newest, since an old index is renamed when it is shrunk or restored.
fn choose<'a>(all: &'a Map<String, Value>, name: &str) -> Option<(&'a String, &'a Value)> {
    if all.values().all(|about| about["data_stream"].is_string()) {
        let generation = |index: &str| index.rsplit('-').next()?.parse::<u64>().ok();
        return all.iter().max_by_key(|(index, _)| generation(index));
    }
    all.iter().find(|(_, about)| {
        let is_marked = about["aliases"][name]["is_write_index"].as_bool();
        is_marked.unwrap_or(all.len() == 1)
    })
}
