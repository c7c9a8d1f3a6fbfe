//! The lake in Azurite, Microsoft's emulator of Azure storage, on loopback.

use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};

use sdp_harness::{Forwarder, Process, cached, free_port, python_with, run_ok, wait_until};

use super::{assert_read_back, buckets, dated, lake};

const AZURITE: &str = "azurite@3.35.0";
const CLIENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lake/azure_client.py");
const KEY: &str = "bm90LWEtcmVhbC1rZXk=";

fn client(endpoint: &str) -> Command {
    let mut client = Command::new(python_with("azure", "azure-storage-blob==12.31.1"));
    (client.args([CLIENT, endpoint, KEY])).env("NO_PROXY", "127.0.0.1");
    client
}

fn start_azurite(port: u16) -> Process {
    let installed = cached("azurite", AZURITE, |folder| {
        let install = [
            "install",
            "--prefix=.",
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
            AZURITE,
        ];
        run_ok(Command::new("npm").current_dir(folder).args(install));
    });
    let mut azurite = Command::new(installed.join("node_modules/.bin/azurite-blob"));
    azurite.args([
        "--inMemoryPersistence",
        "--disableTelemetry",
        "--skipApiVersionCheck",
    ]);
    azurite.args(["--blobHost", "127.0.0.1", "--blobPort", &port.to_string()]);
    azurite
        .env("AZURITE_ACCOUNTS", format!("site:{KEY}"))
        .stdout(Stdio::null());
    let process = Process::spawn(azurite);
    wait_until("Azurite", || {
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    process
}

#[test]
fn azure_takes_an_access_key_or_a_sas_token_and_no_token_reaches_the_log() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let endpoint = format!("http://127.0.0.1:{port}/site");
    let config = |credential: &str| {
        let azure = format!("azure: {{endpoint: '{endpoint}', account: site, {credential}}}");
        lake(&format!(
            "path: az://points\nflush-max-wait-ms: 50\n{azure}"
        ))
        .env("NO_PROXY", "127.0.0.1")
    };
    let mut forwarder = Forwarder::run(&config("sas-token: 'sv=2022-11-02&sig=hidden-signature'"));
    forwarder.send(&dated(0..30));
    forwarder.wait_error("lake");

    let client = || client(&endpoint);
    let _azurite = start_azurite(port);
    let token = run_ok(&mut client());
    wait_until("the refusal", || {
        forwarder.wait_error("lake").contains("403")
    });
    let credentials = [
        format!("sas-token: '{}'", token.trim()),
        format!("access-key: {KEY}"),
    ];
    for (credential, first) in credentials.iter().zip([30, 60]) {
        forwarder.configure(&config(credential));
        forwarder.restart();
        forwarder.send(&dated(first..first + 30));
        forwarder.wait_drained("lake");
    }
    run_ok(client().arg(folder.path()));
    assert_read_back(&folder.path().join("sdp"), 90);
    assert!(!forwarder.log().contains("hidden-signature"));
}

#[test]
fn azure_holds_a_shared_table_and_uploads_in_parts() {
    let server = SocketAddr::from(([127, 0, 0, 1], free_port()));
    let (_azurite, endpoint) = (
        start_azurite(server.port()),
        format!("http://{server}/site"),
    );
    run_ok(&mut client(&endpoint));
    let at = |address| {
        let azure =
            format!("{{endpoint: 'http://{address}/site', account: site, access-key: {KEY}}}");
        lake(&format!("path: az://points\nazure: {azure}")).env("NO_PROXY", "127.0.0.1")
    };
    let options = serde_json::json!({
        "azure_storage_endpoint": endpoint, "allow_http": "true",
        "azure_storage_account_name": "site", "azure_storage_account_key": KEY,
    });
    buckets::two_forwarders_share_a_table(&at, server, "az://points/table", &options);
    buckets::a_slow_upload_in_parts_that_is_overtaken_adds_no_row(&at, server);
}
