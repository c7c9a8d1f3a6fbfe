//! Gets an index ready before points go to it, and keeps them from one that would hold them wrongly.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use super::api::{is_busy, setback};
use super::index_name::IndexName;
use super::mapping::has_numeric_value;
use super::review::{Change, Review};
use super::write_index::WriteIndex;
use crate::Client;
use crate::indexer::GREETING;
use crate::point::Point;
use crate::verdict::Setback;

/// Templates and indices are changed behind our back, and someone is waiting to see a fault go.
const SOUND_FOR: Duration = Duration::from_secs(60);
const FAULTY_FOR: Duration = Duration::from_secs(5);
/// A mapping that cannot be read holds nothing up, but an index that is made wrongly stays so. A
/// busy server therefore gets a few tries, as far as the patience goes.
const TRIES: usize = 3;
const TRY_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_secs(1);
/// A request may span years of daily indices. The first review has installed the template for all.
const MAX_REVIEWS_PER_REQUEST: usize = 32;
const MAX_FINDINGS: usize = 1024;

/// The indices of one request, each with whether it gets a number in `value`.
pub struct Targets(BTreeMap<String, bool>);

impl Targets {
    pub fn of(topic: &IndexName, points: &[Point<'_>]) -> Self {
        let (mut topic, mut all) = (topic.clone(), BTreeMap::<String, bool>::new());
        for point in points {
            let index = topic.at(point.micros);
            match all.get_mut(index) {
                Some(gets_number) => *gets_number = *gets_number || has_numeric_value(point.json),
                None => _ = all.insert(index.into(), has_numeric_value(point.json)),
            }
        }
        Self(all)
    }
}

struct Finding {
    fault: Option<String>,
    /// A fault matters only once a number is bound for the index.
    gets_numbers: bool,
    until: Instant,
}

impl Finding {
    fn new(fault: Option<String>, lasts: Duration) -> Self {
        Self {
            fault,
            gets_numbers: false,
            until: Instant::now() + lasts,
        }
    }
}

pub struct Guard {
    /// Points that have been flowing go on in spite of a fault.
    has_delivered: AtomicBool,
    /// For the reviews before a request, and again for those after it. They run within the
    /// request's own timeout, and must leave it time.
    patience: Duration,
    findings: Mutex<BTreeMap<String, Finding>>,
    /// The server has shown no mapping, and would take as long over any other until then.
    unreadable_until: Mutex<Option<Instant>>,
    /// Held through a review, so that no other request makes the index before it is ready.
    reviewing: tokio::sync::Mutex<()>,
}

impl Guard {
    pub fn new(has_delivered: bool, send_timeout: Duration) -> Self {
        Self {
            has_delivered: has_delivered.into(),
            patience: send_timeout / 3,
            findings: Mutex::default(),
            unreadable_until: Mutex::default(),
            reviewing: tokio::sync::Mutex::default(),
        }
    }

    /// Returns once the request may be sent.
    pub async fn admit(
        &self,
        client: &Client,
        topic: &IndexName,
        targets: &Targets,
    ) -> Result<(), Setback> {
        let _turn = self.reviewing.lock().await;
        let (mut reviews, mut fault, deadline) = (0, None, Instant::now() + self.patience);
        for (index, &gets_numbers) in &targets.0 {
            if self.is_unreadable() {
                self.findings
                    .lock()
                    .retain(|_, it| Instant::now() < it.until);
            } else if reviews < MAX_REVIEWS_PER_REQUEST && !self.knows(index) {
                reviews += 1;
                match prepare(client, topic, index, deadline).await? {
                    Some(finding) => self.remember(
                        index,
                        Finding {
                            gets_numbers,
                            ..finding
                        },
                    ),
                    None => {
                        self.findings.lock().remove(index);
                        // Any later review has had only what the others left of the time.
                        if reviews == 1 {
                            *self.unreadable_until.lock() = Some(Instant::now() + SOUND_FOR);
                        }
                        reviews = MAX_REVIEWS_PER_REQUEST;
                    }
                }
            }
            if let Some(finding) = self.findings.lock().get_mut(index).filter(|_| gets_numbers) {
                finding.gets_numbers = true;
                fault = fault.or_else(|| finding.fault.clone());
            }
        }
        match fault.filter(|_| !self.has_delivered.load(SeqCst)) {
            Some(fault) => Err(Setback::Refused(format!(
                "points are waiting, because {fault}"
            ))),
            None => Ok(()),
        }
    }

    /// The request may have made an index, whose mapping can be seen only now.
    pub async fn note_stored(&self, client: &Client, topic: &IndexName, targets: &Targets) {
        self.has_delivered.store(true, SeqCst);
        // The points are stored whatever comes of this, and the next request looks again.
        let _ = self.admit(client, topic, targets).await;
    }

    /// Whatever failed the request may also have hidden the mapping.
    pub fn note_setback(&self) {
        self.findings.lock().retain(|_, it| it.fault.is_some());
        *self.unreadable_until.lock() = None;
    }

    /// The fault in spite of which points go on.
    pub fn tolerated_fault(&self) -> Option<String> {
        let findings = self.findings.lock();
        let mut harmful = findings.values().filter(|it| it.gets_numbers);
        let fault = harmful.find_map(|it| it.fault.clone());
        fault.filter(|_| self.has_delivered.load(SeqCst))
    }

    fn is_unreadable(&self) -> bool {
        (self.unreadable_until.lock()).is_some_and(|until| Instant::now() < until)
    }

    fn knows(&self, index: &str) -> bool {
        (self.findings.lock().get(index)).is_some_and(|it| Instant::now() < it.until)
    }

    fn remember(&self, index: &str, finding: Finding) {
        let (mut findings, now) = (self.findings.lock(), Instant::now());
        findings.retain(|_, it| now < it.until);
        if findings.len() >= MAX_FINDINGS {
            findings.pop_first();
        }
        findings.insert(index.into(), finding);
    }
}

/// Reviews the index, and makes the changes that it calls for. `None` if the server has not shown
/// its mapping by `deadline`.
async fn prepare(
    client: &Client,
    topic: &IndexName,
    index: &str,
    deadline: Instant,
) -> Result<Option<Finding>, Setback> {
    let reviewed = timeout_at(deadline, review_patiently(client, topic, index)).await;
    let Some(review) = reviewed.unwrap_or(Ok(None))? else {
        return Ok(None);
    };
    let is_flawed = review.fault.is_some() || review.changes.iter().any(|it| it.is_needed);
    if is_flawed && review.takes_no_points && index != topic.clone().today() {
        // Nothing can be stored wrongly in it for now, and it must not hold up the other days.
        return Ok(Some(Finding::new(None, FAULTY_FOR)));
    }
    let mut fault = review.fault;
    for change in &review.changes {
        if !change.is_needed {
            // Nothing is known to be wrong without it, so the points go whatever comes of it.
            let _ = timeout_at(deadline, apply(client, change)).await;
        } else if let Some(obstacle) = apply(client, change).await? {
            fault.get_or_insert_with(|| change.advice(client, index, &obstacle));
        }
    }
    let lasts = match fault {
        Some(_) => FAULTY_FOR,
        None if review.is_provisional => Duration::ZERO,
        None => SOUND_FOR,
    };
    Ok(Some(Finding::new(fault, lasts)))
}

async fn review_patiently(
    client: &Client,
    topic: &IndexName,
    index: &str,
) -> Result<Option<Review>, Setback> {
    for tried in 0..TRIES {
        if tried > 0 {
            tokio::time::sleep(PAUSE).await;
        }
        let reviewing = async {
            let lookup = WriteIndex::of(client, index).await?;
            Review::of(client, topic, index, &lookup).await
        };
        match timeout(TRY_TIMEOUT, reviewing).await {
            Ok(Ok(review)) => return Ok(Some(review)),
            // Unless the server is down, a gateway cuts off just these requests.
            Ok(Err(Setback::Unreachable(_))) => {
                _ = client.inquire(GREETING, client.get("/")).await?
            }
            _ => {}
        }
    }
    Ok(None)
}

/// Returns why the server will not have it.
async fn apply(client: &Client, change: &Change) -> Result<Option<String>, Setback> {
    let request = client.put(&change.path).json(&change.body);
    let what = format!("the request to {}", change.action);
    let answer = client.inquire(&what, request).await?;
    if is_busy(answer.status) {
        return Err(setback(client, &answer));
    }
    let error = &answer.json()["error"];
    // Another forwarder may have been first.
    let is_done =
        answer.status.is_success() || error["type"] == "resource_already_exists_exception";
    Ok((!is_done).then(|| match error["type"].as_str() {
        Some(kind) => format!("the server answered {}, {kind}", answer.status),
        None => format!("the server answered {}", answer.status),
    }))
}
