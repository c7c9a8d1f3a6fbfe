//! Requests that await their acknowledgement while the forwarder restarts or reloads.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use sdp_harness::{Broker, Checker, Config, Forwarder, Splunk, points, wait_until};

use super::{OUT, assert_each_once, configure, wait_taken};

/// A forwarder all of whose points Splunk has taken, and has yet to index.
struct Scene {
    splunk: Splunk,
    config: Config,
    index: String,
    forwarder: Forwarder,
    sent: Vec<String>,
}

impl Scene {
    fn new(mut splunk: Splunk, settings: &str) -> Self {
        splunk.collector().is_indexing = false;
        let (config, index) = configure(&mut splunk, 100, settings);
        let config = config.forwarder("shutdown-timeout-ms: 1000");
        let (forwarder, sent) = (Forwarder::run(&config), points(0..2000));
        forwarder.send(&sent);
        wait_taken(&splunk, sent.len());
        let scene = Self {
            splunk,
            config,
            index,
            forwarder,
            sent,
        };
        wait_until("every request to be saved", || {
            fs::read_to_string(scene.file()).is_ok_and(|it| it.matches("ack_id").count() >= 20)
        });
        scene
    }

    fn file(&self) -> PathBuf {
        self.forwarder.queue_dir().join("queues/out/splunk-acks")
    }

    /// Waits until Splunk has been asked about every request again.
    fn wait_for_polls(&self) {
        let before = self.splunk.collector().polls;
        wait_until("polls", || self.splunk.collector().polls > before + 40);
    }

    fn index_and_drain(&self) {
        self.splunk.collector().is_indexing = true;
        self.forwarder.wait_drained(OUT);
    }

    fn assert_each_once(&self) {
        assert_each_once(&self.splunk, &self.index, &self.sent);
    }
}

#[test]
fn a_stop_a_kill_and_a_reload_double_nothing_behind_a_balancer() {
    let mut scene = Scene::new(Splunk::with_indexers(3), "");
    scene.forwarder.restart();
    scene.wait_for_polls();
    scene.forwarder.kill();
    scene.forwarder.start();
    scene.wait_for_polls();
    let changed = scene
        .config
        .clone()
        .publisher(OUT, "batch-compression: gzip");
    scene.forwarder.configure(&changed);
    assert_eq!(scene.forwarder.admin(&["reload"]).code, Some(0));
    scene.wait_for_polls();
    assert_eq!(scene.forwarder.status(OUT).queued_points, 2000);
    scene.index_and_drain();
    scene.assert_each_once();
    wait_until("the file to go", || !scene.file().exists());
}

#[test]
fn batches_that_are_cut_in_other_places_after_a_restart_go_once() {
    let mut scene = Scene::new(Splunk::with_indexers(1), "");
    let smaller = scene.config.clone().sdp("batch-max-bytes: 12000");
    scene.forwarder.configure(&smaller);
    scene.forwarder.restart();
    scene.sent.extend(points(2000..2100));
    scene.forwarder.send(&scene.sent[2000..]);
    wait_taken(&scene.splunk, 2100);
    scene.index_and_drain();
    scene.assert_each_once();
    assert!(scene.forwarder.metric(&["delivered_messages_total"]) > 60.0);
}

#[test]
fn ids_that_splunk_gives_again_after_its_own_restart_ack_no_older_request() {
    let mut scene = Scene::new(Splunk::with_indexers(1), "send-timeout-ms: 6000");
    scene.forwarder.kill();
    scene.splunk.collector().forget();
    scene.splunk.collector().is_indexing = true;
    scene.forwarder.start();
    scene.sent.extend(points(2000..4000));
    scene.forwarder.send(&scene.sent[2000..]);
    scene.forwarder.wait_drained(OUT);
    scene.assert_each_once();
}

#[test]
fn a_request_is_asked_about_at_its_own_node_and_goes_to_another_only_if_that_is_gone() {
    for is_gone in [false, true] {
        let (first, mut second) = (Splunk::with_indexers(1), Splunk::with_indexers(1));
        second.create_topic(1);
        let urls = format!("url: [{}, {}]", first.url(), second.url());
        let mut scene = Scene::new(first, "");
        scene.forwarder.kill();
        match is_gone {
            true => scene.splunk.stop(),
            // It fails the greeting, and so the other node is chosen.
            false => scene.splunk.collector().is_refusing_polls = true,
        }
        (scene.forwarder).configure(&scene.config.clone().publisher(OUT, &urls));
        scene.forwarder.start();
        let later = points(2000..2100);
        scene.forwarder.send(&later);
        wait_taken(&second, later.len());
        scene.splunk.collector().is_refusing_polls = false;
        scene.index_and_drain();
        let at_either = [scene.splunk.read(&scene.index), second.read(&scene.index)].concat();
        let report = Checker::of(&[scene.sent, later].concat()).check(&at_either);
        assert_eq!((report.arrived, report.duplicates), (2100, 0));
        let at_second = second.collector().taken_events;
        assert_eq!(at_second, if is_gone { 2100 } else { 100 });
    }
}

#[test]
fn points_go_again_to_another_index_or_if_the_file_is_damaged() {
    let mut scene = Scene::new(Splunk::with_indexers(1), "");
    let other = scene.splunk.create_topic(1);
    let elsewhere = (scene.config.clone()).publisher(OUT, &format!("topic: {other}"));
    scene.forwarder.configure(&elsewhere);
    scene.forwarder.restart();
    wait_taken(&scene.splunk, 4000);

    scene.forwarder.kill();
    fs::write(scene.file(), "sdp-state splunk-acks 1 900 00000000\n{").unwrap();
    scene.forwarder.start();
    scene.forwarder.wait_log("splunk-acks is damaged");
    scene.index_and_drain();
    assert_each_once(&scene.splunk, &other, &scene.sent);
}

#[test]
fn a_backup_takes_no_ack_from_the_original() {
    let (scene, folder) = (
        Scene::new(Splunk::with_indexers(1), ""),
        tempfile::tempdir().unwrap(),
    );
    let copy = folder.path().join("copy");
    let done = scene.forwarder.admin(&["backup", copy.to_str().unwrap()]);
    assert_eq!(done.code, Some(0), "{done:?}");
    assert!(copy.join("queues/out").is_dir() && !copy.join("queues/out/splunk-acks").exists());
}

#[test]
fn a_stop_under_load_doubles_nothing() {
    let mut splunk = Splunk::with_indexers(1);
    splunk.collector().ack_delay = Duration::from_secs(12);
    let (config, index) = configure(&mut splunk, 1000, "");
    let (mut forwarder, sent) = (Forwarder::run(&config), points(0..20_000));
    sent.chunks(1000).for_each(|part| forwarder.send(part));
    forwarder.restart();
    forwarder.wait_drained(OUT);
    assert_each_once(&splunk, &index, &sent);
}
