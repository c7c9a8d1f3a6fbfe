//! What the engine asks of a destination, which knows nothing of the queue.
//!
//! A destination implements one of three traits, according to when it acks:
//!
//! | Trait | It acks | Examples |
//! |---|---|---|
//! | [`Streaming`] | each message as soon as that is stored | a broker, an index, a file |
//! | [`Flushing`] | all that it has gathered, when it is flushed | a lake |
//! | [`Committing`] | all of a transaction or none of it | Kafka with `exactly-once` |
//!
//! Its [`Connector`] wraps that in a [`Connection`]. These obligations hold for all three:
//!
//! 1. No method blocks or waits, since one thread serves all of a publisher's partitions.
//! 2. An ack means that the message is stored durably, unless [`Streaming::unconfirmed`] says
//!    otherwise. A refusal does not prove that it is absent, unless the [`Refusal`] says so.
//! 3. Delivery may drop the connection and its receipts at any moment. The connection then stops
//!    sending, though a request that is already under way may still take effect.
//! 4. Delivery alone halves a message, makes a dead letter, and backs off after "try again". It
//!    also bounds connecting and every send by `send-timeout-ms`. Any other wait for the network,
//!    such as the renewal of a token, needs a deadline of the connection's own.
//! 5. A connection may do more below the level of a message. It may pack messages into requests,
//!    send a refused request again in smaller ones, retry for as long as it keeps to the order of
//!    its partition, and time a request out. It must not blame a message for another's fault when
//!    that message was sent alone, since delivery then makes a dead letter of it.
//! 6. A stream's points do not always come in the order of their numbers. A resend, a replay and
//!    `backlog: fresh-first` all put low numbers after high ones, and leave gaps that are filled
//!    later. So having stored a point proves nothing about any other.
//! 7. Delivery replaces a connection on which nothing succeeds, and one that is old. It makes the
//!    successor first, unless that commits, so two connections may be open at once. The successor
//!    should go to another address or node, if there is one.

mod answers;
mod any;
mod connector;
mod contract;
mod partitions;

pub use self::answers::{Answers, Handover, Receipt, Refusal, Trouble, Written};
pub use self::any::Connection;
pub use self::connector::{Connecting, Connector, HasPoints, Precedent, Route, Topic};
pub use self::contract::{Committing, Flushing, MAX_MESSAGES_PER_SEND, Streaming};
pub use self::partitions::Partitions;
pub(crate) use self::partitions::keyless_slot;
