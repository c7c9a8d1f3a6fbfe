//! Asks the hub for its partitions.
//!
//! azeventhubs reads the answer. Its own client would dial a socket of its own, which knows no proxy
//! and stops at a silent address, so the request travels on our connection.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;

use azeventhubs::EventHubProperties;
use fe2o3_amqp_management::{MANAGEMENT_NODE_ADDRESS, Request};
use fe2o3_amqp_types::messaging::ApplicationProperties;
use futures::FutureExt;
use sdp_oauth::Token;

use super::amqp::Amqp;
use super::node::Node;
use super::runtime::PANICKED;

struct ReadHub<'a> {
    name: &'a str,
    token: Token,
}

impl Request for ReadHub<'_> {
    const OPERATION: &'static str = "READ";
    type Response = EventHubProperties;
    type Body = ();

    fn encode_application_properties(&mut self) -> Option<ApplicationProperties> {
        let properties = ApplicationProperties::builder()
            .insert("name", self.name)
            .insert("type", "com.microsoft:eventhub")
            .insert("security_token", self.token.secret.expose());
        Some(properties.build())
    }

    fn encode_body(self) {}
}

/// Brings the hub's list of partitions up to date.
pub async fn refresh(amqp: &Amqp<'_>) -> Result<(), String> {
    let (hub, access) = (amqp.hub, &amqp.hub.access);
    let failed = |cause: &dyn Display| access.explain("cannot list partitions", cause);
    let request = ReadHub {
        name: &access.hub,
        token: access.token(hub.dialer.waits()).await?,
    };
    let mut session = amqp.begin().await?;
    let asking = async {
        let node = Node::attach(&mut session, MANAGEMENT_NODE_ADDRESS, amqp.new_link_name());
        let mut node = node.await.map_err(|error| failed(&error))?;
        node.call(request).await.map_err(|error| failed(&error))
    };
    // azeventhubs panics at a date that it cannot hold.
    let asking = AssertUnwindSafe(asking).catch_unwind();
    let answer = hub.within("the request for its partitions", asking).await?;
    match answer.map_err(|_| PANICKED)??.partition_ids() {
        [] => return Err(failed(&"the hub has no partitions")),
        ids => *hub.partition_ids.lock() = ids.to_vec(),
    }
    Ok(())
}
