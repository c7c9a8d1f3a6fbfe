//! The guarantees hold for every way in which a point leaves: in turns, as a dead letter, in a
//! replay and beside a fallback. And status says truly what holds delivery back.

mod causes;
#[cfg(feature = "parquet")]
mod lake;
mod sick_partition;
mod sizes;
mod turns;

use std::process::Stdio;

use sdp_harness::{Forwarder, Process};

const RETAIN: &str = "retain-ms: 3600000";

/// Starts a replay of all that the publisher has retained.
fn start_replay(forwarder: &Forwarder, publisher: &str) -> Process {
    let mut command = forwarder.command(&["admin", "replay", publisher, "--since", "1h"]);
    command.stdout(Stdio::null());
    Process::spawn(command)
}
