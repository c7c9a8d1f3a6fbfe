//! Where the program under test is.

use std::path::PathBuf;

/// The `sdp-forwarder` that Cargo built beside the running test.
pub fn binary() -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let folder = test
        .ancestors()
        .skip(1)
        .find(|folder| !folder.ends_with("deps"))
        .unwrap();
    folder.join("sdp-forwarder")
}
