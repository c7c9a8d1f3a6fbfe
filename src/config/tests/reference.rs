//! The configuration's reference page. `tests/system/manual` loads the examples.

use std::fs;
use std::path::Path;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_reference_mentions_every_key() {
    let reference = fs::read_to_string(Path::new(PROJECT).join("docs/configuration.md")).unwrap();
    let folders = ["src", "settings", "kafka-client", "destinations"];
    let files = folders.map(|folder| sdp_harness::files_under(&Path::new(PROJECT).join(folder)));
    let sources: String = files
        .iter()
        .flatten()
        .flat_map(fs::read_to_string)
        .collect();
    let lists = sources.split("const ").filter_map(|item| {
        let (name, list) = item
            .split_once(';')?
            .0
            .split_once(concat!(": Keys", " = "))?;
        (!["LOOKALIKES", "ADDED_SINCE_0_1"].contains(&name)).then_some(list)
    });
    let lists: String = lists.collect();
    let is_mentioned = |key: &str| {
        ["`", "."].iter().any(|before| {
            ["`", "."]
                .iter()
                .any(|after| reference.contains(&format!("{before}{key}{after}")))
        })
    };
    let keys: Vec<&str> = lists.split('"').skip(1).step_by(2).collect();
    assert!(keys.contains(&"batch-size") && keys.contains(&"serviceUrl"));
    let missing: Vec<_> = keys.iter().filter(|key| !is_mentioned(key)).collect();
    assert!(
        missing.is_empty(),
        "not in docs/configuration.md: {missing:?}"
    );
}
