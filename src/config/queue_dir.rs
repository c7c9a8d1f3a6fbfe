//! What a file says of the queue folder, even if the rest of it does not load.

use std::path::{Path, PathBuf};

use sdp_settings::keys::TO_QUEUE_DIR;
use sdp_settings::tree::{self, Content, Node};
use sdp_settings::{Purpose, Reader, Result, read_text};

use super::forwarder::DEFAULT_QUEUE_DIR;
use super::{Config, PublisherConfig, from_environment, resolve};

pub struct QueueDir {
    /// As the file has it, before variables are filled in.
    pub written: Option<String>,
    pub path: PathBuf,
}

/// `None` if the file cannot be read, or the folder needs a variable that is not set.
pub fn find(file: &Path) -> Option<QueueDir> {
    let text = read_text(file).ok()?;
    let written = match tree::parse(&text) {
        Ok(root) => text_at(&root, &TO_QUEUE_DIR),
        Err(_) => by_indentation(&text),
    };
    let reader = Reader::new(file, Purpose::Admin, &from_environment);
    let path = match &written {
        Some(written) => reader.locate(reader.expand(written).ok()?.trim()),
        None => DEFAULT_QUEUE_DIR.into(),
    };
    Some(QueueDir { written, path })
}

/// Stands in for a file that does not load: a publisher at the defaults for each of `names`.
pub fn stand_in(dir: &Path, names: Vec<String>) -> Result<Config> {
    let reader = Reader::new(dir, Purpose::Admin, &from_environment);
    let mut config = resolve("output: {publishers: [{name: any}]}", &reader)?;
    let template = config.publishers.remove(0);
    let named = |name| -> PublisherConfig {
        let mut publisher = template.clone();
        publisher.settings.name = name;
        publisher
    };
    config.publishers = names.into_iter().map(named).collect();
    config.queue_dir = dir.to_owned();
    Ok(config)
}

fn text_at(node: &Node, path: &[&str]) -> Option<String> {
    match (&node.content, path) {
        (Content::Text(text), []) => Some(text.clone()),
        (Content::Map(entries), [key, rest @ ..]) => {
            text_at(&entries.iter().find(|it| &*it.key == *key)?.node, rest)
        }
        _ => None,
    }
}

/// For a file that is not YAML as a whole: each line on the way to the folder is parsed alone.
fn by_indentation(text: &str) -> Option<String> {
    let mut parents: Vec<usize> = Vec::new();
    for line in text.lines() {
        let content = line.trim_start();
        if content.is_empty() || content.starts_with('#') {
            continue;
        }
        let indent = line.len() - content.len();
        parents.retain(|&outer| outer < indent);
        let rest = TO_QUEUE_DIR.get(parents.len()..).unwrap_or_default();
        let is_next = |key: &&str| content.split(':').next() == Some(key);
        if rest.first().is_some_and(is_next) && (indent == 0 || !parents.is_empty()) {
            let found = tree::parse(content).ok().and_then(|it| text_at(&it, rest));
            if found.is_some() {
                return found;
            }
            parents.push(indent);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_folder_is_found_in_a_file_that_is_not_yaml() {
        for (text, expected) in [
            (
                "a: [\nforwarder:\n  queue:\n    dir: '/q' # c\n",
                Some("/q"),
            ),
            ("forwarder:\n\thttp: {\n  queue: {dir: /q}\n", Some("/q")),
            ("forwarder:\n  http:\n    dir: /no\nx: [\n", None),
            ("forwarder:\nsdp:\n  queue:\n    dir: /no\nx: [\n", None),
        ] {
            assert_eq!(by_indentation(text).as_deref(), expected, "{text}");
        }
    }
}
