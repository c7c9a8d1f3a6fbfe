//! The key `backlog`, as `check` and a start read it.

use sdp_harness::{Config, Finished, Forwarder, free_port, points};

use crate::topic::OUT;

const FRESH_FIRST: &str = "backlog: fresh-first";

fn check(config: &Config) -> Finished {
    Forwarder::prepare(config).execute(&["check"])
}

#[test]
fn a_wrong_value_or_exactly_once_beside_it_is_refused_and_stops_no_start() {
    for (settings, cause) in [
        ("backlog: newest", "one of in-order, fresh-first"),
        ("backlogs: fresh-first", "`backlog`"),
        (
            "backlog: fresh-first\ndelivery: exactly-once",
            "cannot be combined with exactly-once",
        ),
    ] {
        let config = (Config::new().forwarder("shutdown-timeout-ms: 0"))
            .publish_to_nobody(OUT)
            .publisher(OUT, settings);
        let checked = check(&config);
        assert!(
            checked.code == Some(2) && checked.stderr.contains(cause),
            "{checked:?}"
        );
        let forwarder = Forwarder::run(&config);
        forwarder.send(&points(0..1));
        assert!(forwarder.admin(&["health"]).stdout.contains(cause));
    }
}

#[test]
fn check_says_without_connecting_when_a_publisher_or_its_fallback_keeps_to_order() {
    let address = format!("serviceUrl: 'pulsar://127.0.0.1:{}'", free_port());
    let pulsar = format!("type: pulsar\ntopic: sdp\nclient: {{{address}}}");
    let fallback = format!("fallback: {{type: pulsar, topic: sdp, client: {{{address}}}}}");
    let inherited = Config::new().with(&format!("output:\n  default:\n    {FRESH_FIRST}"));
    let to_a_file = inherited.clone().publish_to_file(OUT);
    for (config, keeps_to_order) in [
        (inherited.clone().publisher(OUT, &pulsar), true),
        (inherited.publisher(OUT, &pulsar).batching(10, 50), false),
        (to_a_file.clone(), false),
        (to_a_file.publisher(OUT, &fallback), true),
    ] {
        let checked = check(&config);
        assert!(
            checked.code == Some(0) && checked.stdout.contains("fresh-first"),
            "{checked:?}"
        );
        let says_so = checked.stdout.contains("`backlog: fresh-first` is ignored");
        assert_eq!(says_so, keeps_to_order, "{checked:?}");
    }
}
