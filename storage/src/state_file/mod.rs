//! The one form of every small file in the queue folder: a header line, and then the body.
//!
//! ```text
//! sdp-state KIND VERSION LENGTH CRC
//! ```
//!
//! A reader gets the body, or learns that there is no file, or gets an [`Unusable`]. It must then
//! go on in a way that loses and misroutes nothing. The engine checks every such file at a start
//! and reports those that are unusable, so a reader need not.

pub mod kinds;
#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::kinds::{Kind, Name};
use crate::disk::{Disk, list_if_present, stream_durably, write_durably};
use crate::error::{Context, Result};

const MAGIC: &str = "sdp-state";
const MAX_HEADER_BYTES: usize = 80;
const MAX_HEADERLESS_BYTES: usize = 8 << 20;
/// The order of a replay grows with the files that it names.
const MAX_BODY_BYTES: usize = 256 << 20;

#[derive(Clone, Debug)]
pub struct StateFile {
    kind: &'static Kind,
    path: PathBuf,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Body {
    /// 0 for a file of version 0.1, which had no header.
    pub version: u32,
    pub bytes: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
#[error("{} {problem}; {consequence}", path.display())]
pub struct Unusable {
    pub path: PathBuf,
    pub problem: Problem,
    consequence: &'static str,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    /// The file may be sound, and a later read may succeed.
    #[error("cannot be read ({0})")]
    Unreadable(io::Error),
    #[error("is damaged ({0})")]
    Damaged(String),
}

impl Unusable {
    /// The disk's error, or `Ok` if the disk gave bytes and those are damaged.
    pub fn unless_damaged(self) -> Result<()> {
        match self.problem {
            Problem::Unreadable(cause) => Err(cause).doing("read", &self.path),
            Problem::Damaged(_) => Ok(()),
        }
    }
}

struct Header<'a> {
    label: &'a str,
    version: u32,
    body_bytes: usize,
    crc: u32,
    /// With its line break.
    own_bytes: usize,
}

impl<'a> Header<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let end = bytes
            .iter()
            .take(MAX_HEADER_BYTES)
            .position(|&it| it == b'\n')?;
        let fields = Vec::from_iter(str::from_utf8(&bytes[..end]).ok()?.split(' '));
        let [MAGIC, label, version, body_bytes, crc] = fields[..] else {
            return None;
        };
        Some(Self {
            label,
            version: version.parse().ok()?,
            body_bytes: body_bytes.parse().ok().filter(|&it| it <= MAX_BODY_BYTES)?,
            crc: u32::from_str_radix(crc, 16).ok()?,
            own_bytes: end + 1,
        })
    }
}

/// The length and the checksum of a body that is written to it.
struct Measure {
    bytes: usize,
    crc: crc32fast::Hasher,
}

impl Measure {
    fn new(version: u32) -> Self {
        let mut crc = crc32fast::Hasher::new();
        crc.update(&version.to_le_bytes());
        Self { bytes: 0, crc }
    }

    fn of(version: u32, body: &[u8]) -> Self {
        let mut measure = Self::new(version);
        measure.add(body);
        measure
    }

    fn add(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len();
        self.crc.update(bytes);
    }
}

impl Write for Measure {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.add(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn checksum(version: u32, body: &[u8]) -> u32 {
    Measure::of(version, body).crc.finalize()
}

impl StateFile {
    /// The file of a kind that a folder has only one of.
    pub fn new(kind: &'static Kind, dir: &Path) -> Self {
        Self::with_id(kind, dir, "")
    }

    pub fn with_id(kind: &'static Kind, dir: &Path, id: &str) -> Self {
        let path = match kind.name {
            Name::Fixed(name) => dir.join(name),
            Name::Around(start, end) => dir.join(format!("{start}{id}{end}")),
        };
        Self { kind, path }
    }

    /// `path` must end in a name of this kind, or the file is not checked at a start.
    pub fn at(kind: &'static Kind, path: PathBuf) -> Self {
        Self { kind, path }
    }

    /// The files of these kinds that `dir` may have.
    pub fn all_in(disk: &dyn Disk, dir: &Path, kinds: &[&'static Kind]) -> Result<Vec<Self>> {
        let (listing, mut files) = (list_if_present(disk, dir)?, Vec::new());
        for &kind in kinds {
            match kind.name {
                // A listing would leave it out if it is no plain file.
                Name::Fixed(_) => files.push(Self::new(kind, dir)),
                Name::Around(..) => {
                    let names = listing.iter().filter(|(name, _)| kind.names(name));
                    files.extend(names.map(|(name, _)| Self {
                        kind,
                        path: dir.join(name),
                    }));
                }
            }
        }
        Ok(files)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads a body in JSON whose form is the same in every version. `None` if there is no file.
    pub fn read<T: DeserializeOwned>(
        &self,
        disk: &dyn Disk,
    ) -> std::result::Result<Option<T>, Unusable> {
        self.read_body(disk)?
            .map(|body| self.parse(&body))
            .transpose()
    }

    pub fn parse<T: DeserializeOwned>(&self, body: &Body) -> std::result::Result<T, Unusable> {
        // The parser's own message could quote the contents.
        serde_json::from_slice(&body.bytes)
            .map_err(|_| self.damaged("its fields are not the expected ones"))
    }

    /// `None` if there is no file.
    pub fn read_body(&self, disk: &dyn Disk) -> std::result::Result<Option<Body>, Unusable> {
        match self.read_bytes(disk) {
            Ok(bytes) => self.decode(bytes).map(Some),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            Err(error) => Err(self.unusable(Problem::Unreadable(error))),
        }
    }

    fn read_bytes(&self, disk: &dyn Disk) -> io::Result<Vec<u8>> {
        let (file, mut bytes, mut chunk) = (disk.open(&self.path)?, Vec::new(), [0; 4096]);
        let most = |bytes: &[u8]| {
            Header::parse(bytes).map_or(MAX_HEADERLESS_BYTES, |it| it.own_bytes + it.body_bytes)
        };
        while bytes.len() <= most(&bytes)
            && let length @ 1.. = file.read_at(&mut chunk, bytes.len() as u64)?
        {
            bytes.extend_from_slice(&chunk[..length]);
        }
        Ok(bytes)
    }

    fn decode(&self, mut bytes: Vec<u8>) -> std::result::Result<Body, Unusable> {
        let Some(header) = Header::parse(&bytes) else {
            return match self.kind.headerless.fits(&bytes) {
                true => Ok(Body { version: 0, bytes }),
                false => Err(self.damaged("it has no valid header")),
            };
        };
        let (version, own_bytes) = (header.version, header.own_bytes);
        let body = &bytes[own_bytes..];
        if body.len() < header.body_bytes {
            return Err(self.damaged("it is cut short"));
        }
        if body.len() > header.body_bytes || checksum(version, body) != header.crc {
            return Err(self.damaged("its checksum is wrong"));
        }
        if header.label != self.kind.label {
            return Err(self.damaged("it is a file of another kind"));
        }
        if version > self.kind.version {
            return Err(self.damaged("a newer sdp-forwarder wrote it"));
        }
        bytes.drain(..own_bytes);
        Ok(Body { version, bytes })
    }

    /// Describes a file that its reader has found to be wrong.
    pub fn damaged(&self, cause: &str) -> Unusable {
        self.unusable(Problem::Damaged(cause.to_owned()))
    }

    fn unusable(&self, problem: Problem) -> Unusable {
        Unusable {
            path: self.path.clone(),
            problem,
            consequence: self.kind.consequence,
        }
    }

    /// Replaces the file with one whose body is JSON, whole or not at all, and durably.
    /// `value` is serialised twice, first for the header, so that a large one takes no memory.
    pub fn write<T: Serialize + ?Sized>(&self, disk: &dyn Disk, value: &T) -> Result<()> {
        let mut measure = Measure::new(self.kind.version);
        let measured = serde_json::to_writer(&mut measure, value).map_err(io::Error::from);
        measured.doing("write", &self.path)?;
        stream_durably(disk, &self.path, |file| {
            file.write_all(self.header(measure).as_bytes())?;
            Ok(serde_json::to_writer(file, value)?)
        })
    }

    pub fn write_body(&self, disk: &dyn Disk, body: &[u8]) -> Result<()> {
        write_durably(disk, &self.path, &self.encode(body))
    }

    /// The whole file, for a writer that rewrites it in place. Its length depends only on the body's.
    pub fn encode(&self, body: &[u8]) -> Vec<u8> {
        let header = self.header(Measure::of(self.kind.version, body));
        [header.as_bytes(), body].concat()
    }

    fn header(&self, body: Measure) -> String {
        let Kind { label, version, .. } = *self.kind;
        let (length, crc) = (body.bytes, body.crc.finalize());
        format!("{MAGIC} {label} {version} {length} {crc:08x}\n")
    }

    /// Deletes the file durably, if there is one.
    pub fn delete(&self, disk: &dyn Disk) -> Result<()> {
        match disk.remove(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed.doing("delete", &self.path)?,
        }
        let dir = self.path.parent().unwrap_or(&self.path);
        disk.sync_dir(dir).doing("sync", dir)
    }

    /// Renames a damaged file that nothing will replace, so that the next start does not report it again.
    pub fn set_aside(&self, disk: &dyn Disk) -> Result<()> {
        let aside = self.path.with_extension("bad");
        disk.rename(&self.path, &aside).doing("rename", &self.path)
    }
}
