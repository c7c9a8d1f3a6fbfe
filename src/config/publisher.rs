//! The `output` section, and the settings that every type of publisher has.

use std::time::Duration;

use sdp_destination::{Destination, Entry, Type};
use sdp_engine::settings::{
    Backlog, Filtering, MinFree, PublisherSettings, QueueLimits, TOPIC_PLACEHOLDER, WhenFull,
};
use sdp_formats::batching::{BatchCompression, BatchFormat, Batching};
use sdp_formats::json::KeyFields;
use sdp_indexing::splunk::SplunkSettings;
use sdp_settings::keys::{self, Keys};
use sdp_settings::{ConfigError, Result, Section, Setting, Value};

use super::{PublisherConfig, avro, filter, routing};
use crate::destination::{TYPES, unresolved};

pub const MAX_PUBLISHERS: usize = 256;
const MAX_SIZE: u64 = 1 << 60;
/// Ten years.
const MAX_RETAIN_MS: u64 = 3650 * 86_400_000;

/// A publisher and where the file describes it.
pub struct Located {
    pub config: PublisherConfig,
    pub line: usize,
}

const COMMON_KEYS: [Keys; 3] = [keys::PUBLISHER, keys::BATCHING, keys::QUEUE_LIMITS];

/// What every publisher inherits.
struct Defaults<'a> {
    output: Section<'a>,
    batching: Section<'a>,
    queue: Section<'a>,
}

pub fn read_all<'a>(root: &Section<'a>, queue: &Section<'a>) -> Result<Vec<Located>> {
    let sdp = root.section("sdp")?;
    sdp.allow_foreign(&[keys::BATCHING])?;
    let output = root.section("output")?;
    output.allow_foreign(&[keys::OUTPUT])?;
    let default = output.section("default")?;
    allow_keys(
        &default,
        &COMMON_KEYS,
        type_of(&default).unwrap_or(TYPES[0]),
    )?;
    // A wrong value is an error even where every publisher overrides it.
    batching(TYPES[0], &sdp)?;
    queue_limits(queue)?;
    let defaults = Defaults {
        batching: overrides(&default, "sdp", keys::BATCHING)?.over(&sdp),
        queue: overrides(&default, "queue", keys::QUEUE_LIMITS)?.over(queue),
        output: default,
    };

    let sections = output.sections("publishers")?;
    if !(1..=MAX_PUBLISHERS).contains(&sections.len()) {
        return Err(output.error(format!(
            "needs `publishers`: a list of 1 to {MAX_PUBLISHERS} destinations"
        )));
    }
    let mut publishers: Vec<Located> = Vec::new();
    for section in sections {
        let config = read(&section, &defaults)?;
        // Some file systems take two such names for one folder.
        let folded = config.name.to_lowercase();
        if let Some(twin) = (publishers.iter()).find(|p| p.config.name.to_lowercase() == folded) {
            return Err(section.require("name")?.error(format!(
                "the publisher on line {} has this name too; give each its own name, because the \
                 name identifies its queue on disk",
                twin.line
            )));
        }
        let line = section.line;
        publishers.push(Located { config, line });
    }
    Ok(publishers)
}

/// Settings that may stand on `section` itself, or nested under `key` as they are globally.
fn overrides<'a>(section: &Section<'a>, key: &str, allowed: Keys) -> Result<Section<'a>> {
    let nested = section.section(key)?;
    nested.allow_only(&[allowed])?;
    match (nested.settings().iter()).find(|setting| section.mentions(setting.key())) {
        Some(twice) => Err(twice.error(format!(
            "this is also set outside `{key}`; remove one of the two"
        ))),
        None => Ok(nested.over(section)),
    }
}

fn read<'a>(own: &Section<'a>, defaults: &Defaults<'a>) -> Result<PublisherConfig> {
    let all = own.over(&defaults.output);
    let kind = type_of(&all)?;
    check_keys(own, kind)?;
    let name = own.require("name")?.folder_name()?;

    let batching_keys = overrides(own, "sdp", keys::BATCHING)?.over(&defaults.batching);
    let (send_timeout, batching) = (
        send_timeout(kind, &all)?,
        batching_of(kind, &batching_keys)?,
    );
    let destination = destination(kind, own, defaults, send_timeout, &batching);
    let destination = own.reader.needed_to_run(destination, unresolved)?;
    let topic = topic(kind, &all, &destination);
    let topic = own.reader.needed_to_run(topic, || None)?;
    let avro = avro::read(&all);
    let avro_mistake = avro.as_ref().err().map(ConfigError::at_line);
    let avro = own.reader.or_refuse(avro, || None);
    let filter = filter::read(&all)
        .and_then(|filter| avro::check_filter(&all, avro.as_ref(), &filter).map(|()| filter));
    let hold = filter.as_ref().err().map(ConfigError::at_line);
    let mut settings = PublisherSettings {
        name,
        filter: own.reader.or_refuse(filter, || Filtering::Undecided),
        avro,
        is_avro_undecided: all.may_differ_in_service(keys::AVRO),
        batching,
        queue: queue_limits(&overrides(own, "queue", keys::QUEUE_LIMITS)?.over(&defaults.queue))?,
        key: key_fields(&all)?,
        send_timeout,
        max_in_flight: all.read("max-in-flight", |v| v.number(1..=1024))?,
        max_bytes_per_second: all.read("max-bytes-per-second", |v| v.bytes(1..=MAX_SIZE))?,
        max_messages_per_second: all
            .read("max-messages-per-second", |v| v.number(1..=1_000_000_000))?,
        dead_letter_topic: dead_letter_topic(kind, &all, topic.as_deref())?,
        topic,
        input_topics: own.reader.needed_to_run(input_topics(&all), || None)?,
        shares_no_topic: routing::has_a_feed_of_its_own(&all),
        renamed_from: (own.reader).or_refuse(own.read("renamed-from", Value::folder_name), || None),
        gathering: None,
        takes_only_points: kind.takes_only_points,
        is_exactly_once: is_exactly_once(kind, &all)?,
        backlog: (own.reader).or_refuse(backlog(kind, &all), Backlog::default),
    };
    let fallback = fallback(own, defaults, &batching_keys, &settings);
    let fallback = own.reader.needed_to_run(fallback, || None)?;
    destination.adjust(&mut settings);
    Ok(PublisherConfig {
        settings,
        destination,
        fallback,
        hold,
        avro_mistake,
    })
}

fn send_timeout(kind: &Type, all: &Section) -> Result<Duration> {
    let written = all.read("send-timeout-ms", |v| v.milliseconds(100..=3_600_000))?;
    Ok(written.unwrap_or(kind.send_timeout))
}

fn batching_of(kind: &Type, section: &Section) -> Result<Batching> {
    let mut batching = batching(kind, section)?;
    if kind.takes_only_points {
        // Even where `admin` cannot resolve the destination, what it stores must be screened.
        (batching.enabled, batching.lanes) = (true, 1);
    }
    Ok(batching)
}

fn destination<'a>(
    kind: &Type,
    own: &Section<'a>,
    defaults: &Defaults<'a>,
    send_timeout: Duration,
    batching: &Batching,
) -> Result<Destination> {
    (kind.read)(&Entry {
        own,
        default: &defaults.output,
        is_default_type: type_of(&defaults.output)?.name == kind.name,
        send_timeout,
        batching,
        is_exactly_once: is_exactly_once(kind, &own.over(&defaults.output)).unwrap_or(false),
    })
}

fn is_exactly_once(kind: &Type, all: &Section) -> Result<bool> {
    let Some(value) = all.filled("delivery")? else {
        return Ok(false);
    };
    match value.choice(&[("at-least-once", false), ("exactly-once", true)])? {
        true if !kind.has_transactions => Err(value.error(format!(
            "only a kafka publisher supports exactly-once; set at-least-once for this publisher, \
             which has type {}",
            kind.name
        ))),
        true if all.mentions("fallback") => Err(value.error(
            "exactly-once cannot be guaranteed across two destinations; remove either this setting \
             or `fallback`",
        )),
        is_exactly_once => Ok(is_exactly_once),
    }
}

fn backlog(kind: &Type, all: &Section) -> Result<Backlog> {
    let Some(value) = all.filled("backlog")? else {
        return Ok(Backlog::InOrder);
    };
    let choices = [
        ("in-order", Backlog::InOrder),
        ("fresh-first", Backlog::FreshFirst),
    ];
    match value.choice(&choices)? {
        Backlog::FreshFirst if is_exactly_once(kind, all)? => Err(value.error(
            "fresh-first cannot be combined with exactly-once, which must deliver the queue in \
             order; remove either this setting or `delivery: exactly-once`",
        )),
        backlog => Ok(backlog),
    }
}

/// It shares the queue, so it has the publisher's keys, limits and `backlog`. Unless it names a
/// topic, it has the publisher's topic too.
fn fallback<'a>(
    publisher: &Section<'a>,
    defaults: &Defaults<'a>,
    batching_keys: &Section,
    first: &PublisherSettings,
) -> Result<Option<(Duration, Box<PublisherConfig>)>> {
    if !publisher.mentions("fallback") {
        return Ok(None);
    }
    let own = publisher.section("fallback")?;
    let all = own.over(&defaults.output);
    let kind = type_of(&all)?;
    if !kind.can_be_fallback {
        return Err(own.error(format!(
            "cannot be of type {}, which acknowledges points only when it writes its files; choose \
             another type",
            kind.name
        )));
    }
    own.allow_only(&[keys::FALLBACK, kind.keys])?;
    let (send_timeout, batching) = (send_timeout(kind, &all)?, batching_of(kind, batching_keys)?);
    let destination = destination(kind, &own, defaults, send_timeout, &batching)?;
    // Splunk drops the events for an index that it lacks, and another type's topic is no index.
    let keeps_to_its_token = destination.is::<SplunkSettings>()
        && type_of(&publisher.over(&defaults.output))?.name != kind.name;
    let has_own_topic = own.mentions("topic") || destination.own_topic().is_some();
    let topic = match has_own_topic || (keeps_to_its_token && !kind.needs_topic) {
        true => topic(kind, &own, &destination)?,
        false => topic(kind, &publisher.over(&defaults.output), &destination)
            .map_err(|_| own.missing("topic"))?,
    };
    let mut settings = PublisherSettings {
        topic,
        batching,
        send_timeout,
        dead_letter_topic: None,
        takes_only_points: kind.takes_only_points,
        ..first.clone()
    };
    destination.adjust(&mut settings);
    let after = own.read("after-ms", |v| v.milliseconds(100..=86_400_000))?;
    Ok(Some((
        after.unwrap_or(Duration::from_secs(60)),
        Box::new(PublisherConfig {
            settings,
            destination,
            fallback: None,
            hold: None,
            avro_mistake: None,
        }),
    )))
}

pub fn type_of(section: &Section) -> Result<&'static Type> {
    let kind = section.read("type", |value| value.choice(&TYPES.map(|it| (it.name, it))))?;
    Ok(kind.unwrap_or(TYPES[0]))
}

fn allow_keys(section: &Section, common: &[Keys], own: &Type) -> Result<()> {
    let (plain, telling): (Vec<&Type>, Vec<&Type>) =
        (TYPES.iter()).partition(|it| it.has_plain_keys && it.name != own.name);
    let keys = |types: Vec<&Type>| Vec::from_iter(types.iter().map(|it| it.keys));
    let also = [keys::OWN_FEED, &keys(plain).concat()].concat();
    section.allow_foreign_and(&[common, &keys(telling)].concat(), &also)
}

fn check_keys(own: &Section, kind: &Type) -> Result<()> {
    allow_keys(
        own,
        &[&[keys::PUBLISHER_OWN], COMMON_KEYS.as_slice()].concat(),
        kind,
    )?;
    let of_any_type = TYPES.map(|it| it.keys).concat();
    (own.settings().iter())
        .filter(|setting| {
            of_any_type.contains(&setting.key()) && !kind.keys.contains(&setting.key())
        })
        .for_each(Setting::unused);
    Ok(())
}

fn topic(kind: &Type, all: &Section, destination: &Destination) -> Result<Option<String>> {
    let written = all.read("topic", |value| topic_name(kind, value))?;
    match written.or_else(|| destination.own_topic()) {
        None if kind.needs_topic => Err(all.missing("topic")),
        topic => Ok(topic),
    }
}

fn topic_name(kind: &Type, value: &Value) -> Result<String> {
    (kind.check_topic)(value)?;
    if value.text().contains(char::is_control) {
        return Err(value.expected("a name without control characters"));
    }
    value.string()
}

fn input_topics(all: &Section) -> Result<Option<Vec<String>>> {
    let Some(setting) = all.find("input-topics") else {
        return Ok(None);
    };
    let mut topics = Vec::new();
    for value in setting.list()? {
        if value.text().is_empty() || value.text().contains(char::is_control) {
            return Err(value.expected("a list of topics, such as [sdp]"));
        }
        if !topics.contains(&value.string()?) {
            topics.push(value.string()?);
        }
    }
    Ok(Some(topics))
}

fn dead_letter_topic(kind: &Type, all: &Section, topic: Option<&str>) -> Result<Option<String>> {
    let Some(value) = all.filled("dead-letter-topic")? else {
        return Ok(None);
    };
    let Some(topic) = topic.filter(|_| kind.is_broker) else {
        value.notice(
            "this has no effect, because this type of publisher has no broker; its dead letters \
             stay on disk",
        );
        return Ok(None);
    };
    let value = value.with_text(value.text().replace(TOPIC_PLACEHOLDER, topic));
    if value.text() == topic {
        return Err(
            value.expected("a topic other than the publisher's own, such as \"{topic}.dlq\"")
        );
    }
    topic_name(kind, &value).map(Some)
}

fn batching(kind: &Type, section: &Section) -> Result<Batching> {
    let formats = [
        ("array", BatchFormat::Array),
        ("envelope", BatchFormat::Envelope),
        ("ndjson", BatchFormat::Lines),
    ];
    let compressions = [
        ("none", BatchCompression::None),
        ("gzip", BatchCompression::Gzip),
    ];
    let enabled = section.read("enable-batching", Value::boolean)?;
    let size = section.read("batch-size", |v| v.number(1..=100_000))?;
    let max_wait = section.read("batch-max-wait-ms", |v| v.milliseconds(0..=86_400_000))?;
    let max_bytes = section.read("batch-max-bytes", |v| v.bytes(1..=8_000_000))?;
    let format = section.read("batch-format", |v| v.choice(&formats))?;
    let compression = section.read("batch-compression", |v| v.choice(&compressions))?;
    let lanes = section.read("batch-lanes", |v| v.number(1..=64))?;
    Ok(Batching {
        enabled: enabled.unwrap_or(false),
        size: size.unwrap_or(kind.batch_size),
        max_wait: max_wait.unwrap_or(Duration::from_secs(1)),
        max_bytes: max_bytes.unwrap_or(1_000_000),
        format: format.unwrap_or(BatchFormat::Array),
        compression: compression.unwrap_or(BatchCompression::None),
        lanes: lanes.unwrap_or(1),
    })
}

fn queue_limits(section: &Section) -> Result<QueueLimits> {
    let policies = [
        ("block", WhenFull::Block),
        ("drop-oldest", WhenFull::DropOldest),
    ];
    let max_bytes = section.read("max-bytes", |v| v.bytes(16 << 20..=MAX_SIZE))?;
    let dead_max_bytes = section.read("dead-max-bytes", |v| v.bytes(0..=MAX_SIZE))?;
    let min_free = section.read("min-free", min_free)?;
    let when_full = section.read("when-full", |v| v.choice(&policies))?;
    let retain = section.read("retain-ms", |v| v.milliseconds(0..=MAX_RETAIN_MS))?;
    Ok(QueueLimits {
        retain: retain.unwrap_or_default(),
        max_bytes: max_bytes.unwrap_or(10 << 30),
        dead_max_bytes: dead_max_bytes.unwrap_or(1 << 30),
        min_free: min_free.unwrap_or(MinFree::Default),
        when_full: when_full.unwrap_or(WhenFull::Block),
    })
}

fn min_free(value: &Value) -> Result<MinFree> {
    let parsed = match value.text().strip_suffix('%') {
        Some(percent) => (percent.trim().parse().ok())
            .filter(|percent| (0.0..=100.0).contains(percent))
            .map(MinFree::Percent),
        // Nobody reserves five bytes: a bare 5 is a percentage that lost its sign.
        None => (value.bytes(0..=MAX_SIZE).ok())
            .filter(|bytes| !(1..=100).contains(bytes))
            .map(MinFree::Bytes),
    };
    parsed.ok_or_else(|| value.expected("a percentage such as 5%, or a size such as 2GiB"))
}

fn key_fields(section: &Section) -> Result<KeyFields> {
    // The items of a YAML list are taken whole, so a field's name can still hold a colon.
    let names = |setting: &Setting| match setting.is_list() {
        true => setting.list()?.iter().map(Value::string).collect(),
        false => Ok(key_field_names(setting.value()?.text()).collect()),
    };
    let fields = section.find("key-fields").map(names).transpose();
    let fields = section.reader.needed_to_run(fields, || None)?;
    let fields = fields.unwrap_or_else(|| vec!["deviceId".into(), "objectId".into()]);
    let delimiter = section.get("key-delimiter")?;
    let delimiter = delimiter.as_ref().map_or(":", Value::verbatim).to_owned();
    Ok(KeyFields { fields, delimiter })
}

/// SevOne stores the key fields with colons between them, and people write commas.
pub fn key_field_names(text: &str) -> impl Iterator<Item = String> {
    let names = text.split([',', ':']).map(str::trim);
    names.filter(|name| !name.is_empty()).map(String::from)
}
