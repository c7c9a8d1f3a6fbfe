//! `admin replay`: sending retained points again, under their own ids.
//!
//! A replay has its own task, machine and connection, so live points go on beside it.

mod ordering;
mod task;

pub(crate) use self::ordering::order;
pub(crate) use self::task::{cancel, run};
