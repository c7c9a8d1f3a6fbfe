//! For a client that cannot go on with some partitions after a failure in one.

use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use sdp_engine::connection::{Connection, Partitions, Receipt, Refusal, Trouble};
use sdp_formats::message::Message;

/// Any "try again" fails the whole connection.
pub(super) struct Whole<C> {
    inner: C,
    failure: Arc<OnceLock<String>>,
}

impl<C: Connection + 'static> Whole<C> {
    pub fn boxed(inner: C) -> Box<dyn Connection> {
        let failure = Arc::default();
        Box::new(Self { inner, failure })
    }
}

impl<C: Connection> Connection for Whole<C> {
    fn partitions(&self) -> Partitions {
        self.inner.partitions()
    }

    fn send(&mut self, partition: u32, messages: Vec<Message>) -> Receipt {
        let failure = self.failure.clone();
        let note = move |answers: &Vec<Result<(), Refusal>>| {
            for answer in answers {
                if let Err(Refusal::TryAgain(cause)) = answer {
                    failure.get_or_init(|| cause.clone());
                }
            }
        };
        self.inner.send(partition, messages).inspect(note).boxed()
    }

    fn max_message_bytes(&self) -> Option<usize> {
        self.inner.max_message_bytes()
    }

    fn failure(&mut self) -> Option<String> {
        self.failure.get().cloned()
    }

    fn trouble(&mut self, partition: u32) -> Option<Trouble> {
        self.inner.trouble(partition)
    }
}
