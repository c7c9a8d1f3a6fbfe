//! Decompresses a body a little at a time, however much it expands.

use std::io::{self, Write};

use flate2::write::MultiGzDecoder;

pub struct Inflater(MultiGzDecoder<Vec<u8>>);

impl Inflater {
    /// About what one takes: its window and two buffers.
    pub const BYTES: usize = 192 * 1024;

    pub fn new() -> Self {
        Self(MultiGzDecoder::new(Vec::new()))
    }

    /// Takes some of `input`, and returns at most some tens of kilobytes of text.
    pub fn step(&mut self, input: &mut &[u8]) -> io::Result<&[u8]> {
        self.0.get_mut().clear();
        match self.0.write(input)? {
            0 => {
                return Err(io::Error::other(
                    "there is extra data after the gzip stream",
                ));
            }
            taken => *input = &input[taken..],
        }
        Ok(self.0.get_ref())
    }

    /// Returns the last of the text, if the stream is whole and its checksum right.
    pub fn finish(&mut self) -> io::Result<&[u8]> {
        self.0.get_mut().clear();
        self.0.try_finish()?;
        Ok(self.0.get_ref())
    }
}
