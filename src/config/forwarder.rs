//! The `forwarder` section: the queue folder and the listeners.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use sdp_engine::settings::RecordFormat;
use sdp_settings::{Login, Result, Secret, Section, Value, address, keys};

use super::{Config, HttpListener, KafkaListener, ServerTls};
use crate::schema;

const DEFAULT_MAX_MEMORY_BYTES: usize = 256 << 20;
pub const DEFAULT_QUEUE_DIR: &str = "/var/lib/sdp-forwarder";
/// Three of SevOne's usual polls.
const DEFAULT_INPUT_SILENCE: Duration = Duration::from_secs(15 * 60);
const MAX_SILENCE_MS: u64 = 365 * 86_400_000;
const DEFAULT_HTTP_PORT: u16 = 8470;
const DEFAULT_KAFKA_PORT: u16 = 19092;
const MOST_CONNECTIONS: u64 = 65_536;
const EXAMPLE_METRICS_PORT: u16 = 8471;

/// Everything but the publishers, the sources and the notices.
pub fn read(own: &Section) -> Result<Config> {
    own.allow_only(&[keys::FORWARDER])?;
    let queue = own.section("queue")?;
    queue.allow_only(&[keys::QUEUE_DIR, keys::QUEUE_LIMITS])?;
    let http = own.section("http")?;
    http.allow_only(&[keys::HTTP_LISTENER])?;
    let kafka = own.section("kafka")?;
    kafka.allow_only(&[keys::KAFKA_LISTENER])?;

    let formats = [
        ("auto", RecordFormat::Auto),
        ("json", RecordFormat::Json),
        ("avro", RecordFormat::Avro),
    ];
    let record_format = kafka.read("format", |value| value.choice(&formats))?;
    let record_format = record_format.unwrap_or(RecordFormat::Auto);
    let avro_schema = kafka.read("avro-schema", |value| avro_schema(value, record_format));
    let shutdown_timeout = own.read("shutdown-timeout-ms", |v| v.milliseconds(0..=3_600_000))?;
    let input_silence = own.read("input-silence-ms", |v| v.milliseconds(0..=MAX_SILENCE_MS))?;
    let max_memory = own.read("max-memory", |v| v.bytes(64 << 20..=1 << 40))?;
    let logs_json = own.read("log-format", |v| {
        v.choice(&[("text", false), ("json", true)])
    })?;
    let mut config = Config {
        max_memory_bytes: max_memory.unwrap_or(DEFAULT_MAX_MEMORY_BYTES),
        // Not even `admin` may fall back on the default: it would report on the wrong folder.
        queue_dir: match queue.find("dir") {
            Some(_) => queue.require("dir")?.path()?,
            None => DEFAULT_QUEUE_DIR.into(),
        },
        http: own.reader.needed_to_run(http_listener(&http), || None)?,
        metrics: None,
        kafka: own.reader.needed_to_run(kafka_listener(&kafka), || None)?,
        record_format,
        avro_schema: own.reader.needed_to_run(avro_schema, || None)?,
        shutdown_timeout: shutdown_timeout.unwrap_or(Duration::from_secs(10)),
        input_silence: input_silence.unwrap_or(DEFAULT_INPUT_SILENCE),
        logs_json: logs_json.unwrap_or(false),
        schema: schema::read(own, None)?,
        sources: Vec::new(),
        publishers: Vec::new(),
        origin: Default::default(),
        held_back: Default::default(),
        notices: Vec::new(),
        refusals: Vec::new(),
    };
    if let (Some(first), Some(second)) = (&config.http, &config.kafka)
        && first.listen == second.listen
        && first.listen.port() != 0
    {
        let at = if kafka.mentions("listen") {
            kafka
        } else {
            http
        };
        return Err(at.error(format!(
            "shares {} with the other listener; give each its own port",
            first.listen
        )));
    }
    // Points matter more than metrics, so a start goes on without this listener.
    config.metrics = (own.reader).or_refuse(metrics_listener(&http, &config), || None);
    Ok(config)
}

fn avro_schema(file: &Value, format: RecordFormat) -> Result<String> {
    if format == RecordFormat::Json {
        file.notice("this has no effect with `format: json`; remove it, or change the format");
    }
    let schema = file.file_text_until_reload()?;
    sdp_formats::avro::Decoder::new(Some(&schema)).map_err(|cause| file.error(cause))?;
    Ok(schema)
}

fn http_listener(section: &Section) -> Result<Option<HttpListener>> {
    let Some(listen) = listen(section, DEFAULT_HTTP_PORT)? else {
        return Ok(None);
    };
    let listener = guarded_http(section, listen)?;
    let guards = [
        ("tls", listener.tls.is_some()),
        ("bearer-token", listener.bearer_token.is_some()),
    ];
    let advice = match listener.bearer_token {
        Some(_) => "",
        None => {
            ". Without `bearer-token` anyone can post points, because `metrics-token` protects \
             only /metrics. If only Prometheus needs to reach this host, set `metrics-listen` for \
             it, and leave `listen` on loopback"
        }
    };
    warn_if_exposed(section, listen, guards, advice)?;
    Ok(Some(listener))
}

fn metrics_listener(section: &Section, config: &Config) -> Result<Option<HttpListener>> {
    let Some(value) = section.get("metrics-listen")? else {
        return Ok(None);
    };
    let Some(listen) = address_or_off(&value, EXAMPLE_METRICS_PORT)? else {
        return Ok(None);
    };
    let others = [
        ("http", config.http.as_ref().map(|it| it.listen)),
        ("kafka", config.kafka.as_ref().map(|it| it.listen)),
    ];
    for (name, other) in others {
        if let Some(other) = other.filter(|&other| overlap(listen, other)) {
            return Err(value.error(format!(
                "forwarder.{name}.listen already uses {other}; give each its own port"
            )));
        }
    }
    let listener = guarded_http(section, listen)?;
    let has_token = listener.metrics_token.is_some() || listener.bearer_token.is_some();
    if !listen.ip().is_loopback() && !has_token {
        value.notice(format!(
            "other hosts can read the metrics at {listen}; to keep them out, set `metrics-token`"
        ));
    }
    Ok(Some(listener))
}

/// Whether listening on one would keep us from listening on the other.
fn overlap(one: SocketAddr, other: SocketAddr) -> bool {
    // On Linux, `[::]` takes the IPv4 addresses too.
    let covers = |wide: IpAddr, narrow: IpAddr| {
        wide == narrow || (wide.is_unspecified() && (wide.is_ipv6() || narrow.is_ipv4()))
    };
    one.port() == other.port()
        && one.port() != 0
        && (covers(one.ip(), other.ip()) || covers(other.ip(), one.ip()))
}

/// A listener at `listen`, with the section's TLS and tokens.
fn guarded_http(section: &Section, listen: SocketAddr) -> Result<HttpListener> {
    let listener = HttpListener {
        listen,
        tls: tls(section)?,
        bearer_token: token(section, "bearer-token")?,
        metrics_token: token(section, "metrics-token")?,
    };
    if listener.metrics_token.is_some() && listener.metrics_token == listener.bearer_token {
        return Err(section.error(
            "has the same value for `metrics-token` and `bearer-token`, so whoever reads the \
             metrics could send points; use two different tokens",
        ));
    }
    Ok(listener)
}

/// A token left blank must not leave the listener open.
fn token(section: &Section, key: &str) -> Result<Option<Secret>> {
    let is_wanted = section.mentions(key) || section.mentions(&format!("{key}-file"));
    is_wanted.then(|| section.require_secret(key)).transpose()
}

fn kafka_listener(section: &Section) -> Result<Option<KafkaListener>> {
    let Some(listen) = listen(section, DEFAULT_KAFKA_PORT)? else {
        return Ok(None);
    };
    let max_connections = section.read("max-connections", |v| v.number(1..=MOST_CONNECTIONS));
    let listener = KafkaListener {
        listen,
        advertise: section.read("advertise", |value| advertise(value, listen))?,
        written_max_connections: section.reader.or_refuse(max_connections, || None),
        tls: tls(section)?,
        sasl_plain: login(section)?,
    };
    let guards = [
        ("tls", listener.tls.is_some()),
        ("sasl", listener.sasl_plain.is_some()),
    ];
    warn_if_exposed(section, listen, guards, "")?;
    Ok(Some(listener))
}

fn listen(section: &Section, default_port: u16) -> Result<Option<SocketAddr>> {
    match section.get("listen")? {
        Some(value) => address_or_off(&value, default_port),
        None => Ok(on_loopback(default_port)),
    }
}

fn on_loopback(port: u16) -> Option<SocketAddr> {
    Some((Ipv4Addr::LOCALHOST, port).into())
}

fn address_or_off(value: &Value, example_port: u16) -> Result<Option<SocketAddr>> {
    if ["off", "false"].contains(&value.text().to_ascii_lowercase().as_str()) {
        return Ok(None);
    }
    if let Ok(port) = value.text().parse() {
        return Ok(on_loopback(port));
    }
    address::parse(value.text())
        .filter(|_| !value.text().contains("://"))
        .and_then(|at| Some(SocketAddr::new(at.ip()?, at.port?)))
        .map(Some)
        .ok_or_else(|| {
            value.expected(format!(
                "an IP address and a port, such as 127.0.0.1:{example_port}, or `off`"
            ))
        })
}

fn advertise(value: &Value, listen: SocketAddr) -> Result<(String, u16)> {
    address::parse(value.text())
        .filter(|at| !at.ip().is_some_and(|ip| ip.is_unspecified()))
        .map(|at| (at.host, at.port.unwrap_or(listen.port())))
        .filter(|(_, port)| *port != 0)
        .ok_or_else(|| value.expected("the HOST:PORT at which clients reach this listener"))
}

fn tls(listener: &Section) -> Result<Option<ServerTls>> {
    if !listener.mentions("tls") {
        return Ok(None);
    }
    let section = listener.section("tls")?;
    section.allow_only(&[keys::LISTENER_TLS])?;
    Ok(Some(ServerTls {
        chain: section.require("cert-file")?.file_contents()?,
        key: section.require("key-file")?.file_contents()?,
    }))
}

fn login(listener: &Section) -> Result<Option<Login>> {
    if !listener.mentions("sasl") {
        return Ok(None);
    }
    let section = listener.section("sasl")?;
    section.allow_only(&[keys::LOGIN])?;
    section.login().map(Some)
}

fn warn_if_exposed(
    section: &Section,
    listen: SocketAddr,
    guards: [(&str, bool); 2],
    advice: &str,
) -> Result<()> {
    let lacking: Vec<String> = (guards.iter().filter(|(_, is_set)| !is_set))
        .map(|(key, _)| format!("`{key}`"))
        .collect();
    if !listen.ip().is_loopback() && !lacking.is_empty() {
        section.require("listen")?.notice(format!(
            "other hosts can reach {listen}, and it lacks TLS or authentication; set {}{advice}",
            lacking.join(" and ")
        ));
    }
    Ok(())
}
