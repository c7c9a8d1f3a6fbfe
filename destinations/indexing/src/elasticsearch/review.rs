//! Whether an index will hold `value` as a number, and what it takes if not. This only reads, so
//! that delivery and `check --connect` come to the same judgement.

use serde_json::{Value, json};

use super::api::{command, escaped};
use super::coverage::{Coverage, Covering, coverage};
use super::index_name::IndexName;
use super::mapping::ValueMapping;
use super::template::{Template, index_body, value_field};
use super::write_index::{Lookup, WriteIndex};
use crate::Client;
use crate::verdict::Setback;

const HARM: &str = "so ranges, sums and percentiles of it are wrong";
const OPT_OUT: &str = "Accept that with `manage-template: false`";
/// A longer command would be cut short on its way to the operator.
const MAX_COMMAND_BYTES: usize = 1400;

#[derive(Default)]
pub struct Review {
    /// What we may do ourselves, if the login has the rights.
    pub changes: Vec<Change>,
    /// What only an operator may mend.
    pub fault: Option<String>,
    pub warnings: Vec<String>,
    /// Nothing shows how the index will be mapped until it is there.
    pub is_provisional: bool,
    /// The index is blocked or closed.
    pub takes_no_points: bool,
}

/// A `PUT` that overwrites nothing of the user's.
pub struct Change {
    pub path: String,
    pub body: Value,
    /// Such as "install the template".
    pub action: &'static str,
    /// Elasticsearch's name for the right to do it.
    pub privilege: &'static str,
    /// Elasticsearch 8 still lets any writer add a field, except to a data stream.
    pub may_work_without_privilege: bool,
    /// Without it, the index is certain to be wrong.
    pub is_needed: bool,
}

impl Change {
    /// `obstacle` is why we do not make it ourselves.
    pub fn advice(&self, client: &Client, index: &str, obstacle: &str) -> String {
        let which = match self.is_needed {
            true => index,
            false => "a new index",
        };
        format!(
            "{which} would not map `value` as a number, {HARM}. To {}, the forwarder needs the \
             privilege {}, and {obstacle}. {OPT_OUT}, or run as an administrator: {}",
            self.action,
            self.privilege,
            command(client, "PUT", &self.path, &self.body)
        )
    }
}

impl Review {
    /// `index` is one of `topic`'s names, and `lookup` is what the server has under it.
    pub async fn of(
        client: &Client,
        topic: &IndexName,
        index: &str,
        lookup: &Lookup,
    ) -> Result<Self, Setback> {
        let found = match lookup {
            Lookup::Found(found) => Some(found),
            _ => None,
        };
        let is_absent = matches!(lookup, Lookup::Absent);
        let behind = found.filter(|it| it.name != index);
        let (templated_name, ours) = match behind.map(|it| (it.data_stream(), &*it.name)) {
            Some((None, name)) => (name, Template::for_alias(index, name)),
            Some((Some(stream), _)) => (stream, Template::for_topic(topic)),
            None => (index, Template::for_topic(topic)),
        };
        let value = found.map(|it| ValueMapping::of(&[it.mappings()]));
        // To mend an index alone is of little use if the template spoils the next one.
        let has_successors = topic.is_dated() || behind.is_some();
        let needs_template =
            is_absent || has_successors && value.as_ref().is_some_and(ValueMapping::is_wrong);

        let mut review = Self {
            takes_no_points: found.is_some_and(|it| it.obstacle().is_some()),
            ..Self::default()
        };
        match coverage(client, templated_name, &ours).await? {
            Coverage::Covered(covering) if covering.value.is_wrong() => {
                let fault = template_fault(client, index, covering);
                match needs_template {
                    true => review.fault = Some(fault),
                    false if has_successors || found.is_none() => review.warnings.push(fault),
                    false => {}
                }
            }
            Coverage::Covered(covering) if found.is_none() => {
                review.note_rounding(&format!("the template {}", covering.name), &covering.value);
            }
            Coverage::Free => review.changes.push(Change {
                path: format!("/_index_template/{}", escaped(&ours.name)),
                body: ours.body(),
                action: "install the template",
                privilege: "manage_index_templates",
                may_work_without_privilege: false,
                is_needed: is_absent,
            }),
            Coverage::Crowded if found.is_none() => review.changes.push(Change {
                path: format!("/{}", escaped(index)),
                body: index_body(),
                action: "create the index with its mapping",
                privilege: "create_index",
                may_work_without_privilege: false,
                is_needed: is_absent,
            }),
            Coverage::Hidden if found.is_none() || has_successors => {
                review.is_provisional = is_absent;
                let path = format!("/_index_template/{}", escaped(&ours.name));
                review.warnings.push(format!(
                    "cannot see whether a template maps `value` as a number; that needs the \
                     privilege manage_index_templates. If none does, run as an administrator: {}",
                    command(client, "PUT", &path, &ours.body())
                ));
            }
            Coverage::Covered(_) | Coverage::Crowded | Coverage::Hidden => {}
        }
        if let Some((found, value)) = found.zip(value).filter(|_| review.fault.is_none()) {
            review.note_index(client, index, found, &value);
        }
        Ok(review)
    }

    fn note_index(
        &mut self,
        client: &Client,
        index: &str,
        found: &WriteIndex,
        value: &ValueMapping,
    ) {
        match value {
            ValueMapping::Text(kind) => self.fault = Some(index_fault(client, index, found, kind)),
            ValueMapping::Unmapped => self.changes.push(Change {
                path: format!("/{}/_mapping?write_index_only=true", escaped(index)),
                body: json!({"properties": {"value": value_field()}}),
                action: "add the field",
                privilege: "manage",
                may_work_without_privilege: found.data_stream().is_none(),
                is_needed: true,
            }),
            _ => self.note_rounding(&format!("the index {}", found.name), value),
        }
    }

    /// SDP's text never makes a server choose a type of number, so a person has chosen it.
    fn note_rounding(&mut self, subject: &str, value: &ValueMapping) {
        if let ValueMapping::Narrow(kind) = value {
            self.warnings.push(format!(
                "{subject} maps `value` as {kind}, which rounds some values; map it as double for \
                 more precision"
            ));
        }
    }
}

fn template_fault(client: &Client, index: &str, covering: Covering) -> String {
    let mut body = covering.body;
    let mut keys = covering.mappings_at.iter().chain(&["properties", "value"]);
    let field = keys.try_fold(&mut body, |it, key| {
        Some(it.as_object_mut()?.entry(*key).or_insert(json!({})))
    });
    let mended = field.map(|field| *field = value_field());
    let command = mended.map(|()| command(client, "PUT", &covering.path, &body));
    let remedy = match command.filter(|it| it.len() <= MAX_COMMAND_BYTES) {
        Some(command) => format!("run as an administrator: {command}"),
        None => format!(
            r#"add "value": {} to its properties, with PUT {}"#,
            value_field(),
            covering.path
        ),
    };
    format!(
        "the template {} covers {index} and does not map `value` as a number, {HARM}. {OPT_OUT}, \
         or {remedy}",
        covering.name
    )
}

/// A field's type never changes. Elasticsearch can hide it behind one that it reads from each
/// document as it searches, which mends the old documents too.
fn index_fault(client: &Client, index: &str, found: &WriteIndex, kind: &str) -> String {
    let path = escaped(index);
    let (remedy, command) = if !found.is_opensearch() {
        let field = json!({"runtime": {"value": {"type": "double"}}});
        let path = format!("/{path}/_mapping");
        ("run", command(client, "PUT", &path, &field))
    } else if found.name != index {
        let path = format!("/{path}/_rollover");
        (
            "roll over to a new index",
            command(client, "POST", &path, &json!({})),
        )
    } else {
        let copy = json!({"source": {"index": index}, "dest": {"index": "NEW"}});
        let remedy =
            "change topic to a new index, and once that has points copy the old ones to it";
        (remedy, command(client, "POST", "/_reindex", &copy))
    };
    format!(
        "the index {} maps `value` as {kind}, {HARM}. {OPT_OUT}, or {remedy} as an administrator: \
         {command}",
        found.name
    )
}
