//! What a listing says of a file.

use std::time::SystemTime;

pub struct Listed {
    /// From the lake's root.
    pub path: String,
    pub bytes: u64,
    pub modified: SystemTime,
}

/// Picks the files to keep of a listing, which may have millions.
pub type Filter<'a> = &'a (dyn Fn(&Listed) -> bool + Sync);
