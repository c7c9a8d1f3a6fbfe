//! `check` accepts every configuration that a user might copy.

use std::path::Path;

use sdp_harness::{Kafka, files_under};

use super::host::Host;
use super::pages::{CHECKOUT, blocks, pages, read};

/// Returns the warnings.
fn check(host: &mut Host, yaml: &str) -> Result<Vec<String>, String> {
    host.configure(yaml);
    let output = host.run("sdp-forwarder check")?;
    let warnings = output.lines().filter(|it| it.starts_with("warning: "));
    Ok(warnings.map(String::from).collect())
}

#[test]
fn check_accepts_each_configuration_in_the_manual_with_no_warning() {
    let mut host = Host::boot(&Kafka::shared(), &[]);
    let mut examples = Vec::from_iter(pages().iter().flat_map(|it| blocks(it)));
    examples.retain(|it| it.is_configuration());
    assert!(examples.len() >= 20);
    let mut faults = Vec::new();
    for block in examples {
        let found = check(&mut host, &block.text).unwrap_or_else(|error| vec![error]);
        faults.extend(found.iter().map(|it| format!("{block}: {it}")));
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn check_accepts_each_example_file_and_warns_only_of_sdps_own() {
    let mut host = Host::boot(&Kafka::shared(), &[]);
    let folders = ["config", "packaging"].map(|it| files_under(&Path::new(CHECKOUT).join(it)));
    let mut files = Vec::from_iter(folders.iter().flatten().filter_map(|it| it.to_str()));
    files.retain(|it| it.ends_with(".yml"));
    assert!(files.len() >= 10);
    for file in files {
        let warnings = check(&mut host, &read(file)).unwrap_or_else(|it| panic!("{file}: {it}"));
        let is_sdps = file.ends_with("sdp-drop-in.yml");
        assert_eq!(!warnings.is_empty(), is_sdps, "{file}: {warnings:?}");
    }
}
