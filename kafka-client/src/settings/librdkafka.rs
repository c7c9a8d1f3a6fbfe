//! Asks librdkafka what it accepts, so that no copy of its rules is kept here.

use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::config::{ClientConfig, NativeClientConfig, RDKafkaLogLevel};
use rdkafka::error::KafkaError;
use rdkafka::types::{RDKafkaConfRes, RDKafkaType};
use sdp_settings::Result;

use super::properties::{KafkaSettings, Properties};
use super::{files, is_secret_property, oauth};

fn set(name: &str, text: &str) -> Result<NativeClientConfig, KafkaError> {
    let mut config = ClientConfig::new();
    config.set(name, text).create_native_config()
}

pub fn knows(name: &str) -> bool {
    // Setting it would load the library that it names.
    name != "plugin.library.paths"
        && !matches!(
            set(name, ""),
            Err(
                KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)
                    | KafkaError::Nul(_)
            )
        )
}

/// `given`, if librdkafka takes each value.
pub fn accepted(given: Properties) -> Result<Properties> {
    for (name, value) in given.iter().filter(|(name, _)| is_for_client(name)) {
        let taken = match set(name, value.verbatim()) {
            Ok(config) => config.get(name).unwrap_or_default(),
            Err(KafkaError::ClientConfig(_, cause, ..)) if !is_secret_property(name) => {
                return Err(value.error(cause.trim()));
            }
            Err(_) => return Err(value.error("the Kafka client does not accept this value")),
        };
        // librdkafka reads `1,000` and `1s` as 1 without complaint.
        let is_number = |text: &str| text.parse::<f64>().is_ok();
        if is_number(&taken) && !is_number(value.text()) {
            return Err(value.expected("a plain number"));
        }
    }
    Ok(given)
}

fn is_for_client(name: &str) -> bool {
    !name.starts_with(oauth::FAMILY)
}

impl KafkaSettings {
    /// The client creates no topic. Otherwise each look at a missing one would, with no point sent.
    /// The paths in it are good for as long as these settings are held.
    pub fn client_config(&self) -> ClientConfig {
        let properties = self.properties.iter();
        let copies = self.files.iter().map(|(name, file)| {
            let path = files::path_for_client(name, file);
            (name.clone(), path.to_string_lossy().into_owned())
        });
        (properties.filter(|(name, _)| is_for_client(name)))
            .map(|(name, value)| (name.clone(), value.expose().to_owned()))
            .chain(copies)
            .chain([("allow.auto.create.topics".into(), "false".into())])
            .collect()
    }
}

struct Silent;

impl ClientContext for Silent {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, _: KafkaError, _: &str) {}
}

/// Makes a producer that knows no broker, which checks the properties against each other and
/// opens the certificates and keys.
pub fn try_client(settings: &KafkaSettings) -> Result<(), String> {
    let mut config = settings.client_config();
    config.remove("bootstrap.servers").remove("debug");
    // Otherwise it runs `kinit`.
    config.set("sasl.kerberos.min.time.before.relogin", "0");
    config.set("log_level", "0");
    let client = config
        .create_native_config()
        .and_then(|native| Client::new(&config, native, RDKafkaType::RD_KAFKA_PRODUCER, Silent));
    client.map(drop).map_err(|error| match error {
        KafkaError::ClientCreation(cause) | KafkaError::ClientConfig(_, cause, ..) => {
            files::with_own_paths(cause, settings.files.values())
        }
        other => other.to_string(),
    })
}
