//! The publisher type for the lake, which joins its settings to its connection.

use std::time::Duration;

use async_trait::async_trait;
use sdp_destination::table::Table;
use sdp_destination::{Destination, ReadBack, Request, Settings, Type};
use sdp_engine::connection::Connection;
use sdp_engine::settings::{Gathering, PublisherSettings, TOPIC_PLACEHOLDER};
use sdp_formats::batching::{BatchCompression, BatchFormat, Batching};
use sdp_settings::Result;
use sdp_settings::keys::{self, Place};

use super::settings::{AZURE, KEYS, LakePlace, LakeSettings, PACING, S3, describe, read};

pub const TYPE: Type = Type {
    keys: KEYS,
    sections: &[Place::new("s3", &[S3]), Place::new("azure", &[AZURE])],
    ignored_keys: &[keys::BATCHING, PACING],
    check_topic: |topic| topic.folder_name().map(drop),
    is_broker: false,
    takes_only_points: true,
    can_be_fallback: false,
    ..Type::broker("parquet", |entry| read(&entry.all()).map(Destination::new))
};

#[async_trait]
impl Settings for LakeSettings {
    fn kind(&self) -> &'static Type {
        &TYPE
    }

    fn describe(&self, table: &mut Table) {
        describe(table, self);
    }

    async fn connect(&self, request: Request<'_>) -> Result<Connection, String> {
        #[cfg(feature = "parquet")]
        return super::parquet::connect(self, request).await;
        #[cfg(not(feature = "parquet"))]
        Err(format!(
            "{} {}",
            request.publisher.name,
            super::settings::NEEDS_FEATURE
        ))
    }

    #[cfg(feature = "parquet")]
    async fn would_accept(&self, request: Request<'_>) -> Result<Vec<String>, String> {
        let unknown = "not checked: whether these credentials may write, because only a real write \
            would show it";
        let is_bucket = !matches!(self.place, LakePlace::Folder(_));
        let patience = request.publisher.send_timeout;
        let of_reading = super::parquet::inspect(self, request.topic, patience).await?;
        Ok(is_bucket
            .then(|| unknown.into())
            .into_iter()
            .chain(of_reading)
            .collect())
    }

    #[cfg(feature = "parquet")]
    async fn local_warnings(&self, topic: &str) -> Vec<String> {
        if !matches!(self.place, LakePlace::Folder(_)) {
            return Vec::new();
        }
        let inspected = super::parquet::inspect(self, topic, Duration::ZERO).await;
        inspected.unwrap_or_else(|cause| vec![cause])
    }

    fn time_fields(&self) -> Option<&[String]> {
        Some(&self.time_fields)
    }

    /// The queue is written in one way, whatever `sdp` says. Files are cut by the flush settings.
    fn adjust(&self, publisher: &mut PublisherSettings) {
        publisher.batching = Batching {
            enabled: true,
            size: self.flush_size.min(1000) as usize,
            max_wait: self.flush_max_wait.min(Duration::from_secs(1)),
            max_bytes: 1_000_000,
            format: BatchFormat::Lines,
            compression: BatchCompression::None,
            lanes: 1,
        };
        publisher.gathering = Some(Gathering {
            points: self.flush_size,
            max_wait: self.flush_max_wait,
        });
    }

    fn read_back(&self, topic: &str) -> Option<ReadBack> {
        match &self.place {
            LakePlace::Folder(path) if topic.contains(TOPIC_PLACEHOLDER) => {
                Some(ReadBack::Folder(path.clone()))
            }
            LakePlace::Folder(path) => Some(ReadBack::Folder(path.join(topic))),
            _ => None,
        }
    }
}
