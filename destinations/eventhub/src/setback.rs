//! What the service means by an error.

use std::time::Duration;

use sdp_destination::outbox::Outbox;

/// Why a partition's messages must be sent again.
pub enum Setback {
    Failed(String),
    Throttled {
        cause: String,
        wait: Option<Duration>,
    },
}

impl Setback {
    /// `detail` is the service's whole error, and `cause` what the operator is told of it.
    pub fn of(detail: &str, cause: String) -> Self {
        match is_throttling(detail) {
            true => Self::Throttled {
                cause,
                wait: wait_in(detail),
            },
            false => Self::Failed(cause),
        }
    }

    pub fn end(self, outbox: &Outbox) {
        match self {
            Self::Failed(cause) => outbox.fail(cause),
            Self::Throttled { cause, wait } => outbox.throttle(cause, wait),
        }
    }

    pub fn into_cause(self) -> String {
        match self {
            Self::Failed(cause) | Self::Throttled { cause, .. } => cause,
        }
    }
}

impl From<String> for Setback {
    fn from(cause: String) -> Self {
        Self::Failed(cause)
    }
}

pub fn is_throttling(detail: &str) -> bool {
    detail.contains("server-busy")
}

pub fn is_unauthorised(detail: &str) -> bool {
    detail.contains("UnauthorizedAccess")
}

/// The service has no field for it, and writes "Please wait 4 seconds and try again".
fn wait_in(detail: &str) -> Option<Duration> {
    let detail = detail.to_ascii_lowercase();
    detail.split("wait ").skip(1).find_map(|rest| {
        let (seconds, unit) = rest.split_once(' ')?;
        let seconds = seconds.parse().ok().filter(|_| unit.starts_with("second"));
        seconds.map(Duration::from_secs)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_counts_only_as_a_number_of_seconds() {
        for (detail, seconds) in [
            (
                "Code : 50002. Please wait 4 seconds and try again.",
                Some(4),
            ),
            ("Do not wait long. Wait 1 second", Some(1)),
            ("Please wait 250 ms", None),
            ("Please wait -1 seconds", None),
            ("Please wait ", None),
        ] {
            assert_eq!(
                wait_in(detail),
                seconds.map(Duration::from_secs),
                "{detail}"
            );
        }
    }
}
