//! The templates that a server has, and what they would make of a new index.

use sdp_net::http::StatusCode;
use serde_json::Value;

use super::api::{self, escaped};
use super::mapping::ValueMapping;
use super::template::Template;
use super::wildcard::overlap;
use crate::Client;
use crate::verdict::Setback;

const COMPOSABLE: &str = "/_index_template?filter_path=error,index_templates.name,\
    index_templates.index_template.index_patterns,index_templates.index_template.priority";
const LEGACY: &str = "/_template?filter_path=error,*.index_patterns,*.order";
/// Each costs a request. A mapping that is made of more counts as one that we cannot read.
const MAX_LAYERS: usize = 32;

pub enum Coverage {
    Covered(Covering),
    Free,
    /// None covers this index, but the server would refuse ours for a template whose patterns
    /// overlap, or ours would hide that one.
    Crowded,
    Hidden,
}

/// The template that has the last word on an index.
pub struct Covering {
    pub name: String,
    pub path: String,
    pub body: Value,
    /// Where `body` has its mappings.
    pub mappings_at: &'static [&'static str],
    pub value: ValueMapping,
}

struct Listed {
    name: String,
    patterns: Vec<String>,
    /// Its priority, or a legacy template's order.
    rank: i64,
}

impl Listed {
    fn new(name: &str, body: &Value, rank_key: &str) -> Option<Self> {
        Some(Self {
            name: name.into(),
            patterns: serde_json::from_value(body["index_patterns"].clone()).ok()?,
            rank: body[rank_key].as_i64().unwrap_or(0),
        })
    }

    fn overlaps(&self, pattern: &str) -> bool {
        self.patterns.iter().any(|it| overlap(it, pattern))
    }
}

/// Of the composable templates that match, the highest applies alone. Only if there is none do the
/// legacy ones apply, all together.
pub async fn coverage(client: &Client, index: &str, ours: &Template) -> Result<Coverage, Setback> {
    let Some(composable) = read(client, COMPOSABLE).await?.and_then(list_composable) else {
        return Ok(Coverage::Hidden);
    };
    let matching = composable.iter().filter(|it| it.overlaps(index));
    if let Some(highest) = matching.max_by_key(|it| it.rank) {
        let covering = of_composable(client, &highest.name).await?;
        return Ok(covering.map_or(Coverage::Hidden, Coverage::Covered));
    }
    let Some(mut legacy) = read(client, LEGACY).await?.and_then(list_legacy) else {
        return Ok(Coverage::Hidden);
    };
    legacy.sort_by_key(|it| it.rank);
    let matching = Vec::from_iter(legacy.iter().filter(|it| it.overlaps(index)));
    if !matching.is_empty() {
        let covering = of_legacy(client, &matching).await?;
        return Ok(covering.map_or(Coverage::Hidden, Coverage::Covered));
    }
    let mut rivals = composable.iter().filter(|it| it.rank == 0).chain(&legacy);
    let is_crowded = composable.iter().any(|it| it.name == ours.name)
        || rivals.any(|rival| ours.patterns.iter().any(|it| rival.overlaps(it)));
    Ok(match is_crowded {
        true => Coverage::Crowded,
        false => Coverage::Free,
    })
}

/// `None` if the server does not tell.
async fn read(client: &Client, path: &str) -> Result<Option<Value>, Setback> {
    let (status, answer) = api::get(client, path).await?;
    Ok((status == StatusCode::OK).then_some(answer))
}

fn list_composable(answer: Value) -> Option<Vec<Listed>> {
    // The filter leaves nothing of an empty list.
    if answer.as_object()?.is_empty() {
        return Some(Vec::new());
    }
    let listed = |it: &Value| Listed::new(it["name"].as_str()?, &it["index_template"], "priority");
    answer["index_templates"]
        .as_array()?
        .iter()
        .map(listed)
        .collect()
}

fn list_legacy(answer: Value) -> Option<Vec<Listed>> {
    let all = answer.as_object()?.iter();
    all.map(|(name, body)| Listed::new(name, body, "order"))
        .collect()
}

async fn of_composable(client: &Client, name: &str) -> Result<Option<Covering>, Setback> {
    let path = format!("/_index_template/{}", escaped(name));
    let answer = read(client, &path).await?.unwrap_or_default();
    let body = &answer["index_templates"][0]["index_template"];
    let parts = body["composed_of"].as_array().map_or(&[][..], |it| it);
    if !body.is_object() || parts.len() > MAX_LAYERS {
        return Ok(None);
    }
    let mut components = Vec::new();
    for part in parts.iter().filter_map(Value::as_str) {
        match api::get(client, &format!("/_component_template/{}", escaped(part))).await? {
            (StatusCode::OK, component) => components.push(component),
            // A template may name a component that a user has yet to write.
            (StatusCode::NOT_FOUND, _) => {}
            _ => return Ok(None),
        }
    }
    let components = components.iter();
    let bodies = components.map(|it| &it["component_templates"][0]["component_template"]);
    let layers = Vec::from_iter(bodies.chain([body]).map(|it| &it["template"]["mappings"]));
    Ok(Some(Covering {
        name: name.into(),
        path,
        body: body.clone(),
        mappings_at: &["template", "mappings"],
        value: ValueMapping::of(&layers),
    }))
}

/// `matching` has the lowest order first.
async fn of_legacy(client: &Client, matching: &[&Listed]) -> Result<Option<Covering>, Setback> {
    let path_of = |listed: &Listed| format!("/_template/{}", escaped(&listed.name));
    let Some(last) = matching.last().filter(|_| matching.len() <= MAX_LAYERS) else {
        return Ok(None);
    };
    let mut bodies = Vec::new();
    for listed in matching {
        match read(client, &path_of(listed)).await? {
            Some(answer) => bodies.push(answer[&listed.name].clone()),
            None => return Ok(None),
        }
    }
    let value = ValueMapping::of(&Vec::from_iter(bodies.iter().map(|it| &it["mappings"])));
    Ok(bodies.pop().map(|body| Covering {
        name: last.name.clone(),
        path: path_of(last),
        body,
        mappings_at: &["mappings"],
        value,
    }))
}
