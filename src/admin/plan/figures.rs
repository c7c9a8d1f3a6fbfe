//! A plan's figures, worked out from each publisher's status and settings.

use anyhow::ensure;
use sdp_engine::{Intake, PublisherStatus};
use serde::{Deserialize, Serialize};

use super::batches::{BatchSettings, Flow, Load};
use super::event_hubs::{self, Bill};
use crate::config::PublisherConfig;
use crate::status::Monitor;

pub(super) const OUTAGE_HOURS: [u64; 3] = [4, 24, 72];
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// The least that `max-bytes` may be.
const SMALLEST_QUEUE_BYTES: u64 = 16 * MIB;
/// The oldest log file stays until all of it is delivered, and counts against `max-bytes`.
const PARTLY_DELIVERED_BYTES: u64 = 4 * MIB;

/// The document of `admin plan --json`.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub publishers: Vec<PublisherPlan>,
    /// How much the queues together may still grow, by `min-free`.
    pub disk_room_bytes: Option<u64>,
}

/// Whatever rests on the traffic is empty until a point has come.
#[derive(Default, Serialize, Deserialize)]
pub struct PublisherPlan {
    pub name: String,
    pub measured_seconds: f64,
    pub points_per_second: f64,
    pub stored_bytes_per_point: Option<f64>,
    pub json_bytes_per_point: Option<f64>,
    pub points_per_sync: Option<f64>,
    pub room_bytes: u64,
    pub outage_cover_seconds: Option<u64>,
    pub outage_cover_limited_by: Option<String>,
    pub max_bytes: Vec<QueueSize>,
    /// What the destination gets with the settings in force. A lake has no batch settings.
    pub as_configured: Option<Delivery>,
    /// `None` also if the records could not be read as points, and so cannot be batched.
    pub advised: Option<Delivery>,
}

#[derive(Serialize, Deserialize)]
pub struct QueueSize {
    pub outage_hours: u64,
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Delivery {
    pub settings: BatchSettings,
    #[serde(flatten)]
    pub flow: Flow,
    pub event_hubs: Option<Bill>,
}

impl Plan {
    /// For the publisher of that name, or else for all.
    pub fn new(monitor: &Monitor, name: Option<&str>) -> anyhow::Result<Self> {
        ensure!(
            monitor.engine.delivers(),
            "the service is not running, and a plan needs measured traffic; start the service, and \
             let SDP send for 15 minutes"
        );
        let (statuses, configs) = (
            monitor.engine.status(),
            monitor.setup.lock().publishers.clone(),
        );
        let chosen = (statuses.iter()).filter(|it| name.is_none_or(|name| it.name == name));
        let plan_of = |status: &PublisherStatus| {
            PublisherPlan::new(status, configs.iter().find(|it| it.name == status.name))
        };
        Ok(Self {
            // An orphan has no room of its own, and nothing to plan.
            publishers: chosen
                .filter(|it| it.room_bytes.is_some())
                .map(plan_of)
                .collect(),
            disk_room_bytes: statuses.iter().filter_map(|it| it.disk_room_bytes).min(),
        })
    }
}

impl PublisherPlan {
    fn new(status: &PublisherStatus, config: Option<&PublisherConfig>) -> Self {
        let without_traffic = Self {
            name: status.name.clone(),
            room_bytes: status.room_bytes.unwrap_or(0),
            ..Self::default()
        };
        let Some(intake) = status.intake else {
            return without_traffic;
        };
        let config = config.filter(|it| it.gathering.is_none());
        let load = Load(intake);
        let delivery = |config, settings: BatchSettings| {
            let flow = load.flow(&settings);
            Delivery {
                event_hubs: event_hubs::is_destination_of(config).then(|| Bill::of(&flow)),
                settings,
                flow,
            }
        };
        let advice = |config| match event_hubs::is_destination_of(config) {
            true => event_hubs::advise(&load, config),
            false => load.advise(config),
        };
        Self {
            measured_seconds: intake.measured_seconds,
            points_per_second: intake.points_per_second,
            stored_bytes_per_point: Some(intake.stored_bytes_per_point),
            json_bytes_per_point: intake.json_bytes_per_point,
            points_per_sync: Some(intake.points_per_sync),
            outage_cover_seconds: status.outage_cover_seconds,
            outage_cover_limited_by: status.outage_cover_limited_by.clone(),
            max_bytes: Vec::from(OUTAGE_HOURS.map(|hours| QueueSize::new(&intake, hours))),
            as_configured: config.map(|it| delivery(it, BatchSettings::of(&it.batching))),
            advised: config.and_then(|it| Some(delivery(it, advice(it)?))),
            ..without_traffic
        }
    }
}

impl QueueSize {
    /// It is rounded up to a figure that is easy to type.
    fn new(intake: &Intake, outage_hours: u64) -> Self {
        let backlog_bytes = intake.outage_bytes_per_second() * (outage_hours * 3600) as f64;
        let bytes = (backlog_bytes as u64 + PARTLY_DELIVERED_BYTES).max(SMALLEST_QUEUE_BYTES);
        let step = match bytes / MIB {
            ..1000 => MIB,
            1000..10_240 => 100 * MIB,
            _ => GIB,
        };
        Self {
            outage_hours,
            bytes: bytes.next_multiple_of(step),
        }
    }

    /// As it is written in the configuration.
    pub fn setting(&self) -> String {
        match self.bytes % GIB {
            0 => format!("{}GiB", self.bytes / GIB),
            _ => format!("{}MiB", self.bytes / MIB),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::batches::tests::INTAKE;
    use super::*;

    #[test]
    fn a_queue_size_is_rounded_up_and_is_one_that_the_configuration_takes() {
        let setting = |points_per_second, hours| {
            let intake = Intake {
                points_per_second,
                ..INTAKE
            };
            QueueSize::new(&intake, hours).setting()
        };
        assert_eq!(setting(0.1, 4), "16MiB");
        assert_eq!(setting(1000.0, 4), "911MiB");
        assert_eq!(setting(1000.0, 24), "5500MiB");
        assert_eq!(setting(20_000.0, 72), "319GiB");
    }
}
