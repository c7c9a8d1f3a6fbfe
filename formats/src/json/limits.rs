//! The largest and the deepest point that is accepted.

pub const MAX_POINT_BYTES: usize = 1_000_000;
pub const MAX_DEPTH: usize = 64;
