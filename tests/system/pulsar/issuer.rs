//! An OAuth 2 issuer with an authority of its own, which leaves requests unanswered.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread::sleep;
use std::time::{Duration, Instant};

use sdp_harness::{Broker, Checker, Forwarder, PATIENCE, Pulsar, Reply, StandIn, points};
use serde_json::json;

use super::{OUT, anonymous, wait_error_with};

const SEND_TIMEOUT: Duration = Duration::from_secs(4);
const TOKEN_LIFETIME: Duration = Duration::from_secs(5);

/// A forwarder that has been sent 20 points, and its issuer.
struct Scene {
    pulsar: Pulsar,
    topic: String,
    forwarder: Forwarder,
    /// Tells when the last request came that is not answered.
    unanswered_at: Receiver<Instant>,
    _issuer: StandIn,
}

impl Scene {
    /// Of the requests for a path with this ending, the issuer answers all but these. The first is 0.
    fn new(ending: &'static str, unanswered: Range<usize>) -> Self {
        let mut pulsar = Pulsar::shared();
        let topic = pulsar.create_topic(1);
        let (new_token, requests) = (pulsar.token_maker(TOKEN_LIFETIME), AtomicUsize::new(0));
        let (tell, unanswered_at) = mpsc::channel();
        let certificates = pulsar.certificates();
        let issuer = StandIn::start_with_tls_for_anyone(&certificates, move |asked| {
            let is_counted = asked.path.ends_with(ending);
            let number = is_counted.then(|| requests.fetch_add(1, Ordering::Relaxed));
            if let Some(number) = number.filter(|it| unanswered.contains(it)) {
                if number + 1 == unanswered.end {
                    tell.send(Instant::now()).unwrap();
                }
                sleep(PATIENCE);
            }
            let (host, lifetime) = (asked.header("host").unwrap(), TOKEN_LIFETIME.as_secs());
            let answer = match &*asked.path {
                "/token" => json!({"access_token": new_token(), "expires_in": lifetime}),
                _ => json!({"token_endpoint": format!("https://{host}/token")}),
            };
            Reply::new(200, answer)
        });
        let settings = format!(
            "send-timeout-ms: {}\nclient:\n  oauth2:\n    issuer-url: https://{}\n    \
             client-id: a\n    client-secret: b\n    ca-file: {}",
            SEND_TIMEOUT.as_millis(),
            issuer.address,
            certificates.ca.display()
        );
        let forwarder = Forwarder::run(&anonymous(&pulsar, &topic).publisher(OUT, &settings));
        forwarder.send(&points(0..20));
        Self {
            pulsar,
            topic,
            forwarder,
            unanswered_at,
            _issuer: issuer,
        }
    }

    /// Sends 20 more once the request has gone unanswered.
    fn assert_recovers(self) {
        let unanswered_at = self.unanswered_at.recv_timeout(PATIENCE).unwrap();
        self.forwarder.send(&points(20..40));
        self.forwarder.wait_drained(OUT);
        assert!(unanswered_at.elapsed() < SEND_TIMEOUT * 2);
        let report = Checker::of(&points(0..40)).check(&self.pulsar.read(&self.topic));
        report.assert_at_least_once();
    }
}

#[test]
fn an_unanswered_request_for_the_metadata_is_repeated() {
    Scene::new("openid-configuration", 0..1).assert_recovers();
}

/// One alone would be repeated too soon for status to be sure to show it.
#[test]
fn unanswered_requests_for_the_first_token_are_named_and_repeated() {
    let scene = Scene::new("token", 0..2);
    wait_error_with(&scene.forwarder, "the request to the OAuth 2 issuer");
    scene.assert_recovers();
}

/// The broker asks for a new token on the open socket once the first has expired.
#[test]
fn an_unanswered_renewal_is_repeated() {
    Scene::new("token", 1..2).assert_recovers();
}
