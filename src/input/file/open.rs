//! Opening an input by what its first bytes say it is.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::progress::Progress;
use crate::compressed;

pub enum Opened<'a> {
    Text(Box<dyn Read + 'a>),
    Parquet(File),
}

/// Standard input, for no path.
pub fn open<'a>(path: Option<&Path>, progress: &'a Progress) -> io::Result<Opened<'a>> {
    let input: Box<dyn Read> = match path.map(File::open).transpose()? {
        Some(file) => {
            let metadata = file.metadata()?;
            if metadata.is_file() {
                progress.set_length(metadata.len());
            }
            Box::new(file)
        }
        None => Box::new(io::stdin()),
    };
    let mut input = progress.counting(input);
    match (compressed::start_of(&mut input)?, path) {
        (start, Some(path)) if start == b"PAR" => File::open(path).map(Opened::Parquet),
        (start, _) => compressed::unpack(start, input).map(Opened::Text),
    }
}
