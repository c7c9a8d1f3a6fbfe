//! Requests to one of the service's nodes, such as `$cbs` for tokens, and their answers.

use std::fmt::Debug;

use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp_management::error::{AttachError, Error};
use fe2o3_amqp_management::{MgmtClient, Request, Response};
use fe2o3_amqp_types::messaging::{Message, MessageId};

pub struct Node {
    client: MgmtClient,
    /// The client numbers its requests from 0, and an answer bears its request's number.
    requests: u64,
}

impl Node {
    pub async fn attach(
        session: &mut SessionHandle<()>,
        address: &str,
        link_name: String,
    ) -> Result<Self, AttachError> {
        let builder = MgmtClient::builder().management_node_address(address);
        Ok(Self {
            client: builder.client_node_addr(link_name).attach(session).await?,
            requests: 0,
        })
    }

    /// It may be dropped. The client's own `call` would then take the late answer for the next one.
    pub async fn call<R>(&mut self, request: impl Request<Response = R>) -> Result<R, Error>
    where
        R: Response<Error = Error, Body: Debug + Send>,
    {
        let number = self.requests;
        self.requests += 1;
        let outcome = self.client.send_request(request).await?;
        outcome.accepted_or_else(Error::NotAccepted)?;
        loop {
            let answer: Answer<R> = self.client.recv_response().await?;
            if !matches!(answer.to, Some(MessageId::Ulong(earlier)) if earlier < number) {
                return answer.content;
            }
        }
    }
}

/// A response or a refusal, and the request that it is for.
struct Answer<R> {
    to: Option<MessageId>,
    content: Result<R, Error>,
}

impl<R: Response<Error = Error>> Response for Answer<R> {
    const STATUS_CODE: u16 = R::STATUS_CODE;
    type Body = R::Body;
    type Error = Error;

    fn decode_message(message: Message<R::Body>) -> Result<Self, Error> {
        Ok(Self {
            to: (message.properties.as_ref()).and_then(|it| it.correlation_id.clone()),
            content: R::from_message(message),
        })
    }

    /// The status is left for the content to check.
    fn from_message(message: Message<R::Body>) -> Result<Self, Error> {
        Self::decode_message(message)
    }
}
