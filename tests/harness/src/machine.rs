//! A small Debian with a real systemd, under qemu. It reaches nothing, and only loopback reaches it.

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::forwarder::{tail, text_of};
use crate::{Finished, Process, cached, free_port, run_ok};

const MAKE_IMAGE: &str = include_str!("../machine/make-image");
/// Emulation is slow, and slower on a loaded machine.
const BOOT_PATIENCE: Duration = Duration::from_secs(600);

pub struct Machine {
    /// The SSH connection that all commands share, and qemu.
    running: Option<(Process, Process)>,
    image: PathBuf,
    folder: TempDir,
    ssh_port: u16,
    served_port: u16,
    reached_port: u16,
}

impl Machine {
    /// Inside it, `127.0.0.1:reached_port` leads to the same port here.
    pub fn new(reached_port: u16) -> Self {
        let image = cached("machine", MAKE_IMAGE, |folder| {
            run_ok(
                Command::new("bash")
                    .args(["-c", MAKE_IMAGE, "make-image"])
                    .arg(folder),
            );
        });
        let folder = TempDir::with_prefix("sdp-machine-").unwrap();
        run_ok(
            Command::new("cp")
                .arg(image.join("disk"))
                .arg(folder.path()),
        );
        let mut machine = Self {
            running: None,
            image,
            folder,
            ssh_port: free_port(),
            served_port: free_port(),
            reached_port,
        };
        machine.boot();
        machine
    }

    /// It leads to the same port inside, on the machine's own address.
    pub fn served_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.served_port).into()
    }

    pub fn boot(&mut self) {
        let Self {
            ssh_port,
            served_port,
            reached_port,
            ..
        } = self;
        let network = format!(
            "user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{ssh_port}-:22,\
             hostfwd=tcp:127.0.0.1:{served_port}-:{served_port}"
        );
        let tunnel = format!("127.0.0.1:{reached_port}:127.0.0.1:{reached_port}");
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.current_dir(self.folder.path()).stdin(Stdio::null());
        qemu.args("-accel tcg -cpu max -m 1024 -nodefaults -display none".split(' '));
        qemu.args("-serial file:console -drive file=disk,format=raw,if=virtio".split(' '));
        qemu.args([
            "-nic",
            &network,
            "-append",
            "root=/dev/vda rw console=ttyS0 quiet",
        ]);
        qemu.arg("-kernel").arg(self.image.join("kernel"));
        qemu.arg("-initrd").arg(self.image.join("initrd"));
        let mut qemu = Process::spawn(qemu);

        let (began, control) = (Instant::now(), self.folder.path().join("control"));
        let _ = fs::remove_file(&control);
        loop {
            let mut command = self.ssh();
            command
                .args(["-M", "-N", "-R", &tunnel])
                .stderr(Stdio::null());
            let mut ssh = Process::spawn(command);
            while ssh.exit_status().is_none() {
                std::thread::sleep(Duration::from_millis(500));
                if control.exists() {
                    self.running = Some((ssh, qemu));
                    return;
                }
            }
            assert!(
                qemu.exit_status().is_none() && began.elapsed() < BOOT_PATIENCE,
                "the machine did not boot:\n{}",
                tail(&text_of(&self.folder.path().join("console"), 0))
            );
        }
    }

    /// Whatever the machine's kernel had not written to its disk is lost.
    pub fn cut_power(&mut self) {
        let (_ssh, qemu) = self.running.take().expect("the machine is off");
        drop(qemu);
    }

    pub fn execute(&self, script: &str) -> Finished {
        self.ssh().arg(script).output().unwrap().into()
    }

    /// Runs a shell script that must succeed, and returns its standard output.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        run_ok(self.ssh().arg(script)).trim().to_owned()
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let mut command = self.ssh();
        command
            .arg(format!("cat >{path} && sync"))
            .stdin(Stdio::piped());
        let mut ssh = Process::spawn(command);
        ssh.0
            .stdin
            .take()
            .unwrap()
            .write_all(content.as_ref())
            .unwrap();
        assert!(ssh.wait().success(), "cannot write {path}");
    }

    pub fn copy(&self, from: &Path, to: &str) {
        self.write(to, fs::read(from).unwrap());
    }

    fn ssh(&self) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.current_dir(self.folder.path()).stdin(Stdio::null());
        ssh.args([
            "-F",
            "none",
            "-S",
            "control",
            "-p",
            &self.ssh_port.to_string(),
        ]);
        for option in [
            "BatchMode=yes",
            "IdentitiesOnly=yes",
            "ConnectTimeout=20",
            "StrictHostKeyChecking=accept-new",
            "UserKnownHostsFile=known_hosts",
        ] {
            ssh.args(["-o", option]);
        }
        ssh.arg("-i")
            .arg(self.image.join("key"))
            .arg("root@127.0.0.1");
        ssh
    }
}
