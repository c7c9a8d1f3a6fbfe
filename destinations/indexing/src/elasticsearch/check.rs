//! Whether today's index would take a document, found out without sending one.

use std::time::Duration;

use reqwest::{RequestBuilder, StatusCode};
use sdp_destination::clock::now_ms;
use serde_json::{Value, json};

use super::bulk::Bulk;
use crate::Client;

const PATIENCE: Duration = Duration::from_secs(10);
const OBSTACLES: [(&str, &str, &str); 5] = [
    ("index.verified_before_close", "true", "is closed; open it"),
    (
        "index.blocks.write",
        "true",
        "is blocked; unset index.blocks.write",
    ),
    (
        "index.blocks.read_only",
        "true",
        "is blocked; unset index.blocks.read_only",
    ),
    (
        "index.blocks.read_only_allow_delete",
        "true",
        "is blocked, as for a full disk; make room on the server",
    ),
    (
        "index.mode",
        "time_series",
        "is a time series, which takes no ids; use an ordinary one",
    ),
];

async fn ask(client: &Client, request: RequestBuilder) -> Result<(StatusCode, Value), String> {
    let answer = client.ask(request.timeout(PATIENCE)).await?;
    Ok((answer.status, answer.json()))
}

/// Returns warnings.
pub async fn would_accept(client: &Client, bulk: &Bulk) -> Result<Vec<String>, String> {
    let index = bulk.index.clone().at(now_ms() as i64 * 1000).to_owned();
    let (status, about) = ask(client, client.get("/")).await?;
    if status == StatusCode::OK && about.get("version").is_none() {
        return Err(format!(
            "{} is neither Elasticsearch nor OpenSearch; check url",
            client.url
        ));
    }
    let warnings = [
        right_to_write(client, &index).await?,
        state(client, &index, bulk).await?,
    ];
    Ok(warnings.into_iter().flatten().collect())
}

async fn right_to_write(client: &Client, index: &str) -> Result<Option<String>, String> {
    let wanted = json!({"index": [{"names": [index], "privileges": ["create_doc"]}]});
    let (_, answer) = ask(
        client,
        client.post("/_security/user/_has_privileges").json(&wanted),
    )
    .await?;
    match answer["has_all_requested"].as_bool() {
        Some(true) => Ok(None),
        Some(false) => Err(format!(
            "this login may not write to {index}; give it the privilege create_doc"
        )),
        None => Ok(Some(format!(
            "the server does not tell whether this login may write to {index}"
        ))),
    }
}

async fn state(client: &Client, index: &str, bulk: &Bulk) -> Result<Option<String>, String> {
    let request = client.get(&format!("/{index}/_settings?flat_settings=true"));
    let (status, answer) = ask(client, request).await?;
    if status == StatusCode::NOT_FOUND {
        return would_be_made(client, index).await;
    }
    // Behind an alias or a data stream, the newest is the one written to.
    let all = answer.as_object().filter(|_| status == StatusCode::OK);
    let Some((name, newest)) = all.and_then(|all| all.iter().max_by_key(|(name, _)| *name)) else {
        return Ok(Some(format!(
            "cannot see whether {index} is blocked ({status}); that takes the privilege view_index_metadata"
        )));
    };
    if let Some((.., obstacle)) = OBSTACLES
        .iter()
        .find(|(key, value, _)| newest["settings"][key] == *value)
    {
        return Err(format!("the index {index} {obstacle}"));
    }
    Ok((name.starts_with(".ds-") && !bulk.adds_timestamp).then(|| {
        format!(
            "{index} is a data stream; set add-timestamp to true, unless every point has @timestamp"
        )
    }))
}

async fn would_be_made(client: &Client, index: &str) -> Result<Option<String>, String> {
    let (_, answer) = ask(client, client.get("/_cluster/settings?flat_settings=true")).await?;
    let layers =
        ["transient", "persistent"].map(|layer| &answer[layer]["action.auto_create_index"]);
    match layers.iter().find_map(|it| it.as_str()) {
        Some("false") => Err(format!(
            "there is no index {index}, and action.auto_create_index is false; create it"
        )),
        _ => Ok(Some(format!(
            "there is no index {index} yet; the first point makes it, if the server and this login allow that"
        ))),
    }
}
