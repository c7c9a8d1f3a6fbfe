//! Tests that drive the machine directly, with a feed in memory and a clock that they move.

mod answers;
mod detours;
mod fresh_first;
mod handover;
mod renewal;
mod rig;
mod turns;
