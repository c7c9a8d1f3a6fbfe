//! The service's process and its user, as a command run from a shell can know them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Gid, Uid};

use crate::config::DEFAULT_FILE;

pub const SOCKET_NAME: &str = "admin.sock";
const PACKAGED_USER: &str = "sdp-forwarder";

pub struct Service {
    pub pid: u32,
    /// It holds the folder open, for the lock.
    pub queue_dir: PathBuf,
}

impl Service {
    pub fn running_with(file: &Path) -> Option<Self> {
        let file = file.canonicalize().ok()?;
        Self::all().find_map(|(service, its_file)| (its_file == file).then_some(service))
    }

    pub fn using(queue_dir: &Path) -> Option<Self> {
        let dir = queue_dir.canonicalize().ok()?;
        Self::all().find_map(|(service, _)| (service.queue_dir == dir).then_some(service))
    }

    /// Those that we may look into, each with its configuration file.
    fn all() -> impl Iterator<Item = (Self, PathBuf)> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| {
            let (pid, process) = (entry.file_name().to_str()?.parse().ok()?, entry.path());
            let file = config_file_in(&fs::read(process.join("cmdline")).ok()?)?;
            let file = process.join("cwd").join(file).canonicalize().ok()?;
            let is_served = |dir: &PathBuf| dir.is_absolute() && dir.join(SOCKET_NAME).exists();
            let queue_dir = open_files(pid).find(is_served)?;
            Some((Self { pid, queue_dir }, file))
        })
    }

    pub fn listening_ports(&self) -> Vec<u16> {
        const LISTENING: &str = "0A";
        let own: BTreeSet<PathBuf> = open_files(self.pid).collect();
        let table = |name| fs::read_to_string(format!("/proc/{}/net/{name}", self.pid));
        let tables = ["tcp", "tcp6"].map(|name| table(name).unwrap_or_default());
        let port = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, address, _, LISTENING, _, _, _, _, _, inode, ..]
                if own.contains(Path::new(&format!("socket:[{inode}]"))) =>
            {
                u16::from_str_radix(address.rsplit(':').next()?, 16).ok()
            }
            _ => None,
        };
        tables
            .iter()
            .flat_map(|it| it.lines())
            .filter_map(port)
            .collect()
    }

    /// The way to its own view of the file system, where systemd makes most of it read-only.
    pub fn root(&self) -> PathBuf {
        format!("/proc/{}/root", self.pid).into()
    }

    /// Its limit on open files.
    pub fn open_files_limit(&self) -> Option<u64> {
        let limits = fs::read_to_string(format!("/proc/{}/limits", self.pid)).ok()?;
        let row = limits
            .lines()
            .find_map(|it| it.strip_prefix("Max open files"))?;
        row.split_whitespace().next()?.parse().ok()
    }

    pub fn user(&self) -> Option<User> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).ok()?;
        let field = |name| {
            Some(numbers(
                status.lines().find_map(|it| it.strip_prefix(name))?,
            ))
        };
        Some(User {
            uid: *field("Uid:")?.first()?,
            gid: *field("Gid:")?.first()?,
            groups: field("Groups:")?,
        })
    }
}

/// The paths are as that process sees them.
fn open_files(pid: u32) -> impl Iterator<Item = PathBuf> {
    // For a process that has both a chroot and mounts of its own, the kernel puts its root first.
    let root = fs::read_link(format!("/proc/{pid}/root")).unwrap_or_default();
    let as_seen = move |path: PathBuf| match path.strip_prefix(&root) {
        Ok(inside) if root.is_absolute() => Path::new("/").join(inside),
        _ => path,
    };
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten();
    descriptors
        .filter_map(|fd| fs::read_link(fd.ok()?.path()).ok())
        .map(as_seen)
}

fn config_file_in(command_line: &[u8]) -> Option<PathBuf> {
    let words: Vec<&[u8]> = command_line.split(|&byte| byte == 0).collect();
    // A drain of a copy may have the service's file, but is not the service.
    let has_other_folder = words.iter().any(|it| it.starts_with(b"--queue-dir"));
    if !words.contains(&&b"run"[..]) || has_other_folder {
        return None;
    }
    let named = words.windows(2).find_map(|pair| match pair[0] {
        b"--config" => Some(pair[1]),
        word => word.strip_prefix(b"--config="),
    });
    Some(OsStr::from_bytes(named.unwrap_or(DEFAULT_FILE.as_bytes())).into())
}

pub struct User {
    pub uid: u32,
    gid: u32,
    groups: Vec<u32>,
}

impl User {
    pub fn current() -> Self {
        Self {
            uid: rustix::process::geteuid().as_raw(),
            gid: rustix::process::getegid().as_raw(),
            groups: Vec::new(),
        }
    }

    /// Of the folder, or of the one that it would be made in.
    pub fn owner_of(dir: &Path) -> Option<Self> {
        let owner = dir.ancestors().find_map(|dir| dir.metadata().ok())?;
        Some(Self {
            uid: owner.uid(),
            gid: owner.gid(),
            groups: Vec::new(),
        })
    }

    pub fn packaged() -> Option<Self> {
        let groups = numbers(&id("-G", PACKAGED_USER)?);
        Some(Self {
            uid: id("-u", PACKAGED_USER)?.parse().ok()?,
            gid: *groups.first()?,
            groups,
        })
    }

    /// With the groups that a login would have.
    pub fn with_its_groups(self) -> Self {
        let groups = numbers(&id("-G", &self.uid.to_string()).unwrap_or_default());
        Self { groups, ..self }
    }

    pub fn name(&self) -> String {
        id("-un", &self.uid.to_string()).unwrap_or_else(|| self.uid.to_string())
    }

    /// Does nothing unless we are root and it is not; returns whether it did. It changes only the
    /// calling thread and those it starts, so it must come before any other thread.
    pub fn assume(&self) -> io::Result<bool> {
        if self.uid == 0 || !rustix::process::geteuid().is_root() {
            return Ok(false);
        }
        let groups: Vec<Gid> = self.groups.iter().map(|&it| Gid::from_raw(it)).collect();
        rustix::thread::set_thread_groups(&groups)?;
        rustix::thread::set_thread_gid(Gid::from_raw(self.gid))?;
        rustix::thread::set_thread_uid(Uid::from_raw(self.uid))?;
        Ok(true)
    }
}

fn id(option: &str, user: &str) -> Option<String> {
    let output = Command::new("id").args([option, user]).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().to_owned())
}

fn numbers(text: &str) -> Vec<u32> {
    text.split_whitespace()
        .filter_map(|it| it.parse().ok())
        .collect()
}
