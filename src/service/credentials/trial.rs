//! Finding which of the changed files can be used.

use std::collections::BTreeMap;
use std::path::PathBuf;

use sdp_settings::{ConfigError, Contents};

use crate::config::{self, Config, Listener, Origin};
use crate::input::access::Access;

/// Beyond one for each file. Their number would otherwise grow with the cube of that of the files.
const MAX_TRIALS: usize = 200;

/// Why each of these files cannot be used.
pub(super) type Refusals = BTreeMap<PathBuf, String>;

/// What a part of the configuration in force was worked out from.
#[derive(Clone, PartialEq)]
pub(super) struct Basis {
    /// The listener that waits for a restart. `None` stands for all else.
    only: Option<Listener>,
    origin: Origin,
}

/// That part, as it is with new credentials.
pub struct Renewal {
    pub(super) only: Option<Listener>,
    pub(super) config: Config,
    pub(super) files: Vec<PathBuf>,
}

impl Basis {
    pub fn all_of(config: &Config) -> Vec<Self> {
        let held_back = (config.held_back.iter()).map(|(listener, it)| (Some(*listener), it));
        let all = held_back.chain([(None, &config.origin)]);
        let basis = |(only, origin): (_, &Origin)| Self {
            only,
            origin: origin.clone(),
        };
        all.map(basis).collect()
    }

    pub fn watched(&self) -> impl Iterator<Item = &Contents> {
        self.origin.files.watched()
    }

    /// Takes as many of `changed` as work, and adds the others to `refusals`.
    pub fn renew(&self, changed: &[&Contents], refusals: &mut Refusals) -> Option<Renewal> {
        let is_new = |new: &&Contents| {
            self.watched()
                .any(|it| it.path() == new.path() && it != *new)
        };
        let changed = Vec::from_iter(changed.iter().copied().filter(is_new));
        if changed.is_empty() {
            return None;
        }
        let before = self.with(&[]);
        let attempt = |files: &[&Contents]| {
            let config = self.with(files)?;
            is_no_worse(&config, before.as_ref()?)?;
            Ok::<_, String>(Renewal {
                only: self.only,
                config,
                files: files.iter().map(|it| it.path().into()).collect(),
            })
        };
        if let Ok(renewal) = attempt(&changed) {
            return Some(renewal);
        }

        let (mut taken, mut renewal, mut causes) = (Vec::new(), None, Refusals::new());
        let mut trials_left = changed.len() + MAX_TRIALS;
        for group in groups(&changed) {
            if group.iter().any(|it| taken.contains(it)) {
                continue;
            }
            let files = [&taken[..], &group].concat();
            match (attempt(&files), &group[..]) {
                (Ok(better), _) => (taken, renewal) = (files, Some(better)),
                (Err(cause), [alone]) => _ = causes.insert(alone.path().into(), cause),
                (Err(_), _) => {}
            }
            trials_left -= 1;
            if trials_left == 0 {
                break;
            }
        }
        causes.retain(|path, _| !taken.iter().any(|it| it.path() == path));
        refusals.extend(causes);
        renewal
    }

    fn with(&self, files: &[&Contents]) -> Result<Config, String> {
        let mut origin = self.origin.clone();
        files.iter().for_each(|it| origin.files.replace(it));
        let config = match self.only {
            Some(_) => config::listeners_again(&origin),
            None => config::again(&origin),
        };
        config.map_err(|error| error.at_line())
    }
}

/// A service may have started with faults, which must not keep its credentials from being renewed.
fn is_no_worse(new: &Config, old: &Config) -> Result<(), String> {
    let known = faults(old);
    if let Some(fault) = faults(new).into_iter().find(|it| !known.contains(it)) {
        return Err(fault);
    }
    let mut publishers = new.publishers.iter().zip(&old.publishers);
    // A connection string can name the topic.
    let moved = publishers.find(|(new, old)| {
        let [new, old] = [new, old].map(|it| it.destinations().map(|it| &it.settings));
        !new.eq(old)
    });
    moved.map_or(Ok(()), |(it, _)| {
        Err(format!(
            "it would change the topic of the publisher {}, which needs `admin reload`",
            it.name
        ))
    })
}

fn faults(config: &Config) -> Vec<String> {
    let refusals = config.refusals.iter().map(ConfigError::at_line);
    refusals.chain(Access::faults(config)).collect()
}

/// Each file, then each pair, then each three: a certificate, its key and the key's password work
/// only together. Neighbours come first, since files that belong together have like names.
fn groups<T: Copy>(files: &[T]) -> impl Iterator<Item = Vec<T>> {
    let spans = || (2..=files.len()).flat_map(|length| files.windows(length));
    let ends = |span: &[T]| vec![span[0], span[span.len() - 1]];
    let threes = spans().flat_map(move |span| {
        let between = span[1..span.len() - 1].iter();
        between.map(move |it| [ends(span), vec![*it]].concat())
    });
    let alone = files.iter().map(|it| vec![*it]);
    alone.chain(spans().map(ends)).chain(threes)
}
