//! Which queue folder a command is about. A fault in the configuration must not hide it, as that
//! is when `admin` is needed most.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sdp_settings::ConfigError;

use super::socket;
use crate::config::{self, Config, queue_dir};
use crate::logging::printable;
use crate::process::Service;
use crate::{host, queue_folder};

pub(super) struct Place {
    pub config: Config,
    /// Why `config` is only a stand-in.
    pub broken: Option<ConfigError>,
    /// The file's own folder, if `--queue-dir` has taken its place.
    pub configured_dir: Option<PathBuf>,
}

impl Place {
    /// The folder that the command line names, with the file's publishers.
    pub fn at(dir: &Path, file: &Path) -> anyhow::Result<Self> {
        queue_folder::ensure_present(dir)?;
        let loaded = config::load_for_admin(file);
        if let Err(fault) = &loaded {
            warn(&format!("the configuration does not load: {fault}"));
        }
        Ok(Self {
            configured_dir: Some(queue_dir::find(file).map(|it| it.path).unwrap_or_default()),
            ..Self::of(dir.to_owned(), loaded)?
        })
    }

    /// Says on standard error which folder it took and why, unless that is plain.
    pub fn find(file: &Path) -> Result<Self, ConfigError> {
        let (loaded, named) = (config::load_for_admin(file), queue_dir::find(file));
        let is_served = (named.as_ref()).is_some_and(|it| socket::is_served(&it.path));
        let service = (!is_served).then(|| Service::running_with(file)).flatten();
        let written = named.as_ref().and_then(|it| it.written.as_deref());
        let variable = written.filter(|it| it.contains("${")).map(printable);
        let (dir, why) = match (service, named) {
            (
                Some(Service {
                    pid,
                    queue_dir: dir,
                }),
                named,
            ) if named.as_ref().is_none_or(|it| it.path != dir) => {
                let other = match (named, variable) {
                    (Some(named), Some(variable)) => format!(
                        "; forwarder.queue.dir is {variable}, which in this shell is {}",
                        named.path.display()
                    ),
                    (Some(named), None) => {
                        format!("; the configuration says {}", named.path.display())
                    }
                    (None, _) => String::new(),
                };
                let why = format!("which the running service (process {pid}) has open{other}");
                (dir, Some(why))
            }
            // With a fault in the file, a folder without queues is more likely the wrong one.
            (_, Some(named))
                if loaded.is_ok() || is_served || named.path.join("queues").is_dir() =>
            {
                let why = match variable {
                    Some(variable) if !is_served => Some(format!(
                        "which is what forwarder.queue.dir, {variable}, expands to in this shell; \
                         if the service has a different value, set that value in this shell"
                    )),
                    _ if loaded.is_ok() => None,
                    _ if named.written.is_some() => Some("from forwarder.queue.dir".into()),
                    _ => Some("the default, as no forwarder.queue.dir was found".into()),
                };
                (named.path, why)
            }
            _ => (loaded.clone()?.queue_dir, None),
        };
        if let Err(fault) = &loaded {
            warn(&format!("the configuration does not load: {fault}"));
        }
        if let Some(why) = why {
            warn(&format!("using the queue folder {}, {why}", dir.display()));
        }
        Self::of(dir, loaded)
    }

    fn of(dir: PathBuf, loaded: Result<Config, ConfigError>) -> Result<Self, ConfigError> {
        Ok(match loaded {
            Ok(config) => Self {
                config: Config {
                    queue_dir: dir,
                    ..config
                },
                broken: None,
                configured_dir: None,
            },
            Err(fault) => Self {
                config: queue_dir::stand_in(&dir, names_of_queues(&dir))?,
                broken: Some(fault),
                configured_dir: None,
            },
        })
    }
}

fn names_of_queues(dir: &Path) -> Vec<String> {
    let layout = host::layout(dir, &[], |_| Some(Default::default()));
    Vec::from_iter(layout.queues.iter().map(|it| it.name().to_owned()))
}

fn warn(text: &str) {
    let _ = writeln!(io::stderr(), "warning: {text}");
}
