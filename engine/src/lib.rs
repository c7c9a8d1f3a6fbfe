//! The queues of all publishers, and the tasks that fill and drain them.
//!
//! Given a [`Host`] and a [`Connector`](connection::Connector) for each publisher, it knows no
//! broker, configuration file, socket or thread, so a simulation can run all of it.
//!
//! A request goes `admission` → `append` → the log → `delivery` → a connection.
//!
//! Invariants:
//! - [`Pending::synced`] succeeds only after the sync of every queue that the request went to.
//! - A queue is opened once, whatever reloads follow. Its appending task alone writes to its log,
//!   and its delivering task alone moves its cursor.
//! - A queue whose publisher has left the configuration stays on disk, as an orphan.
//! - A queue's folder never moves. A rename changes only the name that [`Layout`] gives it.

mod admission;
mod append;
mod attempt;
mod avro_schemas;
pub mod connection;
mod dead;
mod delivery;
mod engine;
mod feeding;
mod host;
mod layout;
mod memory;
mod numbered;
mod progress;
mod queue;
mod queue_name;
mod reload_trial;
mod replay;
mod replay_order;
mod replay_state;
mod report;
mod retained;
mod screen;
mod screens;
pub mod settings;
mod sharing;
mod store;
mod survey;
#[cfg(test)]
#[allow(dead_code)]
#[path = "../../storage/tests/simulation/disk/mod.rs"]
mod test_disk;
#[cfg(test)]
mod test_host;
mod throttle;
mod topics;
mod transfer;
mod waiters;
mod walk;

pub use admission::{Pending, Refused, Route, Submit, Synced, UnknownTopic, producers};
pub use attempt::{Attempt, Repeats};
pub use avro_schemas::AvroSchemas;
pub use dead::Letter;
pub use engine::{Backup, Engine, Inputs, Purpose};
pub use feeding::{Feeding, QueueEnds, ReadingOffsets, SourceChunk};
pub use host::{CursorStore, Host};
pub use layout::{Contents, Layout};
pub use memory::Memory;
pub use queue::Queue;
pub use replay_state::{Replay, ReplayEnd};
pub use report::{
    BILLED_EVENT_BYTES, Connected, Histogram, INPUT_LABELS, Input, InputCounters, InputStatus,
    Intake, Loss, PartitionFault, PublisherStatus, QueueMetrics, QueueState, ReplayStatus,
    SourceHealth, SourceProgress, SourceStatus, Sources, Traffic,
};
pub use retained::RetainedCheck;
pub use screen::{Rules, SampledRecords, Schema, Schemas, SourceSchema, TopicSchemas};
pub use sharing::{Expected, FULL_REQUEST_BYTES, Pace};
pub use store::SetAsideLetter;
pub use throttle::Throttle;
pub use topics::InputTopics;
pub use transfer::{Observer, WrongUsage};
pub use waiters::NoAck;
pub use walk::{Found, Walk};
