//! How `admin` finds the queues and the service when something is amiss.

use std::fs;

use sdp_harness::{Config, Forwarder, Signal, points};

use super::{expect, expect_health, report};

#[test]
fn admin_works_with_a_typo_anywhere_else_in_the_file() {
    let config = Config::new().publish_to_nobody("out");
    let mut forwarder = Forwarder::run(&config);
    forwarder.send(&points(0..5));
    let folder = forwarder.queue_dir().display().to_string();
    for is_running in [true, false] {
        for broken in [
            config.clone().queue("max-byte: 1GiB"),
            config.clone().publisher("out", "type: kafak"),
            config.clone().with("sdp: \"unclosed"),
        ] {
            forwarder.configure(&broken);
            let said = ["does not load", &folder, "from forwarder.queue.dir"];
            let exported = expect(forwarder.admin(&["export", "out"]), 0, &said);
            assert_eq!(exported.stdout.lines().collect::<Vec<_>>(), points(0..5));
            assert_eq!(report(&forwarder)["running"], is_running);
            assert_eq!(forwarder.status("out").queued_points, 5);
        }
        if is_running {
            forwarder.kill();
        }
    }
    assert_eq!(forwarder.status("out").state, "stopped");
    expect(forwarder.admin(&["pause", "out"]), 0, &[]);
    expect(forwarder.admin(&["dead", "retry", "out"]), 2, &["YAML"]);
}

#[test]
fn admin_says_which_folder_it_took_when_a_variable_is_set_for_the_service_only() {
    let config = Config::new().publish_to_nobody("out");
    let mut forwarder = Forwarder::prepare(&config);
    let [real, other] = ["queue", "other"].map(|it| forwarder.folder().join(it));
    let [real, other] = [real, other].map(|it| it.display().to_string());
    let text = fs::read_to_string(forwarder.config_file()).unwrap();
    let text = text.replace(&real, &format!("${{DIR:-{other}}}"));
    let with = |forwarder: &mut Forwarder, config: &Config| {
        forwarder.configure(config);
        fs::write(forwarder.config_file(), &text).unwrap();
    };
    with(&mut forwarder, &config.clone().env("DIR", &real));
    forwarder.start();
    forwarder.send(&points(0..5));
    with(&mut forwarder, &config);
    let said = [&real, "the running service", "${DIR:-", &other];
    expect(forwarder.admin(&["status"]), 0, &said);
    assert_eq!(forwarder.status("out").queued_points, 5);

    forwarder.kill();
    let said = [&other, "${DIR:-", "in this shell"];
    expect(forwarder.admin(&["status"]), 0, &said);
}

#[test]
fn admin_says_that_a_frozen_service_does_not_answer_and_leaves_it_no_command() {
    let mut forwarder = Forwarder::run(&Config::new().publish_to_file("out"));
    forwarder.signal(Signal::STOP);
    std::thread::scope(|scope| {
        scope.spawn(|| expect(forwarder.admin(&["status"]), 1, &["does not answer"]));
        scope.spawn(|| expect(forwarder.admin(&["pause", "out"]), 1, &["does not answer"]));
        expect_health(&forwarder, 1, &["does not answer", "restart it"]);
    });
    forwarder.signal(Signal::CONT);
    assert_eq!(forwarder.status("out").state, "idle");
}
