//! Checks that `make unit` has no dependency built a second time.

use std::collections::BTreeSet;
use std::process::Command;

/// Each third-party crate that this selection of packages needs, with its features.
fn resolved(selection: &str) -> BTreeSet<String> {
    let output = Command::new(env!("CARGO"))
        .args([
            "tree",
            "--frozen",
            "--prefix=none",
            "--format={p} {f}",
            selection,
        ])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let tree = String::from_utf8(output.stdout).unwrap();
    (tree
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with("sdp-")))
    .map(|line| line.trim_end_matches(" (*)").to_owned())
    .collect()
}

#[test]
fn this_package_resolves_the_features_of_the_whole_workspace() {
    let (own, whole) = (resolved("--package=sdp-features"), resolved("--workspace"));
    let differences: Vec<_> = own.symmetric_difference(&whole).collect();
    assert!(
        differences.is_empty(),
        "add to tests/features/Cargo.toml what brings {differences:#?}"
    );
}
