//! Splits a stream into points: JSON Lines, arrays of points, or pretty-printed objects.
//!
//! The results do not depend on how the stream is cut into chunks. Only an unfinished point is
//! held between chunks. A good byte is scanned twice at most, and a bad one once for each level
//! of nesting around it.

use super::limits::MAX_POINT_BYTES;
use super::position::Position;
use super::scan::{Scanner, Stop};
use super::skip::{Resume, Skip, continues_point};
use super::token::{is_blank, is_line_break, skip_blanks};
use super::{BOM, Cause, Error, without_line_breaks, wrong_encoding};

/// How far past a point to look for something that spoils its line.
const LOOKAHEAD_BYTES: usize = 64;
/// The least that is copied from a chunk to complete the point before it.
const TOP_UP_BYTES: usize = 1024;

/// How the envelopes that we write begin.
const ENVELOPE_OPENING: &[u8] = br#"{"Timestamp":"#;

/// Receives each point, or the reason for each bad one.
trait Sink: FnMut(Result<&[u8], Error>) {}
impl<F: FnMut(Result<&[u8], Error>)> Sink for F {}

#[derive(Clone, Copy, Debug)]
enum Mode {
    Start,
    Between,
    Point(Scanner),
    Skipping(Skip),
    /// The whole stream is in the wrong encoding.
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Outside,
    AfterBracket,
    AfterElement,
    AfterComma,
    /// A fault may have hidden the array's end, so separators are optional until a `]`.
    Lost,
}

#[derive(Debug)]
pub struct Splitter {
    held: Vec<u8>,
    mode: Mode,
    place: Place,
    /// Of the first byte that is not consumed yet.
    position: Position,
    skipped_bytes: u64,
    max_envelope_bytes: usize,
}

impl Default for Splitter {
    fn default() -> Self {
        Self {
            held: Vec::new(),
            mode: Mode::Start,
            place: Place::Outside,
            position: Position::START,
            skipped_bytes: 0,
            max_envelope_bytes: MAX_POINT_BYTES,
        }
    }
}

impl Splitter {
    /// What starts as an envelope may then be this large. The sink must see to it that it is one.
    pub fn with_envelopes_of(max_envelope_bytes: usize) -> Self {
        Self {
            max_envelope_bytes,
            ..Self::default()
        }
    }

    pub fn feed(&mut self, mut chunk: &[u8], mut sink: impl FnMut(Result<&[u8], Error>)) {
        let mut held = std::mem::take(&mut self.held);
        while !held.is_empty() && !chunk.is_empty() {
            let taken = chunk.len().min(TOP_UP_BYTES.max(held.len() / 8));
            held.extend_from_slice(&chunk[..taken]);
            let used = self.consume(&held, false, &mut sink);
            let left = held.len() - used;
            if left <= taken {
                held.clear();
                chunk = &chunk[taken - left..];
            } else {
                held.drain(..used);
                chunk = &chunk[taken..];
            }
        }
        if held.is_empty() {
            let used = self.consume(chunk, false, &mut sink);
            held.extend_from_slice(&chunk[used..]);
        }
        self.held = held;
    }

    /// Ends the stream.
    pub fn finish(&mut self, mut sink: impl FnMut(Result<&[u8], Error>)) {
        let held = std::mem::take(&mut self.held);
        self.consume(&held, true, &mut sink);
        let reported = !matches!(self.mode, Mode::Between);
        if !reported && !matches!(self.place, Place::Outside | Place::Lost) {
            sink(Err(self.position.error(Cause::ArrayNotClosed)));
        }
    }

    /// The memory that holds an unfinished point.
    pub fn held_bytes(&self) -> usize {
        self.held.capacity()
    }

    /// How much of an unfinished point it has.
    pub fn unfinished_bytes(&self) -> usize {
        self.held.len()
    }

    /// How much of the stream was passed over as bad.
    pub fn skipped_bytes(&self) -> u64 {
        self.skipped_bytes
    }

    /// Returns how many bytes it is done with.
    fn consume(&mut self, bytes: &[u8], last: bool, sink: &mut impl Sink) -> usize {
        let mut rest = bytes;
        while !rest.is_empty() {
            let used = match self.mode {
                Mode::Between => self.between(rest, last, sink),
                Mode::Point(scanner) => self.point(scanner, rest, last, sink),
                Mode::Skipping(skip) => Some(self.skip(skip, rest)),
                Mode::Start if rest.len() < 2 && !last => None,
                Mode::Start if let Some(cause) = wrong_encoding(rest) => {
                    sink(Err(self.position.error(cause)));
                    self.mode = Mode::Unreadable;
                    Some(0)
                }
                Mode::Start => {
                    self.mode = Mode::Between;
                    Some(0)
                }
                Mode::Unreadable => {
                    self.skipped_bytes += rest.len() as u64;
                    Some(rest.len())
                }
            };
            let Some(used) = used else { break };
            rest = &rest[used..];
        }
        bytes.len() - rest.len()
    }

    /// Takes one byte between points, or the point that it begins. Here and below, `None` asks for more bytes.
    fn between(&mut self, bytes: &[u8], last: bool, sink: &mut impl Sink) -> Option<usize> {
        let byte = *bytes.first()?;
        self.place = match (self.place, byte) {
            (place, _) if is_blank(byte) => place,
            (Place::Outside | Place::Lost, b'[') => Place::AfterBracket,
            (Place::AfterBracket | Place::AfterElement | Place::Lost, b']') => Place::Outside,
            (Place::AfterElement, b',') => Place::AfterComma,
            (Place::Lost, b',') => Place::Lost,
            (Place::AfterComma, b']' | b',') | (Place::AfterBracket, b',') => {
                sink(Err(self.position.error(Cause::Unexpected("a point", byte))));
                if byte == b']' {
                    Place::Outside
                } else {
                    Place::AfterComma
                }
            }
            (Place::AfterElement, _) => {
                sink(Err(self
                    .position
                    .error(Cause::Unexpected("',' or ']'", byte))));
                self.place = Place::Lost;
                return Some(0);
            }
            // Files that were joined have a byte order mark each.
            (Place::Outside, 0xEF) if bytes.starts_with(BOM) => return Some(BOM.len()),
            (Place::Outside, 0xEF) if BOM.starts_with(bytes) && !last => return None,
            _ => return self.point(Scanner::default(), bytes, last, sink),
        };
        self.position.pass(byte);
        Some(1)
    }

    #[inline(always)]
    fn point(
        &mut self,
        mut scanner: Scanner,
        bytes: &[u8],
        last: bool,
        sink: &mut impl Sink,
    ) -> Option<usize> {
        let max_bytes = match bytes.starts_with(ENVELOPE_OPENING) {
            true => self.max_envelope_bytes,
            false => MAX_POINT_BYTES,
        };
        let scanned = scanner.scan_within(bytes, max_bytes);
        let error = match scanned.and_then(|end| self.check_what_follows(bytes, end, last)) {
            Ok(end) => {
                self.deliver(&bytes[..end], scanner.saw_line_break(), sink);
                return Some(end);
            }
            Err(Stop::More) if !last => {
                self.mode = Mode::Point(scanner);
                return None;
            }
            Err(Stop::More) => self.blame(bytes, bytes.len(), Cause::InputEnds),
            Err(Stop::Bad(at, cause)) if scanned.is_ok() => {
                self.position.after(&bytes[..at]).error(cause)
            }
            Err(Stop::Bad(at, cause)) => self.blame(bytes, at, cause),
        };
        sink(Err(error));
        // Skipping starts over from the point's first byte: a line that was cut short makes the
        // scanner read the good lines after it as its own.
        let in_array = self.place != Place::Outside;
        self.mode = Mode::Skipping(Skip::new(*bytes.first()?, self.position.column, in_array));
        self.position.pass_within_line(1);
        self.skipped_bytes += 1;
        Some(1)
    }

    /// `{"a":1},"b":2}` is one bad line, and its valid start must not pass for a point.
    fn check_what_follows(&self, bytes: &[u8], end: usize, last: bool) -> Result<usize, Stop> {
        let outside = self.place == Place::Outside;
        for at in end..end + LOOKAHEAD_BYTES {
            let cause = match bytes.get(at) {
                None if !last => return Err(Stop::More),
                None | Some(b'\n' | b'\r' | b'{') => break,
                Some(b' ' | b'\t') => continue,
                Some(b',' | b']') if !outside => break,
                Some(b',') => Cause::CommaOutsideArray,
                Some(&found) if outside => Cause::Unexpected("the end of the line", found),
                Some(&found) => Cause::Unexpected("',' or ']'", found),
            };
            return Err(Stop::Bad(at, cause));
        }
        Ok(end)
    }

    fn deliver(&mut self, point: &[u8], has_line_break: bool, sink: &mut impl Sink) {
        if has_line_break {
            sink(Ok(&without_line_breaks(point)));
            self.position = self.position.after(point);
        } else {
            sink(Ok(point));
            self.position.pass_within_line(point.len());
        }
        self.mode = Mode::Between;
        if matches!(self.place, Place::AfterBracket | Place::AfterComma) {
            self.place = Place::AfterElement;
        }
    }

    /// Places a fault. One found on a later line is the first line's, if that was cut short.
    fn blame(&self, bytes: &[u8], at: usize, cause: Cause) -> Error {
        if let Some(line_end) = bytes[..at].iter().position(|&byte| is_line_break(byte)) {
            let line = &bytes[..line_end];
            let next = skip_blanks(bytes, line_end);
            let indented = self.position.after(&bytes[..next]).column > self.position.column;
            let continued = match (line.trim_ascii_end().last(), bytes.get(next)) {
                (Some(&end), Some(&start)) => {
                    continues_point(end, start, indented) || matches!(start, b'"' | b',')
                }
                _ => false,
            };
            if !continued {
                return self.position.after(line).error(Cause::LineEnds);
            }
        }
        self.position.after(&bytes[..at]).error(cause)
    }

    fn skip(&mut self, mut skip: Skip, bytes: &[u8]) -> usize {
        let mut used = 0;
        let mut resume = None;
        for &byte in bytes {
            resume = skip.look_at(byte, self.position.column);
            if matches!(resume, None | Some(Resume::AfterBrace)) {
                self.position.pass(byte);
                used += 1;
            }
            if resume.is_some() {
                break;
            }
        }
        self.skipped_bytes += used as u64;
        self.mode = resume.map_or(Mode::Skipping(skip), |_| Mode::Between);
        self.place = match (self.place, resume) {
            (Place::Outside | Place::Lost, _) | (_, None) => self.place,
            (_, Some(Resume::AtSeparator | Resume::AfterBrace)) => Place::AfterElement,
            (_, Some(Resume::AtLine)) => Place::Lost,
        };
        used
    }
}
