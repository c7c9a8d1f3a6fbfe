//! What a driver asks of a feed.

use sdp_storage::{Cursor, Position};

use crate::connection::{Connecting, Connection};
use crate::delivery::machine::{Acked, Count, Disposal, Notice, Refused, ScanStep};
use crate::progress::Progress;
use crate::settings::Publisher;

/// A sequence of points that can be read from any cursor, any number of times.
///
/// A point has the same position, id and bytes every time that it is read, and each lane's points
/// come in the order of their positions. The methods may block on the disk, but never on the
/// network. An error is a sentence for the operator.
pub(crate) trait Feed: Send {
    type Reader: Send;

    /// Starts to connect to the place where this feed's points belong.
    fn connect(&mut self, publisher: &Publisher) -> Connecting;

    /// The reader gives every point that `from` does not cover. There is an `end` only if
    /// [`Self::split_position`] has named it, and then neither a point nor a cursor may pass it.
    fn open(&mut self, from: Cursor, end: Option<Position>, publisher: &Publisher) -> Self::Reader;

    /// After an error, the reader is dropped.
    fn read(
        &mut self,
        reader: &mut Self::Reader,
        publisher: &Publisher,
    ) -> Result<ScanStep, String>;

    /// Completes when a reader that had come to its end may find more. Nothing may be lost if it is
    /// cancelled.
    fn grown(&mut self) -> impl Future<Output = ()> + Send;

    /// The destination will never take this point. [`Disposal::Done`] lets progress pass it, so
    /// whatever is to be kept of it must be durable by then.
    fn dispose(&mut self, refused: &Refused, publisher: &Publisher) -> Disposal;

    /// All that `progress` covers is done with, and every ack among it has been notified.
    fn release(&mut self, progress: Progress, count: Count);

    fn notify(&mut self, notice: Notice, publisher: Option<&Publisher>);

    /// Shows the feed a connection that is new, or that has just answered.
    fn inspect(&mut self, _connection: &mut Connection, _publisher: &Publisher) {}

    /// For `fresh-first`: the place after the newest point, unless none may go ahead just now.
    fn split_position(&mut self, _publisher: &Publisher) -> Option<Position> {
        None
    }

    /// For `exactly-once`: what a transaction commits, to say that `sent` is delivered.
    fn make_mark(&self, _sent: &Cursor) -> Result<Vec<u8>, String> {
        Err("only live delivery has transactions".into())
    }

    /// For `exactly-once`: the cursor in `mark` and the points that it adds to the last release,
    /// unless it adds none or is of another log.
    fn newly_committed(&self, _mark: &[u8]) -> Result<Option<(Cursor, Acked)>, String> {
        Ok(None)
    }
}
