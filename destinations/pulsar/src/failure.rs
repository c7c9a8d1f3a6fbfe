//! Why a broker, or a producer on it, cannot be used.

use pulsar::proto::ServerError;

use super::newer_fields::Migration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub cause: String,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Other,
    Refused(ServerError),
    /// The topic lives on in the cluster of this service URL.
    Migrated(String),
}

impl Failure {
    /// Unlike the Java client, this never leaves TLS for a cluster that names only a plain URL.
    pub fn migrated(migration: Migration, is_tls: bool) -> Self {
        let (url, scheme) = match is_tls {
            true => (migration.tls_url, "pulsar+ssl://"),
            false => (migration.url, "pulsar://"),
        };
        if !url.starts_with(scheme) {
            return Self::from(format!(
                "it has migrated to a cluster with no {scheme} address; set serviceUrl to that cluster"
            ));
        }
        Self {
            cause: format!("it has migrated to {url}"),
            kind: Kind::Migrated(url),
        }
    }

    pub fn is_refusal(&self, error: ServerError) -> bool {
        self.kind == Kind::Refused(error)
    }

    /// Whether the broker works and asks us to wait, which a new connection would not change.
    pub fn is_pushback(&self) -> bool {
        self.is_refusal(ServerError::TooManyRequests)
            || self.is_refusal(ServerError::ProducerBlockedQuotaExceededError)
            || self.is_refusal(ServerError::ProducerBlockedQuotaExceededException)
    }

    /// Words the cause anew, and keeps the kind.
    pub fn reworded(self, reword: impl FnOnce(&str) -> String) -> Self {
        Self {
            cause: reword(&self.cause),
            ..self
        }
    }

    /// The first of those that say most.
    pub fn most_telling(failures: Vec<Self>) -> Self {
        let rank = |it: &Self| {
            let is_migrated = matches!(it.kind, Kind::Migrated(_));
            (is_migrated, it.is_pushback(), it.kind != Kind::Other)
        };
        let most_telling = failures.into_iter().rev().max_by_key(rank);
        most_telling.unwrap_or_else(|| String::from("there is no broker address to try").into())
    }
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self {
            cause,
            kind: Kind::Other,
        }
    }
}
