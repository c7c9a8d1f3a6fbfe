//! Becoming the service's user, as what root can read and write proves nothing.

use std::path::Path;

use anyhow::Context;

use super::finding::Finding;
use crate::config::{is_packaged, queue_dir};
use crate::process::{Service, User};

pub(super) struct Account {
    pub service: Option<Service>,
    /// Whether the packaged unit is what would run this file.
    pub is_packaged: bool,
    /// The service's user, if root became it.
    pub assumed: Option<String>,
    /// The service's user, if that is someone else and we could not become it.
    out_of_reach: Option<String>,
}

impl Account {
    /// Call it before any other thread starts.
    pub fn assume(file: &Path) -> anyhow::Result<Self> {
        let dir = queue_dir::find(file).map(|it| it.path);
        let service = Service::running_with(file).or_else(|| Service::using(dir.as_ref()?));
        let packaged = is_packaged(file).then(User::packaged).flatten();
        let mut account = Self {
            is_packaged: packaged.is_some(),
            service,
            assumed: None,
            out_of_reach: None,
        };
        let known = account
            .service
            .as_ref()
            .and_then(Service::user)
            .or(packaged);
        let is_known = known.is_some();
        let Some(user) = known.or_else(|| Some(User::owner_of(&dir?)?.with_its_groups())) else {
            return Ok(account);
        };
        let name = user.name();
        let failure = || format!("cannot become the service's user; run this as {name}");
        if user.assume().with_context(failure)? {
            account.assumed = Some(name);
        } else if is_known && user.uid != User::current().uid {
            account.out_of_reach = Some(name);
        }
        Ok(account)
    }

    pub fn finding(&self) -> Finding {
        let warning = self.out_of_reach.iter().map(|name| {
            format!(
                "the service runs as {name}, whose permissions may differ from yours; run this \
                 with sudo"
            )
        });
        let subject = format!("as user {}", User::current().name());
        Finding::new(subject, Ok(warning.collect()))
    }
}
