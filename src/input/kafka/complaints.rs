//! Why a request or a connection is refused. Each refusal is counted, and logged now and then.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

use sdp_engine::Input;

use super::listener::Listener;
use super::wire;
use crate::logging::{Throttle, printable};

#[derive(Clone, Copy, Debug)]
pub enum Complaint {
    Malformed,
    Unsupported,
    TooLarge,
    UnknownTopic,
    Full,
    Disk,
    Stopping,
    OutOfOrder,
    Unauthorized,
    Tls,
    Slow,
    TooManyConnections,
    Busy,
}

const KINDS: usize = Complaint::Busy as usize + 1;
static THROTTLES: [Throttle; KINDS] = [const { Throttle::new(Duration::from_secs(10)) }; KINDS];
static NO_ACKS: Throttle = Throttle::new(Duration::from_secs(600));

impl Complaint {
    fn label(self) -> &'static str {
        match self {
            Self::Malformed => "invalid",
            Self::Unsupported => "unsupported",
            Self::TooLarge => "too_large",
            Self::UnknownTopic => "unknown_topic",
            Self::Full => "full",
            Self::Disk => "disk",
            Self::Stopping => "stopping",
            Self::OutOfOrder => "out_of_order",
            Self::Unauthorized => "unauthorized",
            Self::Tls => "tls",
            Self::Slow => "timeout",
            Self::TooManyConnections => "too_many_connections",
            Self::Busy => "busy",
        }
    }
}

impl Listener {
    pub(super) fn complain(&self, kind: Complaint, peer: SocketAddr, cause: impl Display) {
        let cause = cause.to_string();
        (self.engine.inputs()).refused_from(Input::Kafka, peer, kind.label(), &cause);
        if let Some(suppressed) = THROTTLES[kind as usize].ready() {
            let cause = printable(&cause);
            tracing::warn!(%peer, suppressed, "refused a Kafka client: {cause}");
        }
    }

    pub(super) fn warn_of_no_acks(&self, peer: SocketAddr) {
        self.engine.inputs().unacknowledged_request();
        if let Some(suppressed) = NO_ACKS.ready() {
            tracing::warn!(
                %peer,
                suppressed,
                "a producer sends with acks=0, so its points are lost whenever the forwarder \
                 restarts, a queue is full or the disk fails; set acks to -1 in SDP"
            );
        }
    }
}

/// Why we end a connection.
pub enum Hangup {
    /// It went idle or away, or we are stopping.
    Quiet,
    Refused(Complaint, String),
}

impl Hangup {
    pub fn because(kind: Complaint, cause: impl Display) -> Self {
        Self::Refused(kind, cause.to_string())
    }
}

impl From<wire::Error> for Hangup {
    fn from(error: wire::Error) -> Self {
        match error {
            wire::Error::UnsupportedApi { .. } => Self::because(Complaint::Unsupported, error),
            _ => Self::because(Complaint::Malformed, error),
        }
    }
}
