//! `run --input --records`: the lines of `admin export --records`.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use sdp_engine::AvroSchemas;
use sdp_formats::avro::Decoder;
use sdp_formats::point::{MAX_REQUEST_BYTES, Points};
use sdp_formats::record_line::RecordLine;

use crate::logging::printable;

const CHUNK_BYTES: usize = 512 * 1024;
const MAX_LINE_BYTES: usize = MAX_REQUEST_BYTES;

pub struct Records<'a, R> {
    input: BufReader<R>,
    avro: &'a AvroSchemas,
    line_number: u64,
    pub skipped_bytes: u64,
}

impl<'a, R: Read> Records<'a, R> {
    pub fn new(input: R, avro: &'a AvroSchemas) -> Self {
        Self {
            input: BufReader::with_capacity(CHUNK_BYTES, input),
            avro,
            line_number: 0,
            skipped_bytes: 0,
        }
    }

    /// The next records and the bytes that they took, which is 0 at the end. Those from a slow
    /// pipe do not wait for more.
    pub fn next(&mut self, report: impl Fn(String)) -> io::Result<(Points, usize)> {
        let (mut points, mut read, mut line) = (Points::default(), 0, Vec::new());
        loop {
            line.clear();
            let mut bounded = (&mut self.input).take(MAX_LINE_BYTES as u64);
            let mut length = bounded.read_until(b'\n', &mut line)?;
            self.line_number += 1;
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            let outcome = if length == MAX_LINE_BYTES && !line.ends_with(b"\n") {
                length += self.input.skip_until(b'\n')?;
                Err(format!("it is longer than {MAX_LINE_BYTES} bytes"))
            } else if text.trim_ascii().is_empty() {
                Ok(())
            } else {
                self.add(text, &mut points)
            };
            if let Err(cause) = outcome {
                self.skipped_bytes += length as u64;
                report(format!("line {}: {}", self.line_number, printable(&cause)));
            }
            read += length;
            if read >= CHUNK_BYTES || self.input.buffer().is_empty() {
                return Ok((points, read));
            }
        }
    }

    fn add(&self, text: &[u8], points: &mut Points) -> Result<(), String> {
        let line = RecordLine::parse(text)?;
        line.add_to(points, self.schema_of(&line)?.as_deref())
    }

    /// It is durable here before any record that names it.
    fn schema_of(&self, line: &RecordLine<'_>) -> Result<Option<Arc<Decoder>>, String> {
        let decoder = match (&line.schema, line.schema_id()) {
            (Some(text), _) => Some(Arc::new(Decoder::new(Some(text))?)),
            (None, Some(id)) => self.avro.get(id).map_err(|error| error.to_string())?,
            (None, None) => None,
        };
        if let Some(decoder) = &decoder {
            self.avro.keep(decoder).map_err(|error| error.to_string())?;
        }
        Ok(decoder)
    }
}
