//! A deadline for each wait for the network, and a record of those that are under way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

/// A step that has taken this long, or half of its time, is worth telling the operator of.
const SLOW: Duration = Duration::from_secs(5);

/// The waits of one connection. Its clones share them.
#[derive(Clone, Debug)]
pub struct Waits {
    patience: Duration,
    steps: Arc<Mutex<Steps>>,
}

#[derive(Debug, Default)]
struct Steps {
    begun: u64,
    /// What each awaits and since when, in the order in which they began.
    unanswered: BTreeMap<u64, (String, Instant)>,
}

/// Takes its step off the record, however that ends.
struct UnderWay<'a>(&'a Waits, u64);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.steps.lock().unanswered.remove(&self.1);
    }
}

impl Waits {
    /// Each step may take `patience`.
    pub fn new(patience: Duration) -> Self {
        Self {
            patience,
            steps: Arc::default(),
        }
    }

    pub fn patience(&self) -> Duration {
        self.patience
    }

    /// Waits for `step`, or drops it at its deadline. `what` ends the sentence "no answer to", as in
    /// "the login at broker:6650". It holds no secret.
    pub async fn within<T>(
        &self,
        what: impl Into<String>,
        step: impl Future<Output = T>,
    ) -> Result<T, String> {
        let _under_way = self.begin(what.into());
        // The step outlives its deadline, so that a step inside it is still on the record.
        let mut step = std::pin::pin!(step);
        timeout(self.patience, &mut step).await.map_err(|_| {
            let what = self.newest_slow_step().unwrap_or_default();
            let waited = humantime::format_duration(self.patience);
            format!("no answer to {what} in {waited}")
        })
    }

    /// Says what has been unanswered for a long time, if anything has.
    pub fn slow_step(&self) -> Option<String> {
        Some(format!("no answer yet to {}", self.newest_slow_step()?))
    }

    /// Puts a step that has a deadline of its own on the record, until the result is dropped.
    pub fn begin(&self, what: String) -> impl Drop {
        let mut steps = self.steps.lock();
        steps.begun += 1;
        let number = steps.begun;
        steps.unanswered.insert(number, (what, Instant::now()));
        UnderWay(self, number)
    }

    /// Where one step is part of another, the newer is the true cause.
    fn newest_slow_step(&self) -> Option<String> {
        let steps = self.steps.lock();
        let mut newest_first = steps.unanswered.values().rev();
        let slow = SLOW.min(self.patience / 2);
        let (what, _) = newest_first.find(|(_, since)| since.elapsed() >= slow)?;
        Some(what.clone())
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test]
    async fn a_deadline_names_the_innermost_step() {
        let waits = Waits::new(Duration::from_millis(400));
        let login = waits.within("the login", async {
            tokio::time::sleep(Duration::from_millis(1)).await;
            let _handshake = waits.begin("the handshake".into());
            pending::<()>().await
        });
        let cause = login.await.unwrap_err();
        assert_eq!(cause, "no answer to the handshake in 400ms");
        assert_eq!(waits.slow_step(), None);
    }

    #[tokio::test]
    async fn only_a_slow_step_is_told_of() {
        let waits = Waits::new(Duration::from_secs(60));
        let _login = waits.begin("the login".into());
        assert_eq!(waits.slow_step(), None);
        for (_, since) in waits.steps.lock().unanswered.values_mut() {
            *since -= SLOW;
        }
        assert_eq!(waits.slow_step().unwrap(), "no answer yet to the login");
    }
}
