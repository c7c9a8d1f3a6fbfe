//! Debian's Squid on loopback, for rates.
//!
//! Tinyproxy leaves Nagle's algorithm on, so the end of a transfer waits for a delayed ACK. Squid
//! does not, but it needs more packages than the tests should fetch.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::forwarder::text_of;
use crate::{Process, Signal, cached, free_port, run_ok, wait_until};

const PROGRAM: &str = "usr/sbin/squid";

/// It keeps no files and starts no helpers, since as root it turns into a user who could reach none.
const BARE: &str = "visible_hostname localhost\nudp_incoming_address 127.0.0.1\n\
    pid_filename none\ncache_log /dev/null\naccess_log none\nnetdb_filename none\ncache_mem 0\n\
    mime_table /dev/null\nicon_directory /\nerror_directory /\npinger_enable off\n\
    unlinkd_program /bin/true\nlogfile_daemon /bin/true\nshutdown_lifetime 0 seconds\n";

/// It allows nothing but `CONNECT` to one port of `localhost`.
pub struct Squid {
    address: SocketAddr,
    process: Process,
    _folder: TempDir,
}

impl Squid {
    pub fn to(port: u16) -> Self {
        let folder = TempDir::with_prefix("squid-").unwrap();
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let settings = format!(
            "{BARE}http_port {address}\nacl host dstdomain -n localhost\nacl way port {port}\n\
             http_access allow CONNECT host way\nhttp_access deny all\n"
        );
        let (file, log) = (folder.path().join("settings"), folder.path().join("log"));
        fs::write(&file, settings).unwrap();
        let root = root();
        let libraries = format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        let mut command = Command::new(root.join(PROGRAM));
        command.args(["-N", "-d", "1", "-f"]).arg(file);
        // Its shared memory goes by this name, which must not be that of another Squid.
        command.arg("-n").arg(format!("sdp{}", address.port()));
        command.env("LD_LIBRARY_PATH", root.join(libraries));
        command.current_dir("/").stderr(File::create(&log).unwrap());
        let mut process = Process::spawn(command);
        wait_until("Squid to listen", || {
            assert_eq!(process.exit_status(), None, "{}", text_of(&log, 0));
            TcpStream::connect(address).is_ok()
        });
        Self {
            address,
            process,
            _folder: folder,
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for Squid {
    /// If it were killed, it would leave its shared memory behind.
    fn drop(&mut self) {
        if self.process.exit_status().is_none() {
            self.process.signal(Signal::TERM);
            self.process.wait();
        }
    }
}

/// The system's, or else a folder with the packages unpacked: installing them would start a server.
fn root() -> PathBuf {
    if Path::new("/").join(PROGRAM).exists() {
        return "/".into();
    }
    let script = "apt-get download $(apt-get --simulate --no-install-recommends install squid \
                  | awk '/^Inst/ {print $2}') && for file in *.deb; do dpkg-deb -x $file .; done";
    cached("squid", script, |folder| {
        run_ok(Command::new("sh").args(["-c", script]).current_dir(folder));
    })
}
