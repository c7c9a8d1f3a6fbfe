//! librdkafka's errors in an operator's words.

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::wording::without_timings;

pub fn creation_failure(error: KafkaError) -> String {
    match error {
        // Its full text quotes the value, which may be a secret.
        KafkaError::ClientConfig(_, _, name, _) => {
            format!("the Kafka client refuses the value of {name}")
        }
        error => format!("cannot start the Kafka client: {error}"),
    }
}

pub fn trouble_from(code: Code, reason: &str) -> String {
    let reason = without_timings(reason);
    // librdkafka calls it a failed login if the connection is lost in the middle of one.
    let advice = match code == Code::Authentication && reason.contains("transport failure") {
        true => "; check the network, the broker and security.protocol",
        false => advice(code),
    };
    format!("Kafka: {reason}{advice}")
}

pub fn topic_failure(topic: &str, code: Code) -> String {
    format!("Kafka topic {topic}: {code}{}", advice(code))
}

pub fn is_missing_topic(code: Code) -> bool {
    matches!(
        code,
        Code::UnknownTopic
            | Code::UnknownPartition
            | Code::UnknownTopicOrPartition
            | Code::UnknownTopicId
    )
}

pub fn advice(code: Code) -> &'static str {
    match code {
        Code::Authentication | Code::SaslAuthenticationFailed => {
            "; the login failed, so check the sasl settings"
        }
        Code::SSL => "; check the ssl settings and the broker's certificate",
        Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => {
            "; give this Kafka user access to the topic with an ACL"
        }
        Code::UnknownTopic | Code::UnknownTopicOrPartition => {
            "; create the topic, or correct its name"
        }
        Code::InvalidTimestamp => "; check this host's clock",
        Code::Resolve
        | Code::BrokerTransportFailure
        | Code::AllBrokersDown
        | Code::OperationTimedOut => "; check bootstrap.servers, the network and the broker",
        _ => "; see the broker's log",
    }
}
