//! Noticing that a host's name now leads somewhere else.

use std::collections::HashSet;
use std::future::pending;
use std::net::IpAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::net::lookup_host;

/// Completes once one of the `hosts` has none of the addresses that it had at first. Some services
/// answer with a part of their addresses each time, so a smaller change means nothing.
pub async fn any_name_moves(hosts: Vec<String>, period: Duration) {
    let names = hosts.into_iter().filter(|it| it.parse::<IpAddr>().is_err());
    let mut moving: FuturesUnordered<_> = names.map(|name| moves(name, period)).collect();
    if moving.next().await.is_none() {
        pending().await
    }
}

async fn moves(name: String, period: Duration) {
    // Perhaps only a proxy can look the name up.
    let Some(first) = addresses_of(name.clone()).await else {
        return pending().await;
    };
    loop {
        tokio::time::sleep(period).await;
        if (addresses_of(name.clone()).await).is_some_and(|now| now.is_disjoint(&first)) {
            return;
        }
    }
}

/// The system's resolver bounds this wait, and nothing else waits for it.
async fn addresses_of(name: String) -> Option<HashSet<IpAddr>> {
    let found = lookup_host((name, 0)).await.ok()?;
    Some(found.map(|it| it.ip()).collect())
}
