//! A publisher's `include` and `exclude`.

use std::sync::Arc;

use sdp_engine::settings::Filtering;
use sdp_formats::avro::sdp;
use sdp_formats::filter::{Condition, Filter, MAX_FIELDS};
use sdp_settings::{Result, Section, Setting, keys, spelling};

const EXAMPLE: &str = "{indicatorName: [\"ifHC*\", availability]}";

/// `publisher` has `output.default` behind it.
pub fn read(publisher: &Section) -> Result<Filtering> {
    if publisher.may_differ_in_service(keys::FILTER) {
        return Ok(Filtering::Undecided);
    }
    let include = conditions(publisher, "include")?;
    let exclude = conditions(publisher, "exclude")?;
    if include.is_empty() && exclude.is_empty() {
        return Ok(Filtering::Off);
    }
    let filter = Filter::new(include, exclude).map_err(|cause| publisher.error(cause))?;
    Ok(Filtering::On(Arc::new(filter)))
}

/// A publisher has the fields of `output.default` that it does not name itself, unless it has `{}`.
fn conditions(publisher: &Section, key: &str) -> Result<Vec<Condition>> {
    let mut fields: Vec<Setting> = Vec::new();
    for written in publisher.settings().iter().filter(|it| it.key() == key) {
        // Its fields may have slipped out from under it, so it cannot be taken for no filter.
        if written.is_null() {
            return Err(written.error("lists no field; indent the fields under it, or remove it"));
        }
        let Some(own) = written.mapping() else {
            return Err(written.error(format!(
                "expected fields and their values, such as {EXAMPLE}"
            )));
        };
        if own.is_empty() {
            break;
        }
        if fields.len() + own.len() > MAX_FIELDS {
            return Err(written.error(format!("may list {MAX_FIELDS} fields at most")));
        }
        for field in own {
            if fields.iter().all(|known| known.key() != field.key()) {
                fields.push(field);
            }
        }
    }
    let mut conditions = Vec::new();
    for field in fields {
        let values = values(&field)?;
        if values.is_empty() && key == "include" {
            return Err(
                field.error("has no values, so no point would pass; list at least one value")
            );
        }
        if !values.is_empty() {
            warn_of_slip(&field);
            let condition = Condition::new(field.key().to_owned(), values);
            conditions.push(condition.map_err(|cause| field.error(cause))?);
        }
    }
    Ok(conditions)
}

fn values(field: &Setting) -> Result<Vec<String>> {
    if field.mapping().is_some() {
        return Err(
            field.error("expected a value or a list; a filter can match only top-level fields")
        );
    }
    if field.is_null() {
        return Err(field
            .error("has no value; write a list as [a, b], and [null] for a field that is null"));
    }
    if field.is_list() {
        let items = field.items()?.into_iter();
        let texts = items.map(|item| item.map_or("null".into(), |it| it.verbatim().to_owned()));
        return Ok(texts.collect());
    }
    let value = field.value()?;
    // Other settings take this for a list, and a description may well hold a comma. A wrong guess
    // would let points through.
    if value.verbatim().contains(',') {
        return Err(value.error("has a comma; write [a, b] for two values, or [\"a, b\"] for one"));
    }
    Ok(vec![value.verbatim().to_owned()])
}

/// It is only a warning, since points that are not SDP's may have any field.
fn warn_of_slip(field: &Setting) {
    let (written, known) = (field.key(), sdp::field_names());
    let meant = spelling::near_miss(written, known).filter(|_| !known.contains(&written));
    if let Some(meant) = meant {
        let advice = format!("SDP's points have no such field; did you mean `{meant}`?");
        field.with_text(String::new()).notice(advice);
    }
}
