//! What a real network does to a connection. Delivery resumes by itself within two send timeouts,
//! nothing is lost, and status meanwhile gives the true cause.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use sdp_harness::{
    Broker, Checker, Config, Forwarder, Gateway, GatewayNode, Report, points, wait_for, wait_until,
};

use super::dialects::{spoiled_ack, through_gateway};
use super::scene::OUT;

const SEND_TIMEOUT: Duration = Duration::from_secs(8);
/// Each look is a process, and many forwarders are looked at together.
const LOOK_PERIOD: Duration = Duration::from_millis(300);
const BATCH: u64 = 20;
const SILENCE: &[&str] = &[
    "no answer",
    "does not answer",
    "timed out",
    "broker answers",
    "transport failure",
];

/// A forwarder that reaches a topic of its own through a gateway.
struct Site {
    forwarder: Forwarder,
    gateway: Gateway,
    topic: String,
    sent_points: u64,
}

/// The errors that status showed until the queue was empty, and when it was.
struct Recovery {
    errors: BTreeSet<String>,
    at: Instant,
}

impl Site {
    fn prepare(broker: &mut dyn Broker) -> Self {
        let topic = broker.create_topic(1);
        let timeout = format!("send-timeout-ms: {}", SEND_TIMEOUT.as_millis());
        let config = (Config::new().batching(BATCH as usize, 50)).publisher(OUT, &timeout);
        let (gateway, config) = through_gateway(config, broker, &topic);
        Self {
            forwarder: Forwarder::prepare(&config),
            gateway,
            topic,
            sent_points: 0,
        }
    }

    /// It has delivered one batch.
    fn connected(broker: &mut dyn Broker) -> Self {
        let mut site = Self::prepare(broker);
        site.forwarder.start();
        site.deliver_a_batch();
        site
    }

    fn send_a_batch(&mut self) {
        let first = self.sent_points;
        self.sent_points += BATCH;
        self.forwarder.send(&points(first..self.sent_points));
    }

    fn deliver_a_batch(&mut self) -> Recovery {
        let status = self.forwarder.status(OUT);
        let earlier = status.last_error.filter(|_| status.state != "retrying");
        self.send_a_batch();
        self.recovery(earlier)
    }

    /// `earlier` is an error that is over, which status goes on showing for a while.
    fn recovery(&self, earlier: Option<String>) -> Recovery {
        let mut errors = BTreeSet::new();
        let at = wait_for("delivery to resume", || {
            thread::sleep(LOOK_PERIOD);
            let (asked_at, status) = (Instant::now(), self.forwarder.status(OUT));
            let error = status.last_error.filter(|it| Some(it) != earlier.as_ref());
            errors.extend(error.map(|it| it.to_lowercase()));
            (status.queued_points == 0).then_some(asked_at)
        });
        Recovery { errors, at }
    }

    #[track_caller]
    fn outcome(&self, broker: &dyn Broker) -> Report {
        let status = self.forwarder.status(OUT);
        assert_eq!((status.dead_points, status.dropped_points), (0, 0));
        Checker::of(&points(0..self.sent_points)).check(&broker.read(&self.topic))
    }
}

impl Recovery {
    #[track_caller]
    fn assert_in_time(&self, fault_at: Instant) {
        let (took, errors) = (self.at - fault_at, &self.errors);
        assert!(took < 2 * SEND_TIMEOUT, "it took {took:?}: {errors:?}");
    }

    /// Every error has one of the `words`, and there is one if the stall was long enough to see.
    #[track_caller]
    fn assert_cause(&self, words: &[&str], fault_at: Instant) {
        let (took, errors) = (self.at - fault_at, &self.errors);
        let is_true = |it: &String| words.iter().any(|word| it.contains(word));
        assert!(errors.iter().all(is_true), "not {words:?}: {errors:?}");
        let blames_login = |it: &String| {
            ["credential", "password", "sasl settings"]
                .iter()
                .any(|word| it.contains(word))
        };
        assert!(!errors.iter().any(blames_login), "{errors:?}");
        assert!(
            took < SEND_TIMEOUT || !errors.is_empty(),
            "status gave no cause in {took:?}"
        );
    }
}

pub fn a_connection_that_fails_for_good_is_replaced(broker: &mut dyn Broker) {
    let mut site = Site::connected(broker);

    site.gateway.spoil_open_connections();
    let (fault_at, recovery) = (Instant::now(), site.deliver_a_batch());
    recovery.assert_in_time(fault_at);
    recovery.assert_cause(&[spoiled_ack(broker)], fault_at);

    site.gateway.deafen_open_connections();
    let (fault_at, recovery) = (Instant::now(), site.deliver_a_batch());
    recovery.assert_in_time(fault_at);
    recovery.assert_cause(SILENCE, fault_at);
    site.outcome(broker).assert_at_least_once();
}

pub fn each_step_up_to_the_first_ack_may_go_unanswered_once(broker: &mut dyn Broker) {
    let steps = Site::connected(broker).gateway.steps();
    let mut sites = Vec::from_iter((0..steps).map(|_| Site::prepare(broker)));
    thread::scope(|scope| {
        for (step, site) in (0..).zip(&mut sites) {
            site.gateway.leave_unanswered(step);
            site.forwarder.start();
            let named = thread::Builder::new().name(format!("step {step} of {steps}"));
            let watch = move || {
                let recovery = site.deliver_a_batch();
                if let Some(fault_at) = site.gateway.left_unanswered_at() {
                    recovery.assert_in_time(fault_at);
                    recovery.assert_cause(SILENCE, fault_at);
                }
            };
            named.spawn_scoped(scope, watch).unwrap();
            thread::sleep(2 * LOOK_PERIOD);
        }
    });
    // Two answers sometimes come as one, so the last steps may not come at all.
    let struck = (sites.iter()).filter_map(|it| it.gateway.left_unanswered_at());
    assert!(struck.count() as u64 >= (steps / 2).max(3), "of {steps}");
    for site in &sites {
        site.outcome(broker).assert_at_least_once();
    }
}

pub fn a_silent_first_address_is_passed_over(broker: &mut dyn Broker) {
    for first in [GatewayNode::Silent, GatewayNode::Mute] {
        let mut site = Site::prepare(broker);
        (site.gateway).point_name_at(&[first, GatewayNode::Second]);
        site.forwarder.start();
        let (fault_at, recovery) = (Instant::now(), site.deliver_a_batch());
        recovery.assert_in_time(fault_at);
        recovery.assert_cause(SILENCE, fault_at);
        site.outcome(broker).assert_exactly_once();
    }
}

pub fn a_name_that_moves_is_followed_though_the_old_node_answers(broker: &mut dyn Broker) {
    let mut site = Site::connected(broker);
    site.gateway.point_name_at(&[GatewayNode::Second]);
    let moved_at = Instant::now();
    // Points keep coming, so that no connection ends by being idle.
    let recovery = wait_for("the old node to be left", || {
        let recovery = site.deliver_a_batch();
        assert_eq!(recovery.errors, BTreeSet::new());
        (site.gateway.open_connections(GatewayNode::First) == 0).then_some(recovery)
    });
    recovery.assert_in_time(moved_at);
    site.deliver_a_batch();
    assert!(site.gateway.open_connections(GatewayNode::Second) > 0);
    site.outcome(broker).assert_exactly_once();
}

pub fn a_replaced_certificate_is_trusted_with_no_reload(broker: &mut dyn Broker) {
    let mut site = Site::connected(broker);
    site.gateway.replace_its_certificate();
    site.send_a_batch();
    wait_until("an error that blames the certificate", || {
        let error = site.forwarder.status(OUT).last_error.unwrap_or_default();
        error.contains("certificate")
    });
    assert_eq!(site.forwarder.status(OUT).queued_points, BATCH);

    site.gateway.trust_its_certificate();
    let mended_at = Instant::now();
    site.recovery(None).assert_in_time(mended_at);
    site.outcome(broker).assert_at_least_once();
}
