//! A real file system that is small enough to fill.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::Process;

/// A tmpfs in a mount namespace of its own, so it needs no root and goes when the test does.
pub struct SmallDisk {
    holder: Process,
    mount_point: TempDir,
}

impl SmallDisk {
    pub fn new(mebibytes: u32) -> Self {
        let mount_point = TempDir::with_prefix("sdp-disk-").unwrap();
        let unshare = in_own_mount_namespace();
        let mut command = Command::new(unshare[0]);
        command.args(&unshare[1..]);
        let script = r#"mount -t tmpfs -o "size=$1m" tmpfs "$2" && echo mounted && exec cat"#;
        command.args(["sh", "-c", script, "sh", &mebibytes.to_string()]);
        command
            .arg(mount_point.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut holder = Process::spawn(command);
        let answer = BufReader::new(holder.0.stdout.as_mut().unwrap())
            .lines()
            .next();
        assert!(
            answer.is_some(),
            "cannot mount a tmpfs: run as root or allow user namespaces"
        );
        Self {
            holder,
            mount_point,
        }
    }

    /// Takes the last free byte, as another program might.
    pub fn fill(&self) {
        let filler = self.path().join("filler");
        let mut file = File::options()
            .create(true)
            .append(true)
            .open(filler)
            .unwrap();
        let error = std::iter::repeat_with(|| file.write_all(&[0; 65536])).find_map(Result::err);
        assert_eq!(error.unwrap().kind(), ErrorKind::StorageFull);
    }

    /// Gives back what [`SmallDisk::fill`] took.
    pub fn free(&self) {
        fs::remove_file(self.path().join("filler")).unwrap();
    }

    pub fn free_bytes(&self) -> u64 {
        let space = rustix::fs::statvfs(self.path()).unwrap();
        space.f_bavail * space.f_frsize
    }

    /// As the test sees it.
    pub fn path(&self) -> PathBuf {
        format!(
            "/proc/{}/root{}",
            self.holder.0.id(),
            self.mount_point().display()
        )
        .into()
    }

    /// As a command behind [`SmallDisk::enter`] sees it.
    pub(crate) fn mount_point(&self) -> &Path {
        self.mount_point.path()
    }

    pub(crate) fn enter(&self) -> Vec<String> {
        let target = format!("--target={}", self.holder.0.id());
        // Without `--root`, entering the namespace would leave a chroot.
        let mut words = vec!["nsenter", &target, "--mount", "--root", "--wd=."];
        if !is_root() {
            words.extend(["--user", "--preserve-credentials"]);
        }
        words.into_iter().map(String::from).collect()
    }
}

/// The start of a command that may mount what it likes, even without root.
pub fn in_own_mount_namespace() -> Vec<&'static str> {
    let mut words = vec!["unshare", "--mount"];
    if !is_root() {
        words.extend(["--user", "--map-root-user"]);
    }
    words
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
