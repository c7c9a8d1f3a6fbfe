//! One partition's delivery: the points that it holds, in their order, and its sends in flight.

mod answers;
mod culprits;
mod handover;
mod sending;
mod state;

pub(super) use self::sending::SendLimits;
pub(super) use self::state::Track;
