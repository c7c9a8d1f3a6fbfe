//! The YAML configuration.

mod model;

pub use model::*;
