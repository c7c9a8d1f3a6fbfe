//! Identity servers throttle. So the process keeps one token for each [`Grant`], across
//! connections and reloads, and asks again no sooner than the server allows.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::exchange::Failure;
use super::request::{self, Presentation};
use super::{Grant, Token};

/// Spares the identity server while a broker refuses us, yet soon replaces a revoked token.
const MIN_AGE_TO_DISCARD: Duration = Duration::from_secs(60);
/// Between two requests, however the first one ended.
const MIN_PAUSE: Duration = Duration::from_secs(1);
/// After a failed renewal, while the old token is good.
const RENEWAL_PAUSE: Duration = Duration::from_secs(10);
/// How long a caller waits for a renewal, while the old token is good.
const RENEWAL_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Cache {
    token: Option<(Token, Instant)>,
    /// No request goes out before this time, for this reason.
    pause: Option<(Instant, String)>,
    /// The one that last got a token.
    presentation: Presentation,
}

#[derive(Clone, Default)]
struct Shared {
    cache: Arc<Mutex<Cache>>,
    /// Held while the server is asked.
    turn: Arc<tokio::sync::Mutex<()>>,
}

static CACHES: Mutex<Vec<(Grant, Shared)>> = Mutex::new(Vec::new());

impl Grant {
    /// A token that has not expired. Cheap to call, from any runtime. If a renewal fails or is
    /// slow, the old token is returned for as long as it lasts.
    ///
    /// The request goes on if the caller gives up, so a slow server's token serves the next one.
    /// It is boxed, so that it is compiled here and not in each crate that awaits it.
    pub fn token(&self) -> BoxFuture<'_, Result<Token, String>> {
        Box::pin(async move {
            let Shared { cache, turn } = self.shared();
            loop {
                if let Some(answer) = cache.lock().answer() {
                    return answer;
                }
                if let Ok(turn) = turn.clone().try_lock_owned() {
                    let (grant, cache) = (self.clone(), cache.clone());
                    tokio::spawn(async move {
                        grant.ask_if_needed(&cache).await;
                        drop(turn);
                    });
                }
                let is_answered = timeout(RENEWAL_WAIT, turn.lock()).await.is_ok();
                if let Some(mut old) = cache.lock().good_token().filter(|_| !is_answered) {
                    old.renew_at = old.expires_at.min(SystemTime::now() + MIN_PAUSE);
                    return Ok(old);
                }
            }
        })
    }

    /// A broker has refused the token, so the next one is new, unless this one is.
    pub fn report_refusal(&self) {
        let is_old = |(_, since): &mut (Token, Instant)| since.elapsed() > MIN_AGE_TO_DISCARD;
        self.shared().cache.lock().token.take_if(is_old);
    }

    async fn ask_if_needed(&self, cache: &Mutex<Cache>) {
        // Another's request may have ended just before this turn began.
        if cache.lock().answer().is_some() {
            return;
        }
        let usual = cache.lock().presentation;
        match request::fetch(self, usual).await {
            Ok((token, presentation)) => cache.lock().keep(token, presentation),
            Err(failure) => cache.lock().pause_after(failure),
        }
    }

    fn shared(&self) -> Shared {
        let mut caches = CACHES.lock();
        caches.retain(|(_, it)| Arc::strong_count(&it.cache) > 1 || it.cache.lock().is_of_use());
        if let Some((_, shared)) = caches.iter().find(|(grant, _)| grant == self) {
            return shared.clone();
        }
        let shared = Shared::default();
        caches.push((self.clone(), shared.clone()));
        shared
    }
}

impl Cache {
    /// `None` if the server is to be asked.
    fn answer(&self) -> Option<Result<Token, String>> {
        if let Some((token, _)) = &self.token
            && token.renew_at > SystemTime::now()
        {
            return Some(Ok(token.clone()));
        }
        let (until, cause) = self.pause.as_ref()?;
        (*until > Instant::now()).then(|| self.good_token().ok_or_else(|| cause.clone()))
    }

    fn good_token(&self) -> Option<Token> {
        let (token, _) = self.token.as_ref()?;
        (token.expires_at > SystemTime::now()).then(|| token.clone())
    }

    fn keep(&mut self, mut token: Token, presentation: Presentation) {
        token.renew_at = token.renew_at.max(SystemTime::now() + MIN_PAUSE);
        *self = Self {
            token: Some((token, Instant::now())),
            pause: None,
            presentation,
        };
    }

    fn pause_after(&mut self, failure: Failure) {
        let mut usual = MIN_PAUSE;
        if let Some(token) = self.good_token() {
            tracing::warn!(
                "cannot renew the token, so the current one is used until it expires: {}",
                failure.cause
            );
            let life = token.expires_at.duration_since(SystemTime::now());
            usual = RENEWAL_PAUSE.min(life.unwrap_or_default());
        }
        let pause = failure.retry_after.unwrap_or(usual).max(MIN_PAUSE);
        self.pause = Some((Instant::now() + pause, failure.cause));
        if let Some((token, _)) = &mut self.token {
            token.renew_at = token.expires_at.min(SystemTime::now() + pause);
        }
    }

    fn is_of_use(&self) -> bool {
        self.answer().is_some() || self.good_token().is_some()
    }
}
