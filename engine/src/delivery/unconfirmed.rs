//! A queue that has delivered before, and meets a server that a new queue would wait for: one that
//! cannot confirm what it stores, or that would store it wrongly.
//!
//! A new rule must not stop points that were flowing, so the queue goes on, and says so. Each
//! destination decides which [`Precedent`] is enough. That of an upgrade ends for good once the
//! queue's own destination is seen to confirm, or need not. Nothing shows that a fallback has ever
//! delivered, so a fallback has no precedent.

use std::sync::Arc;

use crate::connection::{Connection, Connector, Precedent};
use crate::settings::{Publisher, Role};
use crate::store::Store;

/// The way to `publisher`, whose queue is `store`.
pub(crate) fn connector_of(store: &Store, publisher: &Publisher) -> Arc<dyn Connector> {
    lenient_connector(store, publisher).unwrap_or_else(|| publisher.connector.clone())
}

pub(super) fn note_settings(store: &Store, publisher: &Publisher) {
    if publisher.role != Role::Fallback && lenient_connector(store, publisher).is_none() {
        end(store);
    }
}

pub(super) fn note_connection(store: &Store, publisher: &Publisher, connection: &Connection) {
    if publisher.role != Role::Fallback {
        match connection.unconfirmed() {
            Some(cause) => store.report.set_unconfirmed_delivery(Some(cause)),
            None => end(store),
        }
    }
}

fn lenient_connector(store: &Store, publisher: &Publisher) -> Option<Arc<dyn Connector>> {
    let precedent = match publisher.role {
        Role::Fallback => return None,
        _ if store.report.may_deliver_unconfirmed() => Precedent::DeliveredUnconfirmed,
        _ if store.report.has_delivered() => Precedent::Delivered,
        _ => return None,
    };
    publisher.connector.unconfirmed(precedent)
}

fn end(store: &Store) {
    let had_leave = store.report.may_deliver_unconfirmed();
    store.report.end_unconfirmed_delivery();
    if had_leave {
        store.saved.put_totals();
    }
}
