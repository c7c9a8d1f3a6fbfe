//! A queue that delivered before destinations had to confirm what they store.
//!
//! An upgrade must not stop its points, so it goes on with a server that cannot confirm them, and
//! says so. That ends for good once its own destination is seen to confirm, or need not. Nothing
//! shows that a fallback has ever delivered, so a fallback must always confirm.

use std::sync::Arc;

use crate::connection::{Connection, Connector};
use crate::settings::{Publisher, Role};
use crate::store::Store;

/// The way to `publisher`, whose queue is `store`.
pub(crate) fn connector_of(store: &Store, publisher: &Publisher) -> Arc<dyn Connector> {
    let lenient = applies(store, publisher).then(|| publisher.connector.unconfirmed());
    (lenient.flatten()).unwrap_or_else(|| publisher.connector.clone())
}

pub(super) fn note_settings(store: &Store, publisher: &Publisher) {
    if applies(store, publisher) && publisher.connector.unconfirmed().is_none() {
        end(store);
    }
}

pub(super) fn note_connection(store: &Store, publisher: &Publisher, connection: &Connection) {
    if applies(store, publisher) {
        match connection.unconfirmed() {
            Some(cause) => store.report.set_unconfirmed_delivery(Some(cause)),
            None => end(store),
        }
    }
}

fn applies(store: &Store, publisher: &Publisher) -> bool {
    store.report.may_deliver_unconfirmed() && publisher.role != Role::Fallback
}

fn end(store: &Store) {
    store.report.end_unconfirmed_delivery();
    store.saved.put_totals();
}
