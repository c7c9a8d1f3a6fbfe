//! Faults that lie between settings, each of which is right by itself.

use bytesize::ByteSize;
use sdp_destination::ReadBack;
use sdp_engine::Memory;
use sdp_engine::settings::RecordFormat;
use sdp_formats::advice;
use sdp_indexing::splunk::SplunkSettings;
use sdp_settings::address::Address;
use sdp_settings::{Reader, Result, Section};

use super::Config;
use super::publisher::Located;

pub fn run(reader: &Reader, config: &Config, publishers: &[Located]) -> Result<()> {
    for (index, publisher) in publishers.iter().enumerate() {
        refuse_loop(reader, config, publisher)?;
        let earlier = publishers.iter().take(index);
        refuse_shared_file(reader, publisher, earlier.clone())?;
        warn_of_routing(reader, publisher, earlier, publishers);
        warn_of_idle_avro(reader, config, publisher);
    }
    Ok(())
}

/// Only a `max-memory` that the operator wrote is refused: a file without one must still load.
pub fn check_memory(reader: &Reader, own: &Section, config: &Config) -> Result<()> {
    let publishers = config.publishers.len();
    let gathering = config.publishers.iter().filter(|it| it.gathering.is_some());
    let fits = |bytes: &usize| Memory::within(*bytes).fits(publishers, gathering.clone().count());
    if fits(&config.max_memory_bytes) {
        return Ok(());
    }
    let enough = (1..).map(|step| step * (16 << 20)).find(fits);
    let enough = ByteSize(enough.unwrap_or_default() as u64);
    if let Some(value) = own.filled("max-memory")? {
        return Err(value.error(format!(
            "too small for {publishers} publishers; raise it to {enough}, or remove some \
             publishers"
        )));
    }
    let advice = format!(
        "{publishers} publishers may need more memory than the default forwarder.max-memory; set \
         it to {enough}"
    );
    reader.notice(1, advice);
    Ok(())
}

/// Splunk needs no `topic`, but senders cannot be expected to know a publisher by its name alone.
pub fn check_selectable(root: &Section, config: &Config) -> Result<()> {
    let sections = root.section("output")?.sections("publishers")?;
    for (publisher, section) in config.publishers.iter().zip(sections) {
        let has_a_source =
            (config.sources.iter()).any(|it| it.publishers.contains(&publisher.name));
        let has_a_topic = publisher.topic.is_some() || publisher.input_topics.is_some();
        if publisher.destination.is::<SplunkSettings>() && !has_a_topic && !has_a_source {
            return Err(section.error(
                "has no topic, so no sender can reach it; set `input-topics`, such as [sdp], or \
                 feed it from a source",
            ));
        }
    }
    Ok(())
}

fn refuse_loop(reader: &Reader, config: &Config, publisher: &Located) -> Result<()> {
    let brokers: Vec<_> = publisher
        .config
        .destinations()
        .flat_map(|it| it.destination.addresses())
        .collect();
    let Some(broker) = own_listener(config, &brokers) else {
        return Ok(());
    };
    let message = format!(
        "publisher `{}` points at {}:{}, the forwarder's own listener, so points would loop \
         forever. Set the real broker's address here; only SDP's own configuration should point at \
         the forwarder",
        publisher.config.name,
        broker.host,
        broker.port.unwrap_or_default(),
    );
    Err(reader.error(publisher.line, message))
}

pub fn own_listener<'a>(config: &Config, brokers: &'a [Address]) -> Option<&'a Address> {
    let is_ours = |broker: &&Address| {
        let advertised = config.kafka.iter().flat_map(|kafka| &kafka.advertise);
        (config.http.iter().chain(&config.metrics)).any(|http| broker.reaches(http.listen))
            || (config.kafka.iter()).any(|kafka| broker.reaches(kafka.listen))
            || { advertised }.any(|(host, port)| *host == broker.host && Some(*port) == broker.port)
    };
    brokers.iter().find(is_ours)
}

fn refuse_shared_file<'a>(
    reader: &Reader,
    publisher: &Located,
    mut earlier: impl Iterator<Item = &'a Located>,
) -> Result<()> {
    let files = |it: &Located| {
        let all = it
            .config
            .destinations()
            .filter_map(|it| it.destination.read_back(""));
        Vec::from_iter(all.filter_map(|it| {
            if let ReadBack::Lines(path) = it {
                Some(path)
            } else {
                None
            }
        }))
    };
    let own = files(publisher);
    if let Some(other) = earlier.find(|other| files(other).iter().any(|it| own.contains(it))) {
        let message = format!(
            "publishers `{}` and `{}` write the same file; give each its own `path`",
            other.config.name, publisher.config.name
        );
        return Err(reader.error(publisher.line, message));
    }
    Ok(())
}

fn warn_of_idle_avro(reader: &Reader, config: &Config, publisher: &Located) {
    if config.record_format == RecordFormat::Json && publisher.config.avro.is_some() {
        let message = format!(
            "the Avro settings of publisher `{}` have no effect, because forwarder.kafka.format is \
             json; remove them, or change the format",
            publisher.config.name
        );
        reader.notice(publisher.line, message);
    }
}

fn warn_of_routing<'a>(
    reader: &Reader,
    publisher: &Located,
    mut earlier: impl Iterator<Item = &'a Located>,
    all: &[Located],
) {
    let name = &publisher.config.name;
    let selecting = |it: &Located| {
        it.config
            .topic
            .clone()
            .filter(|_| it.config.input_topics.is_none() && !it.config.shares_no_topic)
    };
    let is_a_name =
        |topic: &&String| *topic != name && all.iter().any(|it| it.config.name == **topic);
    for topic in publisher
        .config
        .input_topics
        .iter()
        .flatten()
        .filter(is_a_name)
    {
        let message = format!(
            "`{topic}`, in the input-topics of `{name}`, is another publisher's name, so points \
             sent to that topic go to that publisher alone; rename that publisher, or use another \
             topic"
        );
        reader.notice(publisher.line, message);
    }
    let Some(topic) = &selecting(publisher) else {
        return;
    };
    let message = if topic != name && all.iter().any(|other| other.config.name == *topic) {
        format!(
            "the topic `{topic}` is also a publisher's name, so points sent to it go to that \
             publisher alone; to reach `{name}`, SDP must use `{name}` as its topic"
        )
    } else if let Some(other) = earlier.find(|other| selecting(other).as_ref() == Some(topic)) {
        format!(
            "publishers `{}` and `{name}` share the topic `{topic}`, so both get every point sent \
             to it. If SDP has a separate publisher for each, points will arrive twice; in SDP, \
             set each one's topic to the name of its publisher here",
            other.config.name
        )
    } else {
        return;
    };
    reader.notice(publisher.line, message);
}

/// A queue can be taken over once, and only from a publisher that is gone. A start goes on
/// without a `renamed-from` that breaks this.
pub fn refuse_unclear_renames(reader: &Reader, publishers: &mut [Located]) {
    let written: Vec<_> = (publishers.iter())
        .map(|it| (it.config.name.clone(), it.config.renamed_from.clone()))
        .collect();
    for publisher in publishers {
        let (name, Some(old)) = (&publisher.config.name, &publisher.config.renamed_from) else {
            continue;
        };
        let rival =
            (written.iter()).find(|(other, from)| other != name && from.as_ref() == Some(old));
        let line = advice::setting("renamed-from", old);
        let message = match rival {
            _ if written.iter().any(|(other, _)| other == old) => format!(
                "`{name}` has {line}, but `{old}` is still a publisher; remove that \
                 publisher, or `renamed-from`"
            ),
            Some((other, _)) => {
                format!(
                    "`{name}` and `{other}` both have {line}, but only one can take over that \
                     queue; remove `renamed-from` from the other"
                )
            }
            None => continue,
        };
        reader.refuse(reader.error(publisher.line, message));
        publisher.config.settings.renamed_from = None;
    }
}
