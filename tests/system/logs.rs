//! Standard error: its formats, and a reader that stops.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStderr, Stdio};

use sdp_harness::{Config, Forwarder, Http, Process, Signal, free_port, point, wait_until};
use serde_json::Value;

use crate::service::reload;

const DROPPED: &str = "sdp_forwarder_dropped_log_lines_total ";

fn start_piped(forwarder: &Forwarder, arguments: &[&str]) -> (Process, BufReader<ChildStderr>) {
    let mut command = forwarder.command(arguments);
    command.stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut process = Process::spawn(command);
    let log = BufReader::new(process.0.stderr.take().unwrap());
    (process, log)
}

fn read_until(log: &mut impl BufRead, text: &str) -> String {
    let mut lines = log.lines().map(Result::unwrap);
    lines.find(|line| line.contains(text)).expect(text)
}

fn dropped(http: Http) -> u64 {
    let metrics = http.get("/metrics").body;
    let value = metrics.lines().find_map(|line| line.strip_prefix(DROPPED));
    value.unwrap().parse().unwrap()
}

#[test]
fn while_nobody_reads_the_log_its_lines_are_dropped_and_counted_and_the_service_goes_on() {
    let http = Http(([127, 0, 0, 1], free_port()).into());
    let config = (Config::new().publish_to_file("out")).http(&format!("listen: {}", http.0));
    let mut forwarder = Forwarder::prepare(&config);
    let (mut service, mut log) = start_piped(&forwarder, &["run"]);
    read_until(&mut log, "ready");
    // Each reload fails, with a long line.
    forwarder.configure(&config.queue(&format!("{}: 1", "x".repeat(900))));
    let overflow = |service: &mut Process| {
        let before = dropped(http);
        wait_until("a line to be dropped", || {
            for _ in 0..100 {
                service.signal(Signal::HUP);
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            dropped(http) > before
        });
    };
    overflow(&mut service);
    assert_eq!(http.post("?ack=broker", point(0)).status, 200);
    let line = read_until(&mut log, "standard error was not being read");
    assert!(!line.contains("dropped 0 "), "{line}");

    overflow(&mut service);
    service.signal(Signal::TERM);
    assert_eq!(service.wait().code(), Some(0));
}

#[test]
fn the_last_lines_reach_a_pipe_before_the_exit() {
    let forwarder = Forwarder::prepare(&Config::new().publish_to_file("out"));
    let (mut run, mut log) = start_piped(&forwarder, &["run", "--input", "-"]);
    run.0.stdin.take().unwrap().write_all(b"{}\n[\n").unwrap();
    read_until(&mut log, "bad input was skipped");
    read_until(&mut log, "error: errors in the input");
    assert_eq!(run.wait().code(), Some(1));
}

#[test]
fn with_log_format_json_every_line_is_an_object_until_a_reload_says_otherwise() {
    let config = Config::new().publish_to_file("out");
    let mut forwarder = Forwarder::prepare(&config.clone().forwarder("log-format: json"));
    let objects = |log: &str| -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).expect(line);
        log.lines().map(parse).collect()
    };
    let failed = objects(&forwarder.execute(&["run", "--input", "a\"b"]).stderr);
    let last = failed.last().unwrap();
    assert_eq!(last["level"], "ERROR");
    assert!(last["message"].as_str().unwrap().contains("a\"b"), "{last}");

    forwarder.spawn();
    forwarder.wait_log("\"ready\"");
    let started = objects(&forwarder.log());
    let listening = started.iter().find(|it| it["message"] == "listening");
    let listening = listening.unwrap();
    assert_eq!(
        (&listening["input"], &listening["tls"]),
        (&"http".into(), &false.into())
    );
    humantime::parse_rfc3339(listening["timestamp"].as_str().unwrap()).unwrap();
    reload(&mut forwarder, &config);
    assert!(forwarder.log().contains("INFO reloaded the configuration"));
}
