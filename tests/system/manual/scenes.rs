//! What happens around a page's commands: the state that they need, and checks of their effect.

use super::pages::example;
use super::site::{BROKER, LISTENER, Site, THIS_PEER, first_configuration, polled};

/// On every other page, the service starts with an empty queue after each configuration.
pub const STARTS_THE_SERVICE_ITSELF: [&str; 3] = ["README.md", "docs/guide/2-install.md", GO_LIVE];
/// The cue of a scene that follows the page's last block.
pub const END: &str = "the end of the page";
const GO_LIVE: &str = "docs/guide/3-go-live.md";

/// A page, a cue, and what happens when the reader comes to the first line that contains the cue.
type Scene = (&'static str, &'static str, fn(&mut Site));

#[rustfmt::skip]
pub const SCENES: &[Scene] = &[
    ("README.md", "target/release/sdp-forwarder run", enter_a_checkout),
    (GO_LIVE, "## 1.", |site| site.run("systemctl start sdp-forwarder")),
    (GO_LIVE, "## 2.", send_directly_and_to_the_trial),
    (GO_LIVE, "## 5.", deliver_a_poll),
    (GO_LIVE, END, only_the_real_publisher_is_left_and_it_batches),
    ("docs/guide/5-fix.md", "admin dead list default", make_dead_letters),
    ("docs/guide/5-fix.md", END, the_poll_has_arrived),
    ("docs/consumers.md", "python3 examples/", prepare_the_consumer),
    ("docs/consumers.md", END, the_database_holds_the_poll),
    ("docs/tuning.md", "admin plan", deliver_a_poll),
    ("docs/service.md", "sudo install -m 640", |site| site.run("echo secret > kafka-password")),
    ("docs/configuration.md", "renewed.pem", copy_the_certificate),
    ("docs/runbook.md", "admin dead list default", make_dead_letters),
    ("docs/runbook.md", END, the_poll_has_arrived),
    ("docs/backup.md", "admin backup peer-7", queue_a_poll_for_a_broker_that_is_down),
    ("docs/backup.md", "admin status --queue-dir peer-7", only_the_copy_has_delivered_the_poll),
    ("docs/backup.md", "verify --queue-dir /mnt/usb/peer-7", back_up_and_lose_a_backlog),
    ("docs/backup.md", END, |site| site.assert_forwarded("sdp", &polled(0..200, THIS_PEER))),
    ("docs/replay.md", "admin replay analytics", deliver_a_poll),
    ("docs/replay.md", END, the_poll_has_arrived),
    ("docs/lake.md", "mv /data/lake/sdp", fill_a_lake_with_text_values),
    ("CHANGELOG.md", "mv /data/lake/sdp", fill_a_lake_with_text_values),
];

fn poll() -> Vec<String> {
    polled(0..100, THIS_PEER)
}

fn deliver_a_poll(site: &mut Site) {
    site.feed(LISTENER, "sdp", &poll());
    site.run("sdp-forwarder admin drain");
}

fn the_poll_has_arrived(site: &mut Site) {
    site.assert_forwarded("sdp", &poll());
}

fn enter_a_checkout(site: &mut Site) {
    site.run(
        r#"mkdir -p target/release
        ln -s "$(command -v sdp-forwarder)" target/release/
        ln -s "$CHECKOUT/config" "$CHECKOUT/examples" ."#,
    );
}

fn send_directly_and_to_the_trial(site: &mut Site) {
    let during_the_trial = polled(200..300, THIS_PEER);
    site.feed(BROKER, "sdp", &polled(300..400, "192.0.2.12"));
    site.feed(BROKER, "sdp", &during_the_trial);
    site.feed(LISTENER, "sdp-trial", &during_the_trial);
    site.assert_forwarded("sdp-trial", &during_the_trial);
}

fn only_the_real_publisher_is_left_and_it_batches(site: &mut Site) {
    site.feed(LISTENER, "sdp", &polled(100..200, THIS_PEER));
    site.assert_forwarded("sdp", &polled(0..200, THIS_PEER));
    site.run(
        r#"[[ $(sdp-forwarder admin status) != *trial* ]]
        kcat -C -e -q -b broker-1:9092 -t sdp > messages
        grep '^\[{' messages"#,
    );
}

fn make_dead_letters(site: &mut Site) {
    site.configure(&(first_configuration() + "forwarder: {schema: {file: /run/schema.json}}"));
    site.run(
        r#"echo '{"required": ["absent"]}' > /run/schema.json
        systemctl restart sdp-forwarder"#,
    );
    site.feed(LISTENER, "sdp", &poll());
    site.run(
        "until [[ $(sdp-forwarder admin dead show default | wc -l) == 100 ]]; do sleep 0.1; done",
    );
    // The cause is fixed, as the page asks.
    site.configure(&first_configuration());
    site.run("systemctl restart sdp-forwarder");
}

fn prepare_the_consumer(site: &mut Site) {
    enter_a_checkout(site);
    site.install_python();
    deliver_a_poll(site);
}

fn the_database_holds_the_poll(site: &mut Site) {
    site.run(
        r#"python3 -c "import sqlite3
assert len(sqlite3.connect('points.db').execute('SELECT * FROM points').fetchall()) == 100""#,
    );
}

fn copy_the_certificate(site: &mut Site) {
    site.run("for kind in pem key; do cp /etc/sdp-forwarder/server.$kind renewed.$kind; done");
}

/// Only the running service has the wrong port, so a drain reaches the broker.
fn queue_a_poll_for_a_broker_that_is_down(site: &mut Site) {
    site.configure(&first_configuration().replace(BROKER, "broker-1:9"));
    site.run("systemctl restart sdp-forwarder");
    site.feed(LISTENER, "sdp", &poll());
    site.configure(&first_configuration());
}

fn only_the_copy_has_delivered_the_poll(site: &mut Site) {
    site.run("sdp-forwarder admin purge default --yes");
    the_poll_has_arrived(site);
}

fn back_up_and_lose_a_backlog(site: &mut Site) {
    site.feed(LISTENER, "sdp", &polled(100..200, THIS_PEER));
    site.run(
        "mkdir /mnt/usb
        sdp-forwarder admin backup /mnt/usb/peer-7
        sdp-forwarder admin purge default --yes",
    );
}

fn fill_a_lake_with_text_values(site: &mut Site) {
    let lake_only = example("docs/lake.md", "yaml", "rewrite-queue").text;
    site.host.write("/home/operator/lake-only.yml", &lake_only);
    site.host.write("/run/points", poll().join("\n"));
    site.run("systemctl stop sdp-forwarder");
    site.configure(&lake_only.replace("value: double", "value: string"));
    site.run("sdp-forwarder run --input /run/points");
}
