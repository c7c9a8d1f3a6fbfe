//! What the file says of which topic selects which publisher.

use sdp_settings::{Section, Setting, spelling};

/// SDP's default filter, which lets every point through.
const NO_FILTER: &str = "Everything";

/// Whether SDP sends this publisher other points than its neighbours: those that its `filters`
/// select, or with `isLive: false` historical ones. What cannot be read counts as a filter.
pub fn has_a_feed_of_its_own(publisher: &Section) -> bool {
    let is_filtered = |filters: &Setting| {
        let lets_all_through = |name: &str| name.is_empty() || name.eq_ignore_ascii_case(NO_FILTER);
        !(filters.list()).is_ok_and(|names| names.iter().all(|it| lets_all_through(it.text())))
    };
    let is_historical = |live: &Setting| live.value().and_then(|it| it.boolean()) == Ok(false);
    // SDP's own spelling of these keys is unconfirmed, and a miss would leak.
    let find = |letters: &str| {
        let mut settings = publisher.settings().iter();
        settings.find(|it| spelling::letters(it.key()) == letters && !it.is_null())
    };
    find("filters").is_some_and(is_filtered) || find("islive").is_some_and(is_historical)
}
