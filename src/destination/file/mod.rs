//! One message a line, in a file or on standard output. The ack is the sync.

mod settings;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use sdp_engine::connection::{Connection, Receipt, Refusal};
use sdp_formats::message::Message;

pub use self::settings::{FileSettings, TYPE};
use super::whole::Whole;
use sdp_formats::point::as_line;

async fn connect(settings: &FileSettings) -> Result<Box<dyn Connection>, String> {
    let (name, opened) = match &settings.path {
        Some(path) => (path.display().to_string(), open(path)),
        None => (
            "standard output".into(),
            io::stdout().as_fd().try_clone_to_owned().map(File::from),
        ),
    };
    let file = opened
        .map_err(|cause| format!("cannot open {name}: {cause}; check the publisher's path"))?;
    let output = Output {
        can_sync: file.metadata().is_ok_and(|metadata| metadata.is_file()),
        file,
        name,
        unsynced: false,
        failure: None,
    };
    Ok(Whole::boxed(Lines {
        output: Arc::new(Mutex::new(output)),
        buffer: Vec::new(),
    }))
}

fn open(path: &Path) -> io::Result<File> {
    let mut file = File::options().append(true).create(true).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Ok(file);
    }
    if let Some(last) = metadata.len().checked_sub(1) {
        // A crash may have cut the last line short. It was not acked, so it comes again whole.
        let mut byte = [0];
        File::open(path)?.read_exact_at(&mut byte, last)?;
        if byte != *b"\n" {
            file.write_all(b"\n")?;
        }
    }
    if let Some(folder) = path.canonicalize()?.parent() {
        File::open(folder)?.sync_all()?;
    }
    Ok(file)
}

struct Lines {
    output: Arc<Mutex<Output>>,
    buffer: Vec<u8>,
}

struct Output {
    file: File,
    name: String,
    can_sync: bool,
    unsynced: bool,
    /// Final, because a second sync can succeed over pages that the first threw away.
    failure: Option<String>,
}

impl Output {
    fn attempt(&mut self, action: impl FnOnce(&mut File) -> io::Result<()>) {
        if self.failure.is_none() {
            let failure = action(&mut self.file).err();
            self.failure = failure.map(|cause| format!("cannot write to {}: {cause}", self.name));
        }
    }
}

impl Connection for Lines {
    /// Blocks delivery's thread: a slow reader of a pipe is no reason to write a line twice.
    fn send(&mut self, _partition: u32, messages: Vec<Message>) -> Receipt {
        self.buffer.clear();
        for message in &messages {
            self.buffer.extend_from_slice(&as_line(message.body()));
            self.buffer.push(b'\n');
        }
        let mut output = self.output.lock();
        output.attempt(|file| file.write_all(&self.buffer));
        output.unsynced = output.can_sync;

        // The first receipt to be awaited syncs for all that are in flight.
        let (output, count) = (self.output.clone(), messages.len());
        Box::pin(async move {
            let mut output = output.lock();
            if std::mem::take(&mut output.unsynced) {
                output.attempt(|file| file.sync_data());
            }
            vec![
                output
                    .failure
                    .clone()
                    .map(Refusal::TryAgain)
                    .map_or(Ok(()), Err);
                count
            ]
        })
    }
}
