//! A publisher's `avro-fields-off` and `avro-schema`.

use sdp_engine::settings::{Filtering, OwnAvro, RecordFormat};
use sdp_formats::avro::{Decoder, sdp};
use sdp_settings::{Result, Section, Setting};

use super::Config;

/// `publisher` has `output.default` behind it, and either of its own keys replaces both of those.
pub fn read(publisher: &Section) -> Result<Option<OwnAvro>> {
    let file = publisher.find("avro-schema");
    match (publisher.find("avro-fields-off"), file) {
        (Some(off), Some(file)) if off.layer == file.layer => {
            Err(file.error("`avro-fields-off` is set too; remove one of the two"))
        }
        (Some(off), _) if file.is_none_or(|file| off.layer < file.layer) => {
            fields_off(off).map(Some)
        }
        _ => publisher.read("avro-schema", |file| {
            let text = file.file_text_until_reload()?;
            let decoder = Decoder::new(Some(&text)).and_then(|it| it.framed());
            decoder.map_err(|cause| file.error(cause))?;
            let path = file.path()?;
            Ok(OwnAvro::File { path, text })
        }),
    }
}

fn fields_off(setting: &Setting) -> Result<OwnAvro> {
    let names = sdp::field_names();
    let choices = names.map(|name| (name, name));
    let written = setting.list()?.into_iter().map(|it| it.choice(&choices));
    let written = written.collect::<Result<Vec<_>>>()?;
    let off = Vec::from_iter(names.into_iter().filter(|name| written.contains(name)));
    if off.len() == names.len() {
        return Err(setting.error(
            "leaves no field switched on; list only the fields that are switched off in SevOne",
        ));
    }
    Ok(OwnAvro::SdpWithout(off))
}

/// Leaves no publisher to decode by a guess, and holds each that a mistake keeps from reading its
/// records. `listener` is `forwarder.kafka`.
pub fn rule_out_guesses(listener: &Section, config: &mut Config) {
    let is_format_unsure = listener.may_differ_in_service(&["format"]);
    if is_format_unsure {
        config.record_format = RecordFormat::Auto;
    }
    // `admin` reads on past a file that its user cannot open.
    let is_shared_unsure = listener.may_differ_in_service(&["avro-schema"])
        || config.avro_schema.is_none() && matches!(listener.filled("avro-schema"), Ok(Some(_)));
    for publisher in &mut config.publishers {
        let is_checked = config.schema.is_some()
            || (config.sources.iter())
                .any(|it| it.schema.is_some() && it.publishers.contains(&publisher.name));
        let reads_records = is_checked
            || publisher.filter != Filtering::Off
            || publisher.destinations().any(|it| it.batching.enabled);
        if reads_records && config.record_format != RecordFormat::Json {
            publisher.hold = publisher.hold.take().or(publisher.avro_mistake.clone());
        }
        let settings = &mut publisher.settings;
        settings.is_avro_undecided |= publisher.avro_mistake.is_some()
            || is_format_unsure
            || is_shared_unsure && settings.avro.is_none();
        if let Some((_, fallback)) = &mut publisher.fallback {
            fallback.settings.is_avro_undecided = settings.is_avro_undecided;
        }
    }
}

/// A filter cannot judge by a field that is off. `include` then lets nothing pass, which health
/// tells of, but `exclude` would let pass what it is meant to hold back.
pub fn check_filter(publisher: &Section, avro: Option<&OwnAvro>, filter: &Filtering) -> Result<()> {
    let (Some(OwnAvro::SdpWithout(off)), Some(filter), Some(setting)) =
        (avro, filter.in_force(), publisher.find("avro-fields-off"))
    else {
        return Ok(());
    };
    let advice = |key: &str, field: &str| {
        format!(
            "has `{field}`, which `{key}` needs; switch that field on in SevOne and remove it from \
             this list, or filter by another field"
        )
    };
    for condition in filter
        .include()
        .iter()
        .filter(|it| off.contains(&it.field()))
    {
        (setting.with_text(String::new())).notice(advice("include", condition.field()));
    }
    match filter.exclude().iter().find(|it| off.contains(&it.field())) {
        Some(condition) => Err(setting.error(advice("exclude", condition.field()))),
        None => Ok(()),
    }
}
