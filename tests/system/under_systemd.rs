//! The package under a real systemd, with Sarama sending and real Kafka receiving.
//! `make test-systemd` runs it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use sdp_harness::{
    Broker, Kafka, Machine, SaramaLoad, binary, point, points_in, run_ok, wait_until,
};

const CONFIG_FILE: &str = "/etc/sdp-forwarder/config.yml";
const UPGRADE: &str = "dpkg -i --force-confold new.deb";
const SERIALS_PER_PHASE: u64 = 10_000_000;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

struct Site {
    machine: Machine,
    kafka: Kafka,
    topic: String,
    rate: u64,
    phases: u64,
    /// What Sarama gave up on in the phases that allow none.
    lost: u64,
    acked: Vec<u64>,
}

#[test]
#[ignore = "it takes a virtual machine, and half an hour"]
fn nothing_is_lost_through_an_upgrade_restarts_crashes_and_power_cuts() {
    let rounds = setting("ROUNDS", 20);
    let folder = tempfile::tempdir().unwrap();
    let package = pack(folder.path());
    let mut site = Site::new();
    site.machine.copy(&package, "new.deb");
    let previous = std::env::var_os("PREVIOUS").map_or(package, PathBuf::from);
    site.machine.copy(&previous, "previous.deb");
    site.machine.run("dpkg -i previous.deb");
    site.upgrade_with_a_backlog_and_a_refused_file();
    site.lossless("upgrade from this release", 1, |site| {
        site.replace_process(UPGRADE);
    });
    site.lossless("restart", rounds, |site| {
        site.replace_process("systemctl restart sdp-forwarder");
    });
    site.lossless("SIGKILL", rounds, |site| {
        site.replace_process("systemctl kill --signal=KILL sdp-forwarder");
    });
    site.kafka.set_silent(true);
    site.lossless("restart with the broker hung", rounds.div_ceil(4), |site| {
        site.replace_process("systemctl restart sdp-forwarder");
    });
    site.kafka.set_silent(false);
    site.kafka.proxy().cut();
    site.lossless("reload, refused and taken", 1, Site::reload);
    site.lossless("freeze, until the watchdog", 1, |site| {
        site.replace_process("systemctl kill --signal=STOP sdp-forwarder");
        assert!(site.journal().contains("Watchdog timeout"));
    });
    site.move_http_listener();
    for _ in 0..rounds.div_ceil(2) {
        site.cut_power_under_load();
    }
    site.assert_all_arrived();
    assert_eq!(site.lost, 0, "Sarama gave up on points");
}

fn pack(folder: &Path) -> PathBuf {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/pack.sh");
    let packages = run_ok(Command::new(script).arg(binary()).arg(folder));
    let deb = packages.lines().find(|path| path.ends_with(".deb"));
    deb.unwrap().into()
}

impl Site {
    fn new() -> Self {
        let mut kafka = Kafka::shared();
        Self {
            machine: Machine::new(kafka.proxy().address().port()),
            topic: kafka.create_topic(1),
            kafka,
            rate: setting("RATE", 2000),
            phases: 0,
            lost: 0,
            acked: Vec::new(),
        }
    }

    fn config(&self) -> String {
        let address = self.machine.served_address();
        let publisher = self.kafka.publisher_yaml(&self.topic);
        [
            "sdp: {enable-batching: true, batch-size: 100}",
            "output:\n  publishers:\n    - name: out",
            &format!("      {}", publisher.replace('\n', "\n      ")),
            "forwarder:\n  queue: {min-free: 1MiB}",
            &format!("  kafka:\n    listen: 0.0.0.0:{}", address.port()),
            &format!("    advertise: {address}\n"),
        ]
        .join("\n")
    }

    fn start_load(&mut self) -> SaramaLoad {
        self.phases += 1;
        let (address, first) = (
            self.machine.served_address(),
            self.phases * SERIALS_PER_PHASE,
        );
        let load = SaramaLoad::start(address, "out", first, self.rate);
        load.wait_for_more(2 * self.rate);
        load
    }

    fn finish_load(&mut self, load: SaramaLoad, what: &str, took: Duration) -> u64 {
        let (acked, lost) = load.finish();
        let (count, seconds) = (acked.len(), took.as_secs());
        println!("{what}: {count} acked and {lost} given up, in {seconds} s");
        self.acked.extend(acked);
        lost
    }

    /// Returns how many points Sarama gave up on.
    fn under_load(&mut self, what: &str, rounds: u64, fault: impl Fn(&mut Self)) -> u64 {
        let (began, load) = (Instant::now(), self.start_load());
        for _ in 0..rounds {
            fault(self);
            load.wait_for_more(2 * self.rate);
        }
        self.finish_load(load, &format!("{rounds} x {what}"), began.elapsed())
    }

    fn lossless(&mut self, what: &str, rounds: u64, fault: impl Fn(&mut Self)) {
        self.lost += self.under_load(what, rounds, fault);
    }

    fn property(&self, name: &str) -> String {
        (self.machine).run(&format!("systemctl show --value -p {name} sdp-forwarder"))
    }

    fn journal(&self) -> String {
        self.machine.run("journalctl -n 60 -u sdp-forwarder")
    }

    /// Runs a command, and waits until another process is ready.
    fn replace_process(&self, command: &str) {
        let before = self.property("MainPID");
        self.machine.run(command);
        wait_until("another process", || {
            std::thread::sleep(Duration::from_millis(500));
            ![&before, "0"].contains(&&*self.property("MainPID"))
                && self.property("SubState") == "running"
        });
    }

    fn queued_points(&self) -> u64 {
        let status = self.machine.run("sdp-forwarder admin status --json");
        let status: serde_json::Value = serde_json::from_str(&status).unwrap();
        status["publishers"][0]["queued_points"].as_u64().unwrap()
    }

    /// Version 0.1.0 ignores `enabled` on a publisher, and the `check` of later ones refuses it.
    fn upgrade_with_a_backlog_and_a_refused_file(&mut self) {
        let refused = (self.config()).replace("- name: out", "- name: out\n      enabled: true");
        self.machine.write(CONFIG_FILE, refused);
        self.kafka.set_silent(true);
        self.machine.run("systemctl enable --now sdp-forwarder");
        self.lossless("upgrade from the previous release", 1, |site| {
            let backlog = site.queued_points();
            assert!(backlog >= site.rate, "only {backlog} points are queued");
            site.replace_process(UPGRADE);
            assert!(site.queued_points() >= backlog);
        });
        let checked = self.machine.execute("sdp-forwarder check");
        assert_eq!(checked.code, Some(2), "{checked:?}");
        let health = self.machine.execute("sdp-forwarder admin health");
        assert!(
            health.stdout.contains("enabled` has no effect"),
            "{health:?}"
        );

        self.kafka.set_silent(false);
        self.kafka.proxy().cut();
        self.assert_all_arrived();
        self.machine.write(CONFIG_FILE, self.config());
        self.machine.run("systemctl reload sdp-forwarder");
    }

    fn reload(&mut self) {
        let before = self.property("MainPID");
        // The reloading command sees this at once, and the service only after a restart.
        (self.machine).write("/etc/sdp-forwarder/environment", "LATE_TOKEN=secret\n");
        for (line, cause) in [
            ("  htpp: {}", "did you mean `http`"),
            ("  http:\n    bearer-token: ${LATE_TOKEN}", "LATE_TOKEN"),
        ] {
            self.machine.write(CONFIG_FILE, self.config() + line);
            let refused = self.machine.execute("systemctl reload sdp-forwarder");
            assert_eq!(refused.code, Some(1), "{refused:?}");
            wait_until(cause, || self.journal().contains(cause));
        }
        self.machine.write(CONFIG_FILE, self.config());
        self.machine.run("systemctl reload sdp-forwarder");
        assert_eq!(self.property("MainPID"), before);
    }

    /// The stored socket has the port that the new address needs.
    fn move_http_listener(&mut self) {
        let config = self.config() + "  http: {listen: '0.0.0.0:8470'}";
        self.machine.write(CONFIG_FILE, config);
        self.lossless("restart with HTTP on another address", 1, |site| {
            site.replace_process("systemctl restart sdp-forwarder");
        });
        assert!(self.journal().contains("matches no listener"));
        assert_eq!(self.property("NFileDescriptorStore"), "2");
    }

    fn cut_power_under_load(&mut self) {
        let (began, load) = (Instant::now(), self.start_load());
        load.wait_for_more(fastrand::u64(1..3 * self.rate));
        self.machine.cut_power();
        self.finish_load(load, "power cut", began.elapsed());
        self.machine.boot();
        wait_until("the service", || self.property("SubState") == "running");
    }

    fn assert_all_arrived(&self) {
        wait_until("the queue to drain", || self.queued_points() == 0);
        let messages = self.kafka.read(&self.topic);
        let arrived: HashSet<String> = messages.iter().flat_map(points_in).collect();
        let missing = (self.acked.iter()).filter(|&&serial| !arrived.contains(&point(serial)));
        let (acked, missing) = (self.acked.len(), missing.count());
        println!("{acked} acked in all, of which {missing} did not reach Kafka");
        assert_eq!(missing, 0);
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let journal = self.machine.execute("journalctl -n 60 -u sdp-forwarder");
            eprintln!("--- end of the journal ---\n{}", journal.stdout);
        }
    }
}
