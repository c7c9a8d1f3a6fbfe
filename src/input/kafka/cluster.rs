//! What a producer asks before it sends: versions, topics, our address and an id.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    ApiVersionsResponse, BrokerId, FindCoordinatorRequest, FindCoordinatorResponse,
    InitProducerIdRequest, InitProducerIdResponse, MetadataRequest, MetadataResponse, TopicName,
};

use super::client::Client;
use super::complaints::Complaint;
use super::wire::APIS;

const NODE: BrokerId = BrokerId(0);
const CLUSTER_ID: &str = "sdp-forwarder";
const PRODUCERS_ONLY: &str = "sdp-forwarder does not support consumers or transactions; connect to \
    the real broker for those";

pub fn api_versions() -> ApiVersionsResponse {
    let apis = APIS.map(|(api, newest)| {
        ApiVersion::default()
            .with_api_key(api as i16)
            .with_max_version(newest)
    });
    ApiVersionsResponse::default().with_api_keys(apis.into())
}

/// Tells the client to ask again in a version that we know.
pub fn older_api_versions() -> ApiVersionsResponse {
    api_versions().with_error_code(ResponseError::UnsupportedVersion.code())
}

pub fn metadata(client: &Client<'_>, request: MetadataRequest, version: i16) -> MetadataResponse {
    // Version 0 has no null, and asks for all topics with an empty list.
    let names: Vec<TopicName> = match request.topics {
        Some(topics) if version > 0 || !topics.is_empty() => {
            topics.into_iter().filter_map(|topic| topic.name).collect()
        }
        _ => {
            let names = client.listener.engine.topics().into_iter();
            names.map(|name| TopicName(name.into())).collect()
        }
    };
    let (host, port) = client
        .listener
        .settings
        .advertise
        .clone()
        .unwrap_or_else(|| {
            let host = client.local.ip().to_canonical();
            (host.to_string(), client.local.port())
        });
    let broker = MetadataResponseBroker::default()
        .with_node_id(NODE)
        .with_host(host.into())
        .with_port(port.into());
    MetadataResponse::default()
        .with_brokers(vec![broker])
        .with_cluster_id(Some(CLUSTER_ID.into()))
        .with_controller_id(NODE)
        .with_topics(names.into_iter().map(|name| topic(client, name)).collect())
}

fn topic(client: &Client<'_>, name: TopicName) -> MetadataResponseTopic {
    let route = client.listener.engine.route(Some(&name));
    let topic = MetadataResponseTopic::default().with_name(Some(name));
    if let Err(unknown) = route {
        client.complain(Complaint::UnknownTopic, unknown);
        return topic.with_error_code(ResponseError::UnknownTopicOrPartition.code());
    }
    let partition = MetadataResponsePartition::default()
        .with_leader_id(NODE)
        .with_leader_epoch(0)
        .with_replica_nodes(vec![NODE])
        .with_isr_nodes(vec![NODE]);
    topic.with_partitions(vec![partition])
}

pub fn producer_id(client: &Client<'_>, request: &InitProducerIdRequest) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    if request
        .transactional_id
        .as_ref()
        .is_some_and(|id| !id.is_empty())
    {
        client.complain(Complaint::Unsupported, PRODUCERS_ONLY);
        return response.with_error_code(ResponseError::TransactionalIdAuthorizationFailed.code());
    }
    response.with_producer_id(client.listener.producers.new_id().into())
}

/// Errors that clients take as final, where "not available" would have them ask for ever.
pub fn coordinator(
    client: &Client<'_>,
    request: &FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    client.complain(Complaint::Unsupported, PRODUCERS_ONLY);
    let error = match request.key_type {
        0 => ResponseError::GroupAuthorizationFailed,
        _ => ResponseError::TransactionalIdAuthorizationFailed,
    };
    FindCoordinatorResponse::default()
        .with_error_code(error.code())
        .with_error_message(Some(PRODUCERS_ONLY.into()))
        .with_node_id(BrokerId(-1))
}
