//! The resolved configuration as text, under the file's own key names and with no secret.

use std::fmt::Display;
use std::net::SocketAddr;

use bytesize::ByteSize;

use crate::config::{
    AzureCredential, BatchCompression, BatchFormat, Config, Destination, EventHubAuth,
    EventHubSettings, KafkaSettings, LakePlace, LakeSettings, MinFree, PublisherConfig, PulsarAuth,
    PulsarSettings, RecordFormat, SchemaSource, ServerTls, SourceConfig, WhenFull,
    connection_string_part, is_secret_property,
};
use crate::logging::printable;

const HIDDEN: &str = "<hidden>";

#[derive(Default)]
struct Table(Vec<(String, String)>);

impl Table {
    fn row(&mut self, key: &str, value: impl Display) {
        self.0.push((key.into(), printable(&value.to_string())));
    }

    fn optional(&mut self, key: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.row(key, value);
        }
    }

    fn under(&self, heading: &str) -> String {
        let width = self.0.iter().map(|(key, _)| key.len()).max().unwrap_or(0);
        let rows = (self.0.iter()).map(|(key, value)| format!("  {key:width$}  {value}\n"));
        format!("{heading}\n{}\n", rows.collect::<String>())
    }
}

pub fn config(config: &Config) -> String {
    let mut text = forwarder(config).under("Forwarder");
    for source in &config.sources {
        text += &self::source(source).under(&format!("Source {}", printable(&source.name)));
    }
    for publisher in &config.publishers {
        text += &self::publisher(publisher).under(&format!("Publisher {}", publisher.name));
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
    listener(
        &mut table,
        "http",
        http.map(|http| (http.listen, &http.tls)),
    );
    let token = http.and_then(|http| http.bearer_token.as_ref());
    table.optional("http.bearer-token", token.map(|_| HIDDEN));

    let kafka = config.kafka.as_ref();
    listener(
        &mut table,
        "kafka",
        kafka.map(|kafka| (kafka.listen, &kafka.tls)),
    );
    match kafka.and_then(|kafka| kafka.advertise.as_ref()) {
        Some((host, port)) if host.contains(':') => {
            table.row("kafka.advertise", format!("[{host}]:{port}"))
        }
        Some((host, port)) => table.row("kafka.advertise", format!("{host}:{port}")),
        None => {}
    }
    if let Some(login) = kafka.and_then(|kafka| kafka.sasl_plain.as_ref()) {
        table.row("kafka.sasl.username", &login.username);
        table.row("kafka.sasl.password", HIDDEN);
    }
    let format = match (config.record_format, &config.avro_schema) {
        (RecordFormat::Json, _) => "json",
        (RecordFormat::Avro, None) => "avro, with SDP's 18 fields",
        (RecordFormat::Avro, Some(_)) => "avro, with the schema in avro-schema",
    };
    table.row("kafka.format", format);
    match &config.schema {
        Some(SchemaSource::File(path)) => table.row("schema.file", path.display()),
        Some(SchemaSource::Registry(registry)) => {
            table.row("schema.registry.url", &registry.url);
            table.row("schema.registry.subject", &registry.subject);
        }
        _ => {}
    }
    table.row("shutdown-timeout-ms", config.shutdown_timeout.as_millis());
    table
}

fn listener(table: &mut Table, name: &str, on: Option<(SocketAddr, &Option<ServerTls>)>) {
    let Some((address, tls)) = on else {
        return table.row(&format!("{name}.listen"), "off");
    };
    table.row(&format!("{name}.listen"), address);
    if let Some(tls) = tls {
        table.row(&format!("{name}.tls.cert-file"), tls.cert_file.display());
        table.row(&format!("{name}.tls.key-file"), tls.key_file.display());
    }
}

fn publisher(publisher: &PublisherConfig) -> Table {
    let mut table = Table::default();
    let kind = match &publisher.destination {
        Destination::Kafka(_) => "kafka",
        Destination::Pulsar(_) => "pulsar",
        Destination::EventHub(_) => "eventhub",
        Destination::File(_) => "file",
        Destination::Parquet(_) => "parquet",
    };
    table.row("type", kind);
    table.optional("topic", publisher.topic.as_ref());
    table.optional("dead-letter-topic", publisher.dead_letter_topic.as_ref());
    if let Destination::Parquet(settings) = &publisher.destination {
        lake(&mut table, settings);
        table.row("send-timeout-ms", publisher.send_timeout.as_millis());
        queue(&mut table, publisher);
        return table;
    }
    batching(&mut table, publisher);
    table.row(
        "key-fields",
        format!("[{}]", publisher.key.fields.join(", ")),
    );
    table.row("key-delimiter", format!("{:?}", publisher.key.delimiter));
    table.row("send-timeout-ms", publisher.send_timeout.as_millis());
    table.row("max-in-flight", publisher.max_in_flight);
    table.optional("max-bytes-per-second", publisher.max_bytes_per_second);
    table.optional("max-messages-per-second", publisher.max_messages_per_second);
    queue(&mut table, publisher);
    match &publisher.destination {
        Destination::Kafka(settings) => kafka(&mut table, settings),
        Destination::Parquet(_) => {}
        Destination::Pulsar(settings) => pulsar(&mut table, settings),
        Destination::EventHub(settings) => event_hub(&mut table, settings),
        Destination::File(settings) => match &settings.path {
            Some(path) => table.row("path", path.display()),
            None => table.row("path", "standard output"),
        },
    }
    table
}

fn kafka(table: &mut Table, settings: &KafkaSettings) {
    for (name, value) in &settings.properties {
        let is_secret = is_secret_property(name);
        table.row(name, if is_secret { HIDDEN } else { value.expose() });
    }
}

fn source(source: &SourceConfig) -> Table {
    let mut table = Table::default();
    table.row("topic", &source.topic);
    table.row("publishers", format!("[{}]", source.publishers.join(", ")));
    kafka(&mut table, &source.consumer);
    table
}

fn lake(table: &mut Table, lake: &LakeSettings) {
    match &lake.place {
        LakePlace::Folder(path) => table.row("path", path.display()),
        LakePlace::S3 {
            bucket,
            prefix,
            endpoint,
            region,
            access_key_id,
            ..
        } => {
            table.row("path", format!("s3://{bucket}/{prefix}"));
            table.optional("s3.endpoint", endpoint.as_ref());
            table.row("s3.region", region);
            table.row("s3.access-key-id", access_key_id);
            table.row("s3.secret-access-key", HIDDEN);
        }
        LakePlace::Azure {
            container,
            prefix,
            endpoint,
            account,
            credential,
        } => {
            table.row("path", format!("az://{container}/{prefix}"));
            table.optional("azure.endpoint", endpoint.as_ref());
            table.row("azure.account", account);
            match credential {
                AzureCredential::AccessKey(_) => table.row("azure.access-key", HIDDEN),
                AzureCredential::SasToken(_) => table.row("azure.sas-token", HIDDEN),
            }
        }
    }
    table.row("flush-size", lake.flush_size);
    table.row("flush-max-wait-ms", lake.flush_max_wait.as_millis());
    table.row("time-fields", format!("[{}]", lake.time_fields.join(", ")));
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
        MinFree::Percent(percent) => table.row("min-free", format!("{percent}%")),
        MinFree::Bytes(bytes) => table.row("min-free", ByteSize(bytes)),
    }
    let when_full = match limits.when_full {
        WhenFull::Block => "block",
        WhenFull::DropOldest => "drop-oldest",
    };
    table.row("when-full", when_full);
}

fn pulsar(table: &mut Table, settings: &PulsarSettings) {
    table.row("serviceUrl", &settings.service_url);
    table.row("tenant", &settings.tenant);
    table.row("namespace", &settings.namespace);
    if settings.service_url.starts_with("pulsar+ssl:") {
        let trusted = settings.trust_certs_file.as_ref();
        table.optional("tlsTrustCertsFilePath", trusted.map(|path| path.display()));
        table.row("tlsHostnameVerificationEnable", settings.verify_hostname);
        table.row("tlsAllowInsecureConnection", settings.allow_insecure_tls);
    }
    match &settings.auth {
        PulsarAuth::None => {}
        PulsarAuth::Token(_) => table.row("token", HIDDEN),
        PulsarAuth::OAuth2 {
            issuer_url,
            client_id,
            client_secret: _,
            audience,
            scope,
        } => {
            table.row("oauth2.issuer-url", issuer_url);
            table.row("oauth2.client-id", client_id);
            table.row("oauth2.client-secret", HIDDEN);
            table.optional("oauth2.audience", audience.as_ref());
            table.optional("oauth2.scope", scope.as_ref());
        }
    }
    let compression = format!("{:?}", settings.compression).to_lowercase();
    table.row("compressionType", compression);
    table.row("maxMessageSize", settings.max_message_bytes);
}

fn event_hub(table: &mut Table, settings: &EventHubSettings) {
    match &settings.auth {
        EventHubAuth::ConnectionString(text) => {
            table.row("connection-string", HIDDEN);
            for name in ["Endpoint", "EntityPath", "SharedAccessKeyName"] {
                // A lost semicolon must not bring the key along.
                let part = connection_string_part(text.expose(), name);
                table.optional(
                    &format!("  {name}"),
                    part.filter(|part| !part.contains('=')),
                );
            }
        }
        EventHubAuth::ClientSecret {
            namespace,
            authority_url,
            tenant_id,
            client_id,
            client_secret: _,
        } => {
            table.row("entra-id.credential", "client-secret");
            table.row("entra-id.namespace", namespace);
            table.row("entra-id.authority-url", authority_url);
            table.row("entra-id.tenant-id", tenant_id);
            table.row("entra-id.client-id", client_id);
            table.row("entra-id.client-secret", HIDDEN);
        }
        EventHubAuth::ManagedIdentity {
            namespace,
            token_url,
            client_id,
        } => {
            table.row("entra-id.credential", "managed-identity");
            table.row("entra-id.namespace", namespace);
            table.row("entra-id.token-url", token_url);
            table.optional("entra-id.client-id", client_id.as_ref());
        }
    }
    table.optional("custom-endpoint", settings.custom_endpoint.as_ref());
}
