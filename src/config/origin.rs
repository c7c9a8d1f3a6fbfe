//! All that a configuration was worked out from.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use sdp_settings::{NamedFiles, Secret};

/// The file on disk may have been edited since, so this is what new credentials are tried with.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    pub written: Arc<Written>,
    /// The certificates, secrets, schemas and the like that the settings name.
    pub files: NamedFiles,
}

#[derive(Debug, Default, PartialEq)]
pub struct Written {
    pub path: PathBuf,
    pub text: Secret,
    /// Those that the text names, and that were set.
    pub variables: BTreeMap<String, Secret>,
}

/// A part of the configuration that can have an origin of its own. A listener that waits for a
/// restart keeps that of an earlier file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listener {
    Http,
    Metrics,
    Kafka,
}
