//! `demo`.

use sdp_harness::{Config, Forwarder};

#[test]
fn the_demo_ends_by_itself_with_every_point_read_back() {
    let finished = Forwarder::prepare(&Config::new()).execute(&["demo"]);
    assert_eq!(finished.code, Some(0), "{finished:?}");
    assert!(
        finished.stdout.contains("Every point arrived"),
        "{finished:?}"
    );
}
