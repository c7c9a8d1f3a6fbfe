//! Whether a topic is compacted.

use rdkafka::error::RDKafkaErrorCode as Code;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Policy {
    Delete,
    Compact,
    /// The broker will not say.
    Hidden(Code),
    #[default]
    Unanswered,
}

impl Policy {
    /// From the answer to a request for the topic's `cleanup.policy`.
    pub fn of(answer: Result<String, Code>) -> Self {
        match answer {
            Ok(policy) if policy.contains("compact") => Self::Compact,
            Ok(_) => Self::Delete,
            Err(Code::OperationTimedOut | Code::TimedOutQueue | Code::BrokerTransportFailure) => {
                Self::Unanswered
            }
            // This broker has yet to hear of a new topic.
            Err(Code::UnknownTopicOrPartition) => Self::Unanswered,
            Err(code) => Self::Hidden(code),
        }
    }

    /// What is known after another read. That a topic is not compacted holds only while the broker
    /// keeps saying so, as the topic may have been changed or made anew meanwhile.
    pub fn updated(self, read: Self) -> Self {
        match (self, read) {
            (Self::Compact, Self::Hidden(_) | Self::Unanswered)
            | (Self::Hidden(_), Self::Unanswered) => self,
            _ => read,
        }
    }

    /// `has_senders_keys` is true where single points go out under the keys that they came with.
    pub fn warning(self, has_senders_keys: bool) -> Option<String> {
        let cause = match self {
            _ if !has_senders_keys => return None,
            Self::Delete => return None,
            Self::Compact => {
                let warning = "the topic is compacted, so Kafka keeps only each key's last point; \
                               turn batching on, or set its cleanup.policy to delete";
                return Some(warning.into());
            }
            Self::Hidden(code) => code,
            Self::Unanswered => Code::OperationTimedOut,
        };
        Some(format!(
            "cannot read the topic's cleanup.policy: {cause}. If the topic is compacted, Kafka \
             keeps only each key's last point; turn batching on, or give this user DescribeConfigs \
             on the topic"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_is_known_not_to_be_compacted_only_by_the_latest_answer() {
        let denied = Policy::Hidden(Code::TopicAuthorizationFailed);
        let all = [Policy::Delete, Policy::Compact, denied, Policy::Unanswered];
        for (known, read) in all
            .into_iter()
            .flat_map(|known| all.map(|read| (known, read)))
        {
            let is_known = known.updated(read) == Policy::Delete;
            assert_eq!(is_known, read == Policy::Delete, "{known:?}, then {read:?}");
        }
        assert_eq!(Policy::Compact.updated(denied), Policy::Compact);
    }
}
