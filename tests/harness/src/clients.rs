//! Builds the producers in `tests/clients`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::{cached, files_under, kafka_classpath, run_ok};

pub fn sarama_producer() -> &'static Path {
    &SARAMA
}

/// Its class is `Produce`.
pub fn java_producer_classpath() -> &'static str {
    &JAVA_CLASSPATH
}

static SARAMA: LazyLock<PathBuf> = LazyLock::new(|| {
    let build = ["build", "-buildvcs=false", "-o"];
    built("sarama", |out| {
        let mut command = Command::new("go");
        command.args(build).arg(out.join("produce"));
        command
    })
    .join("produce")
});

static JAVA_CLASSPATH: LazyLock<String> = LazyLock::new(|| {
    let jars = kafka_classpath();
    let classes = built("java", |out| {
        let mut command = Command::new("javac");
        command
            .args(["-proc:none", "-cp", &jars, "Produce.java", "-d"])
            .arg(out);
        command
    });
    format!("{}:{jars}", classes.display())
});

fn built(client: &str, compiler: impl FnOnce(&Path) -> Command) -> PathBuf {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../clients")
        .join(client);
    let files = files_under(&sources);
    let recipe: String = files.iter().flat_map(fs::read_to_string).collect();
    cached(&format!("{client}-client"), &recipe, |out| {
        run_ok(compiler(out).current_dir(&sources));
    })
}
