//! The resolved configuration as text, under the file's own key names and with no secret.

use std::net::SocketAddr;

use bytesize::ByteSize;
use sdp_destination::keys::order_warning;
use sdp_destination::table::{HIDDEN, Table};
use sdp_engine::settings::{Backlog, MinFree, OwnAvro, RecordFormat, WhenFull};
use sdp_engine::{InputTopics, Layout};
use sdp_formats::batching::{BatchCompression, BatchFormat};

use crate::config::{Commit, Config, PublisherConfig, ServerTls, SourceConfig};
use crate::input::capacity;
use crate::logging::printable;
use crate::schema::SchemaSource;

pub fn config(config: &Config, layout: &Layout) -> String {
    let mut text = forwarder(config).under("Forwarder");
    for source in &config.sources {
        text += &self::source(source).under(&format!("Source {}", printable(&source.name)));
    }
    for (publisher, queue) in config.publishers.iter().zip(&layout.queues) {
        text += &self::publisher(publisher, &queue.topics)
            .under(&format!("Publisher {}", publisher.name));
        if let Some((after, second)) = &publisher.fallback {
            let mut table = Table::default();
            table.row("after-ms", after.as_millis());
            table.row("type", second.destination.kind().name);
            table.optional("topic", second.topic.as_ref());
            table.row("send-timeout-ms", second.send_timeout.as_millis());
            second.destination.describe(&mut table);
            text += &table.under(&format!("Fallback of {}", publisher.name));
        }
    }
    for publisher in &config.publishers {
        let name = &publisher.name;
        if let Some(warning) = kept_in_order(publisher) {
            text += &format!("warning: publisher {name}: {warning}\n");
        }
        let fallback = publisher.fallback.as_ref();
        if let Some(warning) = fallback.and_then(|(_, second)| kept_in_order(second)) {
            text += &format!("warning: the fallback of {name}: {warning}\n");
        }
    }
    for notice in &config.notices {
        text += &format!("warning: {notice}\n");
    }
    text + "The configuration is valid.\n"
}

fn forwarder(config: &Config) -> Table {
    let mut table = Table::default();
    table.row("queue.dir", config.queue_dir.display());
    let http = config.http.as_ref();
    listener(&mut table, "http", http.map(|http| http.listen));
    let metrics = config.metrics.as_ref();
    let address = metrics.map_or("off".into(), |it| it.listen.to_string());
    table.row("http.metrics-listen", address);
    let http = http.or(metrics);
    tls(&mut table, "http", http.and_then(|it| it.tls.as_ref()));
    let token = http.and_then(|http| http.bearer_token.as_ref());
    table.optional("http.bearer-token", token.map(|_| HIDDEN));
    let token = http.and_then(|http| http.metrics_token.as_ref());
    table.optional("http.metrics-token", token.map(|_| HIDDEN));

    let kafka = config.kafka.as_ref();
    listener(&mut table, "kafka", kafka.map(|kafka| kafka.listen));
    tls(&mut table, "kafka", kafka.and_then(|it| it.tls.as_ref()));
    match kafka.and_then(|kafka| kafka.advertise.as_ref()) {
        Some((host, port)) if host.contains(':') => {
            table.row("kafka.advertise", format!("[{host}]:{port}"))
        }
        Some((host, port)) => table.row("kafka.advertise", format!("{host}:{port}")),
        None => {}
    }
    let connections = kafka.map(|kafka| capacity::describe(kafka, config));
    table.optional("kafka.max-connections", connections);
    if let Some(login) = kafka.and_then(|kafka| kafka.sasl_plain.as_ref()) {
        table.row("kafka.sasl.username", &login.username);
        table.row("kafka.sasl.password", HIDDEN);
    }
    let format = match (config.record_format, &config.avro_schema) {
        (RecordFormat::Auto, None) => "auto: JSON, or Avro with SDP's 18 fields",
        (RecordFormat::Auto, Some(_)) => "auto: JSON, or Avro with the schema in avro-schema",
        (RecordFormat::Json, _) => "json",
        (RecordFormat::Avro, None) => "avro, with SDP's 18 fields",
        (RecordFormat::Avro, Some(_)) => "avro, with the schema in avro-schema",
    };
    table.row("kafka.format", format);
    schema(&mut table, &config.schema);
    table.row("max-memory", ByteSize(config.max_memory_bytes as u64));
    table.row("input-silence-ms", config.input_silence.as_millis());
    table.row("shutdown-timeout-ms", config.shutdown_timeout.as_millis());
    table
}

fn schema(table: &mut Table, schema: &Option<SchemaSource>) {
    match schema {
        Some(SchemaSource::File(path)) => table.row("schema.file", path.display()),
        Some(SchemaSource::Registry(registry)) => {
            table.row("schema.registry.url", &registry.url);
            table.row("schema.registry.subject", &registry.subject);
        }
        _ => {}
    }
}

fn listener(table: &mut Table, name: &str, address: Option<SocketAddr>) {
    let address = address.map_or("off".into(), |it| it.to_string());
    table.row(&format!("{name}.listen"), address);
}

fn tls(table: &mut Table, name: &str, tls: Option<&ServerTls>) {
    if let Some(tls) = tls {
        table.row(&format!("{name}.tls.cert-file"), tls.chain.path().display());
        table.row(&format!("{name}.tls.key-file"), tls.key.path().display());
    }
}

fn publisher(publisher: &PublisherConfig, input: &InputTopics) -> Table {
    let mut table = Table::default();
    table.row("type", publisher.destination.kind().name);
    table.optional("renamed-from", publisher.renamed_from.as_ref());
    table.optional("topic", publisher.topic.as_ref());
    let mut topics = format!("[{}]", input.topics.join(", "));
    if !input.remembered.is_empty() {
        topics += &format!("; remembered from senders: {}", input.remembered.join(", "));
    }
    table.row("input-topics", printable(&topics));
    let own_feed = "filtered in SDP, or historical data (isLive: false), so it shares no topic \
                    with another publisher";
    table.optional("feed", publisher.shares_no_topic.then_some(own_feed));
    table.optional("dead-letter-topic", publisher.dead_letter_topic.as_ref());
    match &publisher.avro {
        Some(OwnAvro::SdpWithout(off)) => {
            table.row("avro-fields-off", format!("[{}]", off.join(", ")));
        }
        Some(OwnAvro::File { path, .. }) => table.row("avro-schema", path.display()),
        None => {}
    }
    filter(&mut table, publisher);
    table.row("backlog", backlog(publisher));
    if publisher.gathering.is_some() {
        publisher.destination.describe(&mut table);
        table.row("send-timeout-ms", publisher.send_timeout.as_millis());
        queue(&mut table, publisher);
        return table;
    }
    table.optional(
        "delivery",
        publisher.is_exactly_once.then_some("exactly-once"),
    );
    batching(&mut table, publisher);
    table.list("key-fields", &publisher.key.fields);
    table.row("key-delimiter", format!("{:?}", publisher.key.delimiter));
    table.row("send-timeout-ms", publisher.send_timeout.as_millis());
    match publisher.max_in_flight {
        Some(sends) => table.row("max-in-flight", sends),
        None => table.row("max-in-flight", "automatic"),
    }
    table.optional("max-bytes-per-second", publisher.max_bytes_per_second);
    table.optional("max-messages-per-second", publisher.max_messages_per_second);
    queue(&mut table, publisher);
    publisher.destination.describe(&mut table);
    table
}

fn filter(table: &mut Table, publisher: &PublisherConfig) {
    let Some(filter) = publisher.filter.in_force() else {
        return;
    };
    for (key, conditions) in [("include", filter.include()), ("exclude", filter.exclude())] {
        for condition in conditions {
            let values = condition.values().iter().map(|it| format!("{it:?}"));
            let key = format!("{key}.{}", printable(condition.field()));
            table.list(&key, &Vec::from_iter(values));
        }
    }
    let rule = match (filter.include(), filter.exclude()) {
        (_, []) => "every include field matches",
        ([], _) => "no exclude field matches",
        _ => "every include field matches, and no exclude field",
    };
    table.row("a point passes if", rule);
}

/// Why `fresh-first` will not apply, if that can be told without connecting.
fn kept_in_order(publisher: &PublisherConfig) -> Option<&'static str> {
    order_warning(publisher).filter(|_| publisher.destination.cannot_rule_out_compaction())
}

fn backlog(publisher: &PublisherConfig) -> &'static str {
    let sends_single_points = publisher.destination.kind().is_broker && !publisher.batching.enabled;
    match publisher.backlog {
        Backlog::InOrder => "in-order",
        Backlog::FreshFirst if kept_in_order(publisher).is_some() => "in-order; see the warning",
        Backlog::FreshFirst if sends_single_points => {
            "fresh-first, unless the topic may be compacted; check --connect finds that out"
        }
        Backlog::FreshFirst => "fresh-first",
    }
}

fn source(source: &SourceConfig) -> Table {
    let mut table = Table::default();
    let key = source.pattern.as_ref().map_or("topic", |_| "topic-pattern");
    table.row(key, &source.topic);
    let commit = Commit::CHOICES.iter().find(|it| it.1 == source.commit);
    table.optional("commit", commit.map(|it| it.0));
    table.list("publishers", &source.publishers);
    schema(&mut table, &source.schema);
    table.optional(
        "dead-letter-topic",
        source
            .dead_letters
            .as_ref()
            .and_then(|it| it.dead_letter_topic.as_ref()),
    );
    table.rows(source.consumer.shown());
    table
}

fn batching(table: &mut Table, publisher: &PublisherConfig) {
    let batching = &publisher.batching;
    table.row("enable-batching", batching.enabled);
    table.row("batch-size", batching.size);
    table.row("batch-max-wait-ms", batching.max_wait.as_millis());
    table.row("batch-max-bytes", batching.max_bytes);
    let format = match batching.format {
        BatchFormat::Array => "array",
        BatchFormat::Envelope => "envelope",
        BatchFormat::Lines => "ndjson",
    };
    table.row("batch-format", format);
    let compression = match batching.compression {
        BatchCompression::None => "none",
        BatchCompression::Gzip => "gzip",
    };
    table.row("batch-compression", compression);
    table.row("batch-lanes", batching.lanes);
}

fn queue(table: &mut Table, publisher: &PublisherConfig) {
    let limits = &publisher.queue;
    table.row("max-bytes", ByteSize(limits.max_bytes));
    table.row("dead-max-bytes", ByteSize(limits.dead_max_bytes));
    match limits.min_free {
        MinFree::Default => table.row("min-free", "5%, but 2 GiB at most"),
        MinFree::Percent(percent) => table.row("min-free", format!("{percent}%")),
        MinFree::Bytes(bytes) => table.row("min-free", ByteSize(bytes)),
    }
    let when_full = match limits.when_full {
        WhenFull::Block => "block",
        WhenFull::DropOldest => "drop-oldest",
    };
    table.row("when-full", when_full);
    table.row("retain-ms", limits.retain.as_millis());
}
