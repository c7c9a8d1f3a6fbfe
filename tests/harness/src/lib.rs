//! Starts brokers and the real binary for the tests, the chaos suite and the benchmark.
//!
//! Everything is synchronous, stays on loopback, and panics when it cannot do as asked.
//!
//! ```no_run
//! use sdp_harness::{Broker, Checker, Config, Forwarder, Kafka, points};
//!
//! let mut kafka = Kafka::shared();
//! let topic = kafka.create_topic(1);
//! let config = Config::new().batching(10, 100).publish_to("out", &kafka, &topic);
//! let forwarder = Forwarder::run(&config);
//! let sent = points(0..100);
//! forwarder.send(&sent);
//! forwarder.wait_drained("out");
//! Checker::of(&sent).check(&kafka.read(&topic)).assert_exactly_once();
//! ```

mod binary;
mod broker;
mod cache;
mod certificates;
mod checker;
mod clients;
mod config;
mod connect_proxy;
mod elasticsearch;
mod eventhub;
mod faults;
mod files;
mod forwarder;
mod front;
mod gateway;
mod health;
mod http;
mod kafka;
mod load;
mod machine;
mod opensearch;
mod points;
mod process;
mod prometheus;
mod proxy;
mod pulsar;
mod s3;
mod sarama;
mod schema_registry;
mod search;
mod small_disk;
mod splunk;
mod squid;
mod stand_in;
mod tools;
mod wait;

pub use binary::binary;
pub use broker::{Broker, Message};
pub use cache::{cached, maven_jars};
pub use certificates::Certificates;
pub use checker::{Checker, Report, points_in};
pub use clients::{java_producer_classpath, sarama_producer};
pub use config::Config;
pub use connect_proxy::ConnectProxy;
pub use elasticsearch::Elasticsearch;
pub use eventhub::EventHub;
pub use faults::{Fault, Faults};
pub use files::{copy_files, files_under, flip_byte};
pub use forwarder::{Forwarder, Status};
pub use gateway::{Dialect, Gateway, GatewayNode};
pub use health::Scrape;
pub use http::{Answer, Http};
pub use kafka::{Kafka, KafkaCluster, KafkaIssuer, Kdc, Replicas, kafka_classpath};
pub use load::Load;
pub use machine::Machine;
pub use opensearch::OpenSearch;
pub use points::{bulky_point, gzip, point, points, wide_point};
pub use process::{
    Finished, Process, Signal, cpu_clock, cpu_time, free_port, peak_memory_bytes, run_ok,
};
pub use prometheus::{Labels, Prometheus, Series, unix_seconds};
pub use proxy::{Link, Mode, Proxy};
pub use pulsar::{Pulsar, PulsarBroker, PulsarIssuer};
pub use s3::S3;
pub use sarama::{SaramaCluster, SaramaLoad};
pub use schema_registry::{SchemaRegistry, with_schema_id};
pub use search::Search;
pub use small_disk::{SmallDisk, in_own_mount_namespace};
pub use splunk::{Loss as SplunkLoss, Splunk};
pub use squid::Squid;
pub use stand_in::{Asked, Reply, StandIn};
pub use tools::{promtool, python_with};
pub use wait::{PATIENCE, wait_for, wait_until};
