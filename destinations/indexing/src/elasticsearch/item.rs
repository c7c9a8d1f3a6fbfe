//! What one item of a `_bulk` answer means. A 400 alone does not make it the document's fault.

use sdp_formats::text::printable;
use serde::Deserialize;
use serde_json::Value;

use super::fields::has_more_fields_than;
use crate::verdict::Verdict;

const OWN_TYPES: [&str; 4] = [
    "mapper_parsing_exception",
    "document_parsing_exception",
    "strict_dynamic_mapping_exception",
    "max_bytes_length_exceeded_exception",
];
/// Reasons are known by how they start, as the rest may quote the point.
const OWN_REASONS: [&str; 5] = [
    "mapper [",
    "can't merge a non",
    "docvaluesfield",
    "document contains at least one immense term",
    "limit of mapping depth",
];
/// They come as mapping errors, but would hit every point that follows. Each with its remedy.
const SETUP_REASONS: [(&str, &str); 5] = [
    (FIELD_LIMIT, "raise index.mapping.total_fields.limit"),
    ("failed to parse mapping", "fix the index template"),
    (
        "data stream timestamp field [@timestamp] is missing",
        ADD_TIMESTAMP,
    ),
    (
        "documents must contain a single-valued timestamp",
        ADD_TIMESTAMP,
    ),
    (
        "_id must be unset",
        "a time-series stream accepts no document ids, so use an ordinary data stream",
    ),
];
const ADD_TIMESTAMP: &str = "set add-timestamp to true";
const FIELD_LIMIT: &str = "limit of total fields";
/// The servers' own. A lower one that a point exceeds by itself may be a slip, and stop all points.
const DEFAULT_FIELD_LIMIT: usize = 1000;

/// What keeps a point out of its index, while other points may or may not get in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// Someone has blocked or closed the index.
    Shut,
    /// The server has blocked the index, until there is room again.
    DiskFull,
    /// The index cannot be made, or the login may not write to it.
    OutOfReach,
    /// The index has no room for the point's new fields.
    FieldLimit,
}

#[derive(Deserialize)]
pub struct Item {
    status: u16,
    #[serde(default)]
    error: Value,
    failure_store: Option<String>,
}

/// The error's type and reason, and those of its causes.
fn chain(error: &Value) -> impl Iterator<Item = (&str, &str)> {
    let errors = std::iter::successors(Some(error), |it| it.get("caused_by"));
    errors.filter_map(|it| {
        Some((
            it["type"].as_str()?,
            it["reason"].as_str().unwrap_or_default(),
        ))
    })
}

pub fn reasons(error: &Value) -> String {
    let each = chain(error).map(|(kind, reason)| format!("{kind}: {reason}"));
    let all = each.collect::<Vec<_>>().join("; ");
    error.as_str().map_or(all, String::from)
}

pub fn has_timestamp(point: &[u8]) -> bool {
    sdp_formats::json::members(point).any(|it| it.name == b"@timestamp")
}

impl Item {
    /// Whether the mapping has no place for an `@timestamp` as we write it.
    pub fn refuses_timestamp(&self) -> bool {
        let mut reasons = chain(&self.error).map(|(_, reason)| reason);
        self.status == 400 && reasons.any(|it| it.contains("[@timestamp]"))
    }

    fn has_type(&self, wanted: &str) -> bool {
        chain(&self.error).any(|(kind, _)| kind == wanted)
    }

    /// The rest of the reason that begins so, in any case.
    fn reason_after(&self, start: &str) -> Option<&str> {
        chain(&self.error).find_map(|(_, reason)| {
            let (first, rest) = reason.split_at_checked(start.len())?;
            first.eq_ignore_ascii_case(start).then_some(rest)
        })
    }

    /// A block of the whole cluster is none, as its reason names no index.
    pub fn obstacle(&self) -> Option<Obstacle> {
        let is_blocked =
            || self.has_type("cluster_block_exception") && self.reason_after("index [").is_some();
        let is_at_shard_limit = || {
            (self.reason_after("validation failed")).is_some_and(|it| it.contains("shards open"))
        };
        match self.status {
            403 if is_blocked() => Some(Obstacle::Shut),
            429 if is_blocked() => Some(Obstacle::DiskFull),
            400 | 403 if self.has_type("index_closed_exception") => Some(Obstacle::Shut),
            400 if self.reason_after(FIELD_LIMIT).is_some() => Some(Obstacle::FieldLimit),
            400 if is_at_shard_limit() => Some(Obstacle::OutOfReach),
            403 if self.has_type("security_exception") => Some(Obstacle::OutOfReach),
            404 if self.has_type("index_not_found_exception") => Some(Obstacle::OutOfReach),
            _ => None,
        }
    }

    /// Whether the point would not fit even an empty index.
    fn is_too_wide(&self, point: &[u8]) -> bool {
        let rest = self.reason_after(FIELD_LIMIT);
        let limit = rest.and_then(|it| it.split(['[', ']']).nth(1)?.parse::<usize>().ok());
        limit.is_some_and(|limit| has_more_fields_than(point, limit.max(DEFAULT_FIELD_LIMIT)))
    }

    pub fn verdict(&self, point: &[u8]) -> Verdict {
        let said = || {
            format!(
                "the server answered {}, {}",
                self.status,
                printable(&reasons(&self.error))
            )
        };
        let has_type = |wanted| self.has_type(wanted);
        let has_reason = |start: &str| self.reason_after(start).is_some();
        match self.status {
            200 | 201 if self.failure_store.as_deref() == Some("used") => Verdict::Rejected(
                "the server could not index it, and put it in the data stream's failure store"
                    .into(),
            ),
            200 | 201 => Verdict::Stored,
            409 => Verdict::WasThere,
            400 => match SETUP_REASONS.iter().find(|(start, _)| has_reason(start)) {
                Some((_, ADD_TIMESTAMP)) if has_timestamp(point) => Verdict::Rejected(said()),
                Some((_, remedy)) if self.is_too_wide(point) => {
                    Verdict::Rejected(format!("{}; {remedy}", said()))
                }
                Some((_, remedy)) => Verdict::Again(format!("{}; {remedy}", said())),
                None if OWN_TYPES.into_iter().any(has_type)
                    || OWN_REASONS.into_iter().any(has_reason) =>
                {
                    Verdict::Rejected(said())
                }
                None => Verdict::Again(said()),
            },
            429 => Verdict::Busy(said()),
            _ => Verdict::Again(said()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn verdict(status: u16, kind: &str, cause: &str) -> Verdict {
        let cause = json!({"type": "illegal_argument_exception", "reason": cause});
        let error = json!({"type": kind, "reason": "failed to parse", "caused_by": cause});
        let item: Item = serde_json::from_value(json!({"status": status, "error": error})).unwrap();
        item.verdict(b"{}")
    }

    /// OpenSearch's own answers are in the system tests. These are Elasticsearch's.
    #[test]
    fn only_a_fault_of_the_document_itself_rejects_it() {
        let parsing = "document_parsing_exception";
        for cause in [
            "For input string: \"x\"",
            "For input string: \"Limit of total fields\"",
        ] {
            assert!(matches!(verdict(400, parsing, cause), Verdict::Rejected(_)));
        }
        for (status, kind, cause) in [
            (
                400,
                parsing,
                "Limit of total fields [1000] has been exceeded",
            ),
            (
                400,
                parsing,
                "data stream timestamp field [@timestamp] is missing",
            ),
            (400, parsing, "_id must be unset or set to [x] but was [y]"),
            (
                400,
                "validation_exception",
                "this action would add [2] shards",
            ),
            (400, "index_closed_exception", ""),
            (403, "security_exception", ""),
            (404, "index_not_found_exception", ""),
            (500, parsing, ""),
        ] {
            assert!(
                matches!(verdict(status, kind, cause), Verdict::Again(_)),
                "{cause}"
            );
        }
    }

    #[test]
    fn a_block_of_the_cluster_or_a_busy_server_is_no_obstacle_of_one_index() {
        let blocked = "cluster_block_exception";
        let shards = "Validation Failed: 1: this action would add [2] shards, but this cluster currently has [1000]/[1000] maximum normal shards open;";
        for (status, kind, reason, obstacle) in [
            (
                403,
                blocked,
                "blocked by: [FORBIDDEN/6/cluster read-only (api)];",
                None,
            ),
            (
                403,
                blocked,
                "index [a] blocked by: [FORBIDDEN/8/index write (api)];",
                Some(Obstacle::Shut),
            ),
            (
                429,
                "es_rejected_execution_exception",
                "rejected execution",
                None,
            ),
            (
                400,
                "validation_exception",
                shards,
                Some(Obstacle::OutOfReach),
            ),
        ] {
            let item = json!({"status": status, "error": {"type": kind, "reason": reason}});
            let item: Item = serde_json::from_value(item).unwrap();
            assert_eq!(item.obstacle(), obstacle, "{reason}");
        }
    }

    #[test]
    fn what_went_to_the_failure_store_was_not_indexed() {
        let item: Item = serde_json::from_str(r#"{"status":201,"failure_store":"used"}"#).unwrap();
        assert!(matches!(item.verdict(b"{}"), Verdict::Rejected(_)));
    }
}
