//! What the file would do to the queues that exist.

use std::path::Path;

use sdp_engine::{Contents, Layout, PublisherStatus};
use sdp_settings::ConfigError;

use crate::config::Config;
use crate::process::Service;
use crate::{admin, host, left_behind};

/// The layout that a reload would give. Its refusals and warnings join those of `config`.
pub(super) fn plan(config: &mut Config, file: &Path) -> Layout {
    let running = admin::status_of_service(&config.queue_dir);
    // Only the service knows which of the points in its files are delivered.
    let known = |name: &str| {
        let mut statuses = running.iter().flat_map(|it| &it.publishers);
        statuses.find(|it| it.name == name).map(contents_of)
    };
    let layout = host::layout(&config.queue_dir, &config.publishers, known);
    let refusals = layout.refusals.iter();
    config
        .refusals
        .extend(refusals.map(|it| ConfigError::new(file, None, it)));
    let fed = config.fed_by_sources();
    let has_no_listener = config.http.is_none() && config.kafka.is_none();
    let warnings = layout.warnings(|name| has_no_listener || fed.iter().any(|it| it == name));
    config.notices.extend(warnings);
    config.notices.extend(left_in_another_folder(config, file));
    layout
}

fn left_in_another_folder(config: &Config, file: &Path) -> Option<String> {
    let service = Service::running_with(file);
    let Some(old_dir) = service
        .map(|it| it.queue_dir)
        .filter(|it| !left_behind::is_same_folder(it, &config.queue_dir))
    else {
        return left_behind::in_default_folder(config, file);
    };
    let statuses = admin::status_of_service(&old_dir)?.publishers;
    left_behind::describe(&old_dir, statuses.iter().map(contents_of).sum())
}

fn contents_of(status: &PublisherStatus) -> Contents {
    Contents {
        points: status.queued_points,
        dead_points: status.dead_points,
        retained_bytes: status.retained_bytes,
    }
}
