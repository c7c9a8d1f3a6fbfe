//! A forwarder with a day-old backlog, which drains slowly until the test has seen enough.

use sdp_harness::{Checker, Config, Fault, Faults, Forwarder, Message, Report, points, wait_until};

use crate::topic::OUT;

pub struct Scene {
    pub forwarder: Forwarder,
    /// Every point so far, in the order in which it was accepted.
    pub sent: Vec<String>,
    faults: Faults,
    /// The configuration without the rate limit.
    at_full_speed: Config,
}

impl Scene {
    /// `config` has the publisher [`OUT`], which is paused when this returns.
    pub fn with_backlog(config: Config, count: u64) -> Self {
        Self::slowed_by("max-messages-per-second: 10", config, count)
    }

    /// `limit` is the publisher's setting that keeps the backlog from draining at once.
    pub fn slowed_by(limit: &str, config: Config, count: u64) -> Self {
        let config = config.forwarder("shutdown-timeout-ms: 500");
        let at_full_speed = config.publisher(OUT, "backlog: fresh-first");
        let (forwarder, faults) = Faults::run(&at_full_speed.clone().publisher(OUT, limit));
        let mut scene = Self {
            forwarder,
            sent: Vec::new(),
            faults,
            at_full_speed,
        };
        scene.add_backlog(count);
        scene
    }

    /// Pauses delivery, and queues points that seem to have arrived a day ago.
    pub fn add_backlog(&mut self, count: u64) {
        assert_eq!(self.forwarder.admin(&["pause", OUT]).code, Some(0));
        let backlog = self.next_points(count);
        self.faults.on(Fault::ClockBack);
        self.forwarder.send(&backlog);
        self.faults.off(Fault::ClockBack);
    }

    pub fn resume(&self) {
        assert_eq!(self.forwarder.admin(&["resume", OUT]).code, Some(0));
        self.wait_for_an_ack();
    }

    /// New points go first only once the destination has shown that it answers.
    pub fn wait_for_an_ack(&self) {
        let before = self.forwarder.status(OUT).delivered_points;
        wait_until("an ack", || {
            self.forwarder.status(OUT).delivered_points > before
        });
    }

    /// Sends ten new points, which the destination must ack while the backlog still waits.
    #[track_caller]
    pub fn send_fresh(&mut self) -> Vec<String> {
        wait_until("the backlog to leave the live delay", || {
            self.forwarder.status(OUT).live_delay_ms < 3_600_000
        });
        let fresh = self.next_points(10);
        let answer = self.forwarder.http().post("?ack=broker", fresh.join("\n"));
        assert_eq!(answer.status, 200, "{}", answer.body);
        let left = self.forwarder.status(OUT).queued_points;
        assert!(left > 100, "the new points waited until {left} were left");
        fresh
    }

    pub fn next_points(&mut self, count: u64) -> Vec<String> {
        let first = self.sent.len() as u64;
        let more = points(first..first + count);
        self.sent.extend_from_slice(&more);
        more
    }

    pub fn drain_at_full_speed(&mut self) {
        self.forwarder.configure(&self.at_full_speed);
        for command in ["reload", "drain"] {
            let finished = self.forwarder.admin(&[command]);
            assert_eq!(finished.code, Some(0), "{finished:?}");
        }
    }
}

/// Order is given up, and nothing else: every point has arrived unaltered, with its one id.
#[track_caller]
pub fn assert_all_arrived(sent: &[String], messages: &[Message]) -> Report {
    let report = Report {
        out_of_order: 0,
        ..Checker::of(sent).check(messages)
    };
    report.assert_at_least_once();
    report
}
