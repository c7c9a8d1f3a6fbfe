//! Things that the tests fetch or compile once, kept in Cargo's target folder.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{binary, run_ok};

/// A folder that `build` has filled. It is built again when `recipe` changes.
pub fn cached(name: &str, recipe: &str, build: impl FnOnce(&Path)) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    recipe.hash(&mut hasher);
    let root = binary().with_file_name("harness");
    let folder = root.join(format!("{name}-{:016x}", hasher.finish()));
    fs::create_dir_all(&root).unwrap();

    let lock = File::create(root.join(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();
    let complete = folder.join(".complete");
    if !complete.exists() {
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir(&folder).unwrap();
        build(&folder);
        File::create(complete).unwrap();
    }
    folder
}

/// The folder of the jars that a pom depends on.
pub fn maven_jars(name: &str, pom: &str) -> PathBuf {
    cached(name, pom, |folder| {
        fs::write(folder.join("pom.xml"), pom).unwrap();
        run_ok(Command::new("mvn").current_dir(folder).args([
            "--batch-mode",
            "--quiet",
            "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies",
            "-DincludeScope=runtime",
            "-DoutputDirectory=.",
        ]));
    })
}
