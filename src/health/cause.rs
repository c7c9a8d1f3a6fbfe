//! The kinds of problem that fail health.

use serde::{Deserialize, Serialize};

/// Its name is the label `cause` of the metric `unhealthy`, which alert rules match: add to them,
/// and never rename them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    NotRunning,
    Configuration,
    ReloadFailed,
    RestartNeeded,
    CredentialFile,
    Retrying,
    FallingBehind,
    Full,
    NoRoom,
    DiskError,
    Fallback,
    AwaitingSchema,
    UnconfirmedDelivery,
    ReplayWaiting,
    Orphan,
    DeadLetters,
    MissingField,
    Dropped,
    Damage,
    SenderRefused,
    DoubleFeed,
    RememberedTopic,
    InputSilent,
    SourceNotReading,
    SourceLoss,
}

impl Cause {
    pub const ALL: [Self; Self::SourceLoss as usize + 1] = [
        Self::NotRunning,
        Self::Configuration,
        Self::ReloadFailed,
        Self::RestartNeeded,
        Self::CredentialFile,
        Self::Retrying,
        Self::FallingBehind,
        Self::Full,
        Self::NoRoom,
        Self::DiskError,
        Self::Fallback,
        Self::AwaitingSchema,
        Self::UnconfirmedDelivery,
        Self::ReplayWaiting,
        Self::Orphan,
        Self::DeadLetters,
        Self::MissingField,
        Self::Dropped,
        Self::Damage,
        Self::SenderRefused,
        Self::DoubleFeed,
        Self::RememberedTopic,
        Self::InputSilent,
        Self::SourceNotReading,
        Self::SourceLoss,
    ];

    /// As `admin status --json` spells it.
    pub fn label(self) -> String {
        let name = serde_json::to_value(self).unwrap_or_default();
        name.as_str().unwrap_or_default().to_owned()
    }
}
