//! TLS, logins and rights.

use sdp_harness::{Asked, Broker, Certificates, Forwarder, OpenSearch, Reply, StandIn, points};
use serde_json::json;

use super::{OUT, expect_check, publisher};

#[test]
fn tls_needs_the_authority_and_the_client_certificate() {
    let (mut search, folder) = (OpenSearch::shared(), tempfile::tempdir().unwrap());
    let (index, files) = (search.create_topic(1), Certificates::create(folder.path()));
    let server = StandIn::start_with_tls(&files, search.relay());
    let config = publisher(&format!("https://{}", server.address), &index);
    expect_check(&Forwarder::prepare(&config), 1, "certificate verify failed");
    // The file's authorities replace the system's, which would vouch for this server.
    let other_folder = tempfile::tempdir().unwrap();
    let others = format!(
        "tls:\n  ca-file: {:?}",
        Certificates::create(other_folder.path()).ca
    );
    let wrong = config
        .clone()
        .env("SSL_CERT_FILE", &files.ca)
        .publisher(OUT, &others);
    expect_check(&Forwarder::prepare(&wrong), 1, "certificate verify failed");
    let config = config.publisher(OUT, &format!("tls:\n  ca-file: {:?}", files.ca));
    expect_check(
        &Forwarder::prepare(&config),
        1,
        "check url, tls and the firewall",
    );

    let identity = |key| {
        format!(
            "tls:\n  cert-file: {:?}\n  key-file: {key:?}",
            files.client_cert
        )
    };
    let mismatched = config.clone().publisher(OUT, &identity(&files.server_key));
    let said = Forwarder::prepare(&mismatched).execute(&["check"]).stderr;
    assert!(
        said.contains("does not match the client certificate"),
        "{said}"
    );

    let config = config.publisher(OUT, &identity(&files.client_key));
    let named = |name| (config.clone()).publisher(OUT, &format!("tls:\n  server-name: {name}"));
    let misnamed = Forwarder::prepare(&named("search.example"));
    let checked = expect_check(&misnamed, 1, "hostname mismatch");
    assert!(checked.stdout.contains("tls.server-name"), "{checked:?}");

    let forwarder = Forwarder::run(&named("localhost"));
    forwarder.send(&points(0..10));
    forwarder.wait_drained(OUT);
    assert_eq!(search.count(&index), 10);
}

#[test]
fn a_key_that_may_only_write_delivers_and_is_never_shown() {
    let mut search = OpenSearch::shared();
    let (index, relay) = (search.create_topic(1), search.relay());
    let own = index.clone();
    let server = StandIn::start(move |asked| {
        let may_write = match asked.header("authorization") {
            // "id:writer" and "id:reader"
            Some("ApiKey aWQ6d3JpdGVy") => true,
            Some("ApiKey aWQ6cmVhZGVy") => false,
            _ => return Reply::new(401, ""),
        };
        match &*asked.path {
            "/_security/user/_has_privileges" => {
                Reply::new(200, json!({"index": {&own: {"create_doc": may_write}}}))
            }
            path if path.starts_with("/_bulk") && may_write => relay(asked),
            _ => Reply::new(403, ""),
        }
    });
    let with_key =
        |key| publisher(&server.url(), &index).publisher(OUT, &format!("api-key: '{key}'"));
    expect_check(
        &Forwarder::prepare(&with_key("other")),
        1,
        "401 Unauthorized; check the credentials",
    );
    expect_check(
        &Forwarder::prepare(&with_key("id:reader")),
        1,
        "give it the privilege create_doc",
    );

    let forwarder = Forwarder::run(&with_key("ApiKey aWQ6d3JpdGVy"));
    let checked = expect_check(&forwarder, 0, "view_index_metadata");
    assert_eq!(search.count(&index), 0);
    forwarder.send(&points(0..10));
    forwarder.wait_drained(OUT);
    assert_eq!(search.count(&index), 10);
    assert!(!format!("{checked:?}{}", forwarder.log()).contains("aWQ6d3JpdGVy"));
}

#[test]
fn a_gateway_that_passes_only_bulk_requests_gets_the_points() {
    let search = OpenSearch::shared();
    let (index, relay) = (search.unique_name(), search.relay());
    let gateway = StandIn::start(move |asked| match asked.path.starts_with("/search/_bulk") {
        true => relay(Asked {
            path: asked.path.replacen("/search", "", 1),
            ..asked
        }),
        false => Reply::new(404, "Not Found"),
    });
    let astray = Forwarder::prepare(&publisher(&gateway.url(), &index));
    expect_check(&astray, 1, "404 Not Found, which is unexpected");

    let forwarder = Forwarder::run(&publisher(&format!("{}/search", gateway.url()), &index));
    expect_check(&forwarder, 0, "cannot see whether a template");
    forwarder.send(&points(0..10));
    forwarder.wait_drained(OUT);
    assert_eq!(search.count(&index), 10);
    assert!(forwarder.is_healthy());
}

#[test]
fn a_page_that_says_200_is_no_ack() {
    let portal = StandIn::start(|_| Reply::new(200, "<html>Please log in</html>"));
    let forwarder = Forwarder::run(&publisher(&portal.url(), "sdp"));
    expect_check(&forwarder, 1, "neither Elasticsearch nor OpenSearch");
    forwarder.send(&points(0..10));
    assert!(forwarder.wait_error(OUT).contains("check url"));
    assert_eq!(forwarder.status(OUT).queued_points, 10);
}
