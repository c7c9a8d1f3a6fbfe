//! Identity servers throttle. So the process keeps one token for each [`Grant`], across
//! connections and reloads, and asks again no sooner than the server allows.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::{Grant, Token, request};

/// Spares the identity server while a broker refuses us, yet soon replaces a revoked token.
const MIN_AGE_TO_DISCARD: Duration = Duration::from_secs(60);
/// Between two requests, however the first one ended.
const MIN_PAUSE: Duration = Duration::from_secs(1);
/// After a failed renewal, while the old token is good.
const RENEWAL_PAUSE: Duration = Duration::from_secs(10);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Cache {
    token: Option<(Token, Instant)>,
    /// No request goes out before this time, for this reason.
    pause: Option<(Instant, String)>,
}

type SharedCache = Arc<tokio::sync::Mutex<Cache>>;

static CACHES: parking_lot::Mutex<Vec<(Grant, SharedCache)>> = parking_lot::Mutex::new(Vec::new());

impl Grant {
    /// A token that has not expired. Cheap to call, from any runtime. If a renewal fails, the
    /// old token is returned for as long as it lasts.
    pub async fn token(&self) -> Result<Token, String> {
        let cache = self.cache();
        let mut cache = cache.lock().await;
        let good = |cache: &Cache| {
            let (token, _) = cache.token.as_ref()?;
            (token.expires_at > SystemTime::now()).then(|| token.clone())
        };
        if let Some(token) = good(&cache).filter(|token| token.renew_at > SystemTime::now()) {
            return Ok(token);
        }
        if let Some((until, cause)) = &cache.pause
            && *until > Instant::now()
        {
            return good(&cache).ok_or_else(|| cause.clone());
        }
        match request::fetch(self).await {
            Ok(mut token) => {
                token.renew_at = token.renew_at.max(SystemTime::now() + MIN_PAUSE);
                cache.token = Some((token.clone(), Instant::now()));
                cache.pause = None;
                Ok(token)
            }
            Err(failure) => {
                let usual = good(&cache).map_or(MIN_PAUSE, |_| RENEWAL_PAUSE);
                let pause = failure.retry_after.unwrap_or(usual);
                let pause = pause.clamp(MIN_PAUSE, MAX_RETRY_AFTER);
                cache.pause = Some((Instant::now() + pause, failure.cause.clone()));
                if let Some((token, _)) = &mut cache.token {
                    token.renew_at = token.expires_at.min(SystemTime::now() + pause);
                }
                let token = good(&cache).ok_or(failure.cause.as_str())?;
                tracing::warn!("a token is kept until it expires: {}", failure.cause);
                Ok(token)
            }
        }
    }

    /// A broker has refused the token, so the next one is new, unless this one is.
    pub fn report_refusal(&self) {
        // If it is locked, a new token is on its way.
        if let Ok(mut cache) = self.cache().try_lock() {
            let is_old = |(_, since): &mut (Token, Instant)| since.elapsed() > MIN_AGE_TO_DISCARD;
            cache.token.take_if(is_old);
        }
    }

    fn cache(&self) -> SharedCache {
        let mut caches = CACHES.lock();
        caches.retain(|(_, cache)| {
            Arc::strong_count(cache) > 1 || cache.try_lock().is_ok_and(|cache| cache.is_of_use())
        });
        if let Some((_, cache)) = caches.iter().find(|(grant, _)| grant == self) {
            return cache.clone();
        }
        let cache = SharedCache::default();
        caches.push((self.clone(), cache.clone()));
        cache
    }
}

impl Cache {
    fn is_of_use(&self) -> bool {
        (self.token.as_ref()).is_some_and(|(token, _)| token.expires_at > SystemTime::now())
            || (self.pause.as_ref()).is_some_and(|(until, _)| *until > Instant::now())
    }
}
