//! Shows that the stand-in speaks what Microsoft's own client expects of the service.

use std::process::Command;

use sdp_harness::{ConnectProxy, python_with, run_ok};
use serde_json::{Value, json};

use super::Site;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/eventhub");

#[test]
fn microsofts_python_client_works_with_the_stand_in() {
    let site = Site::new();
    assert_client_works(&site, None);
    assert_eq!(site.namespace.count("webSockets"), 0);
}

#[test]
fn microsofts_python_client_works_over_websockets_through_the_proxy() {
    let site = Site::new();
    let proxy = ConnectProxy::to(site.namespace.port());
    assert_client_works(&site, Some(proxy.url_with_login()));
    let connections = site.namespace.count("connections");
    assert_eq!(site.namespace.count("webSockets"), connections);
    assert!(proxy.tunnels() >= connections);
}

fn assert_client_works(site: &Site, proxy_url: Option<String>) {
    let requirements = include_str!("../../eventhub/requirements.txt");
    let python = python_with("eventhub", requirements);
    let namespace = &site.namespace;
    let output = run_ok(
        Command::new("timeout")
            .arg("300")
            .arg(python)
            .arg(format!("{FOLDER}/official_client.py"))
            .args([&namespace.connection_string(), &site.hub])
            .arg(namespace.http_url())
            .arg(&namespace.certificates.ca)
            .args(proxy_url)
            // Without a list of its own, the client's library goes round the proxy to localhost.
            .envs(["no_proxy", "NO_PROXY"].map(|name| (name, "127.0.0.1"))),
    );

    let seen: Value = serde_json::from_str(&output).unwrap();
    assert_eq!(seen["partitions"], json!(["0", "1", "2", "3"]));
    assert_eq!(seen["limit"], 1024 * 1024);
    assert_eq!(seen["entra"], Value::Null);
    for (case, expected) in [
        ("wrong key", "AuthenticationError"),
        ("busy", "com.microsoft:server-busy"),
        ("too large", "LinkMessageSizeExceeded"),
    ] {
        assert!(seen[case].as_str().unwrap().contains(expected), "{seen}");
    }

    let events = site.events();
    let stored: Vec<_> = events
        .iter()
        .map(|event| (event.partition, str::from_utf8(event.body()).unwrap()))
        .collect();
    let expected = [
        (0, "by token"),
        (1, "alone"),
        (1, "placed by the hub"),
        (1, "placed by the hub"),
        (1, "placed by the client"),
        (2, "first"),
        (2, "second"),
    ];
    assert_eq!(stored, expected);
    assert_eq!(events[6].header("name"), Some("second"));
}
