//! A replay's points, in the batches in which they were stored.

use std::sync::Arc;

use sdp_storage::{Assembler, Batch, Cursor, Entry, Log, Position, Segment, Step};

use super::selection::{SelectedFile, Selection};

/// It passes over whatever has been damaged or deleted since the selection was made. The caller
/// learns of that by getting fewer points than were counted.
pub(crate) struct RetainedReader {
    log: Arc<Log>,
    selection: Arc<Selection>,
    assembler: Assembler,
    /// All before this has gone to the assembler, or has been passed over.
    read_to: Position,
    /// The file that `read_to` is in, once it is open.
    segment: Option<Segment>,
    scratch: Vec<u8>,
}

impl RetainedReader {
    /// Reads every selected point that `from` does not cover. The default cursor covers none.
    pub fn new(
        log: Arc<Log>,
        selection: Arc<Selection>,
        from: Cursor,
        max_open_bytes: usize,
    ) -> Self {
        Self {
            log,
            selection,
            read_to: from.floor(),
            assembler: Assembler::new(from, max_open_bytes),
            segment: None,
            scratch: Vec::new(),
        }
    }

    /// The next batch, or `None` at the replay's end. Each lane's batches come in order.
    /// After an error, the call can be repeated.
    pub fn read(&mut self) -> sdp_storage::Result<Option<Batch>> {
        loop {
            if let Some(batch) = self.assembler.pop() {
                return Ok(Some(batch));
            }
            let at = usize::try_from(self.read_to.file).unwrap_or(usize::MAX);
            let Some(&file) = self.selection.files.get(at) else {
                self.assembler.seal_all_but(0);
                return Ok(self.assembler.pop());
            };
            if self.read_to.index >= file.end_index || !self.read_block(&file)? {
                self.segment = None;
                self.read_to = Position {
                    file: self.read_to.file + 1,
                    ..Position::default()
                };
            }
        }
    }

    /// Covers exactly what has been returned or passed over.
    pub fn cursor(&self) -> Cursor {
        self.assembler.cursor(self.read_to)
    }

    /// Returns false at the end of the file, or if it has expired.
    fn read_block(&mut self, file: &SelectedFile) -> sdp_storage::Result<bool> {
        if self.segment.is_none() {
            self.segment = self.log.segment(file.id(), self.read_to);
        }
        let Some(segment) = &mut self.segment else {
            return Ok(false);
        };
        let (selection, left_out, ordinal) =
            (&*self.selection, segment.left_out(), self.read_to.file);
        let renumbered = |position| Position {
            file: ordinal,
            ..position
        };
        match segment.step()? {
            None => {
                self.segment = None;
                return Ok(true);
            }
            Some(Step::End { .. }) => return Ok(false),
            Some(Step::Damage(_)) => {}
            Some(Step::Block(block)) => {
                let is_in_period = selection.arrived_ms.contains(&block.arrived_ms());
                let selected = (block.entries())
                    .take_while(|it| is_in_period && it.position.index < file.end_index)
                    .filter(|it| selection.was_delivered(file, &left_out, *it, &mut self.scratch))
                    .map(|entry| Entry {
                        position: renumbered(entry.position),
                        ..entry
                    });
                self.assembler.add_block(&block, selected);
            }
        }
        self.read_to = renumbered(segment.position());
        Ok(true)
    }
}
