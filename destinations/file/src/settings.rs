//! A `file` publisher's settings.

use std::path::PathBuf;

use async_trait::async_trait;
use sdp_destination::table::Table;
use sdp_destination::{Destination, Entry, ReadBack, Request, Settings, Type};
use sdp_engine::connection::Connection;
use sdp_settings::Result;
use sdp_settings::keys::Keys;

const KEYS: Keys = &["path"];

pub const TYPE: Type = Type {
    keys: KEYS,
    needs_topic: false,
    is_broker: false,
    ..Type::broker("file", read)
};

#[derive(Clone, Debug, PartialEq)]
pub struct FileSettings {
    /// `None` is standard output.
    pub path: Option<PathBuf>,
}

fn read(entry: &Entry<'_, '_>) -> Result<Destination> {
    let path = entry.all().require("path")?;
    let path = (path.text() != "-").then(|| path.path()).transpose()?;
    Ok(Destination::new(FileSettings { path }))
}

#[async_trait]
impl Settings for FileSettings {
    fn kind(&self) -> &'static Type {
        &TYPE
    }

    fn describe(&self, table: &mut Table) {
        match &self.path {
            Some(path) => table.row("path", path.display()),
            None => table.row("path", "standard output"),
        }
    }

    async fn connect(&self, request: Request<'_>) -> Result<Connection, String> {
        super::connection::connect(self.path.clone(), request.own_dir).await
    }

    async fn check(&self, _: Request<'_>) -> Result<(), String> {
        self.path.as_deref().map_or(Ok(()), could_write)
    }

    fn read_back(&self, _topic: &str) -> Option<ReadBack> {
        self.path.clone().map(ReadBack::Lines)
    }
}

/// Opening the file would create it, perhaps as root, and then the service could not write it.
fn could_write(path: &std::path::Path) -> Result<(), String> {
    if path.is_dir() {
        return Err(format!(
            "{} is a folder; set `path` to a file",
            path.display()
        ));
    }
    let existing = path.parent().filter(|_| !path.exists()).unwrap_or(path);
    rustix::fs::access(existing, rustix::fs::Access::WRITE_OK)
        .map_err(|cause| format!("cannot write to {}: {cause}", existing.display()))
}
