//! Whether today's index would take a point and hold it rightly, found out without storing one.

use std::time::Duration;

use sdp_net::http::StatusCode;
use serde_json::{Value, json};

use super::bulk::{self, Bulk};
use super::review::Review;
use super::write_index::{Lookup, WriteIndex};
use crate::Client;
use crate::indexer::GREETING;

const PATIENCE: Duration = Duration::from_secs(30);

/// Returns warnings.
pub async fn would_accept(client: &Client, bulk: &Bulk) -> Result<Vec<String>, String> {
    let checked = tokio::time::timeout(PATIENCE, check(client, bulk)).await;
    checked.map_err(|_| format!("{} does not answer; check its health", client.url))?
}

async fn check(client: &Client, bulk: &Bulk) -> Result<Vec<String>, String> {
    let about = client.inquire(GREETING, client.get("/")).await?;
    if about.status == StatusCode::OK && about.json().get("version").is_none() {
        return Err(format!(
            "{} is neither Elasticsearch nor OpenSearch; check url",
            client.url
        ));
    }
    let index = bulk.index.clone().today().to_owned();
    let mut check = Check {
        client,
        bulk,
        rights: rights(client, &index).await?,
        index: &index,
        warnings: Vec::new(),
    };
    check.right_to_write()?;
    let lookup = WriteIndex::of(client, &index).await?;
    match &lookup {
        Lookup::Found(found) => check.existing(found)?,
        Lookup::Absent => check.absent().await?,
        Lookup::Hidden(status) => check.hidden(*status).await?,
        Lookup::Unwritable => {
            return Err(format!(
                "the alias {index} has no write index; set is_write_index on one of its indices"
            ));
        }
    }
    check.mapping(Review::of(client, &bulk.index, &index, &lookup).await?)?;
    Ok(check.warnings)
}

/// Only Elasticsearch answers this.
async fn rights(client: &Client, index: &str) -> Result<Value, String> {
    let privileges = ["create_doc", "auto_configure", "create_index", "manage"];
    let wanted = json!({
        "cluster": ["manage_index_templates"],
        "index": [{"names": [index], "privileges": privileges}],
    });
    let request = client.post("/_security/user/_has_privileges").json(&wanted);
    Ok(client
        .inquire("the request for this login's privileges", request)
        .await?
        .json())
}

struct Check<'a> {
    client: &'a Client,
    bulk: &'a Bulk,
    index: &'a str,
    rights: Value,
    warnings: Vec<String>,
}

impl Check<'_> {
    /// `None` if the server does not tell.
    fn has(&self, privilege: &str) -> Option<bool> {
        let on_index = self.rights["index"][self.index][privilege].as_bool();
        on_index.or(self.rights["cluster"][privilege].as_bool())
    }

    fn cannot_create(&self) -> bool {
        self.has("auto_configure") == Some(false) && self.has("create_index") == Some(false)
    }

    fn creation_denied(&self) -> String {
        format!(
            "there is no index {}, and this login may not create it; give it the privilege \
             auto_configure",
            self.index
        )
    }

    fn right_to_write(&mut self) -> Result<(), String> {
        let index = self.index;
        match self.has("create_doc") {
            Some(true) => {}
            Some(false) => {
                return Err(format!(
                    "this login may not write to {index}; give it the privilege create_doc"
                ));
            }
            None => self.warnings.push(format!(
                "the server does not say whether this login may write to {index}"
            )),
        }
        if self.bulk.index.is_dated() && self.cannot_create() {
            self.warnings.push(
                "this login may not create the next index; give it the privilege auto_configure, \
                 unless something else creates each index in time"
                    .into(),
            );
        }
        Ok(())
    }

    fn existing(&mut self, found: &WriteIndex) -> Result<(), String> {
        let index = self.index;
        if let Some(what) = found.obstacle() {
            return Err(format!("the index {} {what}", found.name));
        }
        if found.data_stream().is_some() && !self.bulk.adds_timestamp {
            self.warnings.push(format!(
                "{index} is a data stream; set add-timestamp to true, unless every point has \
                 @timestamp"
            ));
        }
        let mappings = found.mappings();
        let has_no_place =
            mappings["dynamic"] == "strict" && mappings["properties"]["@timestamp"].is_null();
        if self.bulk.adds_timestamp && has_no_place {
            self.warnings.push(format!(
                "the strict mapping of {index} refuses @timestamp, so each point is sent again \
                 without it; map it as a date, or set add-timestamp to false"
            ));
        }
        Ok(())
    }

    async fn absent(&mut self) -> Result<(), String> {
        let (client, index) = (self.client, self.index);
        if self.cannot_create() {
            return Err(self.creation_denied());
        }
        let request = client.get("/_cluster/settings?flat_settings=true");
        let settings = client
            .inquire("the request for the cluster's settings", request)
            .await?
            .json();
        let layers =
            ["transient", "persistent"].map(|it| &settings[it]["action.auto_create_index"]);
        if layers.iter().find_map(|it| it.as_str()) == Some("false") {
            return Err(format!(
                "there is no index {index}, and action.auto_create_index is false; create it"
            ));
        }
        self.warnings.push(format!(
            "there is no index {index} yet; the first point creates it, if the server and this \
             login allow that"
        ));
        Ok(())
    }

    async fn hidden(&mut self, status: StatusCode) -> Result<(), String> {
        let (client, index) = (self.client, self.index);
        // Only a write tells such a login whether the index is there. This one cannot create the
        // index, and no index can store what is not an object.
        if self.cannot_create() {
            let body = format!("{}\n[]\n", json!({"create": {"_index": index}}));
            let request = client.post_points(bulk::PATH, bulk::CONTENT_TYPE, body.into());
            let answer = client.inquire("the test document", request).await?.json();
            if matches!(
                answer["items"][0]["create"]["status"].as_u64(),
                Some(403 | 404)
            ) {
                return Err(self.creation_denied());
            }
        }
        self.warnings.push(format!(
            "cannot see whether {index} is blocked, or how it is mapped ({status}); that needs the \
             privilege view_index_metadata"
        ));
        Ok(())
    }

    /// With `manage-template: false` nothing waits for the mapping, so a fault is only a warning.
    fn mapping(&mut self, review: Review) -> Result<(), String> {
        let is_managed = self.bulk.guard.is_some();
        let mut faults = Vec::from_iter(review.fault);
        for change in &review.changes {
            let obstacle = match self.has(change.privilege) {
                _ if !is_managed => "manage-template is false",
                Some(true) => continue,
                Some(false) if !change.may_work_without_privilege => "this login lacks it",
                _ => {
                    self.warnings.push(format!(
                        "the forwarder will {} before the first point, if this login may",
                        change.action
                    ));
                    continue;
                }
            };
            let advice = change.advice(self.client, self.index, obstacle);
            match change.is_needed {
                true => faults.push(advice),
                false => self.warnings.push(advice),
            }
        }
        self.warnings.extend(review.warnings);
        match faults.first() {
            Some(fault) if is_managed => return Err(fault.clone()),
            _ => self.warnings.extend(faults),
        }
        Ok(())
    }
}
