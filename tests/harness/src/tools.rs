//! Independent programs that the tests check our output with.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use crate::{cached, run_ok};

/// An interpreter that has the packages of a requirements file.
pub fn python_with(name: &str, requirements: &str) -> PathBuf {
    let venv = cached(&format!("{name}-python"), requirements, |folder| {
        run_ok(Command::new("python3").args(["-m", "venv"]).arg(folder));
        let file = folder.join("requirements.txt");
        fs::write(&file, requirements).unwrap();
        run_ok(
            Command::new(folder.join("bin/pip"))
                .args(["install", "--quiet", "-r"])
                .arg(file),
        );
    });
    venv.join("bin/python")
}

pub fn promtool() -> PathBuf {
    prometheus_program("promtool")
}

pub(crate) fn prometheus_program(program: &str) -> PathBuf {
    debian_program(program, [program, "prometheus"])
}

/// From `PATH`, or else unpacked from the first of `packages` that Debian has: installing that
/// would start a server.
pub(crate) fn debian_program(program: &str, packages: [&str; 2]) -> PathBuf {
    on_path(program).unwrap_or_else(|| {
        let folder = cached(program, "", |folder| {
            let script = "(apt-get download $0 || apt-get download $1) && dpkg-deb -x *.deb .";
            run_ok(
                Command::new("sh")
                    .args(["-c", script])
                    .args(packages)
                    .current_dir(folder),
            );
        });
        folder.join("usr/bin").join(program)
    })
}

fn on_path(program: &str) -> Option<PathBuf> {
    let folders = env::var_os("PATH")?;
    (env::split_paths(&folders).map(|folder| folder.join(program))).find(|path| path.is_file())
}
