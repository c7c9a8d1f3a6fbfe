//! What the files of one flush share.

use parking_lot::Mutex;
use sdp_engine::connection::Written;

use super::super::encode::{Encoded, Layout};
use super::super::store::{Denied, Store};
use super::super::stretches::Stretches;
use super::series::Topics;

pub struct Flush<'a> {
    pub store: &'a Store,
    pub layout: Layout,
    pub time_fields: &'a [String],
    pub topics: Topics,
    pub sent: Stretches,
    /// Why the lake cannot say which of a source's points it has.
    pub denied: Option<Denied>,
    pub written: &'a Mutex<Written>,
}

impl Flush<'_> {
    /// For a file that is in the lake. Returns its rows.
    pub(super) fn count(&self, file: Encoded) -> u64 {
        let (mut all, own) = (self.written.lock(), file.written);
        all.files += own.files;
        all.bytes += own.bytes;
        all.misfit_values += own.misfit_values;
        all.undated_points += own.undated_points;
        all.last_misfit = own.last_misfit.or(all.last_misfit.take());
        file.rows
    }
}
