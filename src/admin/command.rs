//! The `admin` commands, as typed and as sent over the socket.

use std::path::PathBuf;

use clap::Subcommand;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Subcommand, Serialize, Deserialize)]
pub enum Command {
    /// Show each publisher's backlog, rates and errors, and who is sending
    ///
    /// Notes below the table say what needs attention, and what to do about it.
    #[command(after_long_help = "Columns:
NAME        The publisher
STATE       idle, delivering, retrying, paused, full, disk-error,
            stopped, or orphaned (the queue has no publisher)
QUEUED      Points that wait for delivery
ON DISK     The size of those points on disk
OLDEST      How long the oldest of them has waited
IN/S        Points queued per second
OUT/S       Points delivered per second
MSGS SAVED  The messages that batching has saved: at 99.0%, one
            message was sent for every 100 points
DEAD        Dead letters: points that could not be delivered as they
            are, and were kept aside")]
    Status {
        /// Print JSON, for scripts
        #[arg(long)]
        json: bool,
        /// Redraw every second, with a chart of the backlog
        #[arg(long)]
        watch: bool,
    },
    /// Say in one line whether all is well, and exit 1 if it is not
    ///
    /// Use this in monitoring checks and scripts. The line begins with "ok:" or "unhealthy:", and
    /// lists every problem.
    Health,
    /// Recommend a queue size and batch settings for the measured traffic
    ///
    /// The plan is based on the traffic since the service started, so let SDP send for 15 minutes
    /// first. For Azure Event Hubs it also estimates the throughput units and billed events. It
    /// changes no setting.
    Plan {
        /// The publisher's name [default: all publishers]
        name: Option<String>,
        /// Print JSON, for scripts
        #[arg(long)]
        json: bool,
    },
    /// Make the running service read its configuration again
    ///
    /// Exits 0 once the new settings are in use. Exits 1 if a change needs a restart (the other
    /// changes are applied), or if the service is not running. Exits 2 if the file is refused; the
    /// service then keeps its old settings.
    Reload,
    /// Wait until the points that are queued now have been delivered
    ///
    /// Use this before you retire a host, after stopping its senders. The service must be running;
    /// otherwise use `run --drain`. Exits 1 if points are left or were dropped, or if there are
    /// dead letters.
    #[command(after_long_help = "Example:
  sdp-forwarder admin drain --timeout-ms 60000")]
    Drain {
        /// The publisher's name [default: all publishers]
        name: Option<String>,
        /// Give up after this many milliseconds, and exit 1 [default: no limit]
        #[arg(long, value_name = "N")]
        timeout_ms: Option<u64>,
    },
    /// Copy the queue folder, without stopping the service
    ///
    /// The copy holds the queues as they were when the command began. To deliver its points, on
    /// this host or another, use `run --drain --queue-dir DIR`.
    #[command(after_long_help = "Example:
  sdp-forwarder admin backup /mnt/usb/backup")]
    Backup {
        /// A new or empty folder for the copy, preferably on another disk
        // Only this process writes there, so the service is not told.
        #[serde(skip)]
        dir: PathBuf,
    },
    /// Print the oldest undelivered points, one per line
    ///
    /// The points stay in the queue.
    #[command(after_long_help = "Example:
  sdp-forwarder admin peek analytics --count 3")]
    Peek {
        /// The publisher's name
        name: String,
        /// How many points to print
        #[arg(long, value_name = "N", default_value_t = 10)]
        count: u64,
    },
    /// Print all undelivered points, one per line
    ///
    /// The points stay in the queue.
    #[command(after_long_help = "Example:
  sdp-forwarder admin export analytics --records > backlog.ndjson")]
    Export {
        /// The publisher's name
        name: String,
        /// Print whole records, with their keys and headers, for `run --input FILE --records`
        #[arg(long)]
        records: bool,
    },
    /// Check the queue's files for damage
    ///
    /// Verifies every checksum. If a file is damaged or missing, names it and exits 1.
    Verify {
        /// The publisher's name [default: all publishers]
        name: Option<String>,
    },
    /// List, show, retry or delete the points that could not be delivered
    ///
    /// A dead letter is a point that cannot be delivered as it is, for example because it is too
    /// large for the destination or breaks the schema. It is kept on disk, outside the queue.
    #[command(
        subcommand,
        after_long_help = "Examples:
  sdp-forwarder admin dead list analytics
  sdp-forwarder admin dead retry analytics"
    )]
    Dead(DeadCommand),
    /// Stop a publisher's delivery until `admin resume`
    ///
    /// New points are still accepted and queued. The pause lasts across a restart.
    Pause {
        /// The publisher's name
        name: String,
    },
    /// Continue a publisher's delivery after `admin pause`
    Resume {
        /// The publisher's name
        name: String,
    },
    /// Move a removed publisher's backlog to another publisher
    ///
    /// When you remove a publisher from the configuration, its queue stays on disk, and `admin
    /// status` shows it as "orphaned". This command moves that queue's points and dead letters.
    #[command(after_long_help = "Example:
  sdp-forwarder admin move old-cluster analytics")]
    Move {
        /// The name of the orphaned queue
        from: String,
        /// The publisher that is to deliver the points
        to: String,
    },
    /// Permanently delete a publisher's undelivered points
    ///
    /// If the queue is orphaned (it has no publisher), this also deletes the points that it retains
    /// for replay, and the queue stops accepting points for its topics.
    Purge {
        /// The name of the publisher or orphaned queue
        name: String,
        /// Do not ask for confirmation
        #[arg(long)]
        yes: bool,
    },
    /// Resend points that were already delivered
    ///
    /// Only points that arrived while `retain-ms` was set can be replayed. The replay continues if
    /// you interrupt this command. Exits 1, after sending what there is, if some points of the
    /// period are no longer on disk or the destination refuses them.
    #[command(after_long_help = "Examples:
  sdp-forwarder admin replay analytics --since 2h --until 1h
  sdp-forwarder admin replay analytics --since 2026-09-21 --to lake
  sdp-forwarder admin replay analytics --cancel")]
    Replay(super::replay::Arguments),
    /// Check that two topics, files or Parquet lakes hold the same points
    ///
    /// Use this to compare the forwarder's output with SDP's direct feed before you switch over.
    /// Order and batching are ignored. Exits 1 if the points differ, or if there are none to
    /// compare. While points still arrive, use --until to leave out the newest.
    #[command(after_long_help = "Examples:
  sdp-forwarder admin parity kafka://broker-1:9092/sdp analytics
  sdp-forwarder admin parity analytics lake --since 2h --until 15m")]
    Parity(super::parity::Arguments),
}

#[derive(Clone, Debug, Subcommand, Serialize, Deserialize)]
pub enum DeadCommand {
    /// Print each dead letter's time, origin, size and cause
    List {
        /// The publisher's name
        name: String,
    },
    /// Print each dead letter with its content, as a line of JSON
    Show {
        /// The publisher's name
        name: String,
    },
    /// Put the dead letters back in the queue, once you have fixed the cause
    ///
    /// A point that fails again becomes a dead letter again.
    Retry {
        /// The publisher's name
        name: String,
    },
    /// Permanently delete the dead letters
    ///
    /// Asks for confirmation on a terminal, but not in a script.
    Purge {
        /// The publisher's name
        name: String,
        /// Do not ask for confirmation
        #[arg(long)]
        yes: bool,
    },
}

impl Command {
    /// These store points, which they must do as the publisher's settings say.
    pub(super) fn needs_the_settings(&self) -> bool {
        matches!(
            self,
            Self::Move { .. } | Self::Dead(DeadCommand::Retry { .. })
        )
    }

    pub(super) fn changes_a_queue(&self) -> bool {
        matches!(
            self,
            Self::Pause { .. }
                | Self::Resume { .. }
                | Self::Move { .. }
                | Self::Replay(_)
                | Self::Purge { .. }
                | Self::Dead(DeadCommand::Retry { .. } | DeadCommand::Purge { .. })
        )
    }
}
