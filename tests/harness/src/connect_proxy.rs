//! Debian's Tinyproxy on loopback, as a site's only way out.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use tempfile::TempDir;

use crate::forwarder::{tail, text_of};
use crate::tools::debian_program;
use crate::{Process, free_port, wait_until};

/// It wants a password, and allows nothing but `CONNECT` to one port of `localhost`.
pub struct ConnectProxy {
    pub address: SocketAddr,
    _process: Process,
    folder: TempDir,
}

impl ConnectProxy {
    pub const USERNAME: &str = "appliance";
    pub const PASSWORD: &str = "tunnel-secret.7";

    pub fn to(port: u16) -> Self {
        let folder = TempDir::with_prefix("tinyproxy-").unwrap();
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        // Any other method has a whole URL, which does not match.
        let allowed = folder.path().join("allowed");
        fs::write(&allowed, format!("^localhost:{port}$\n")).unwrap();
        let settings = format!(
            "Listen 127.0.0.1\nPort {}\nLogLevel Connect\nBasicAuth {} {}\nConnectPort {port}\n\
             Filter {allowed:?}\nFilterURLs Yes\nFilterDefaultDeny Yes\n",
            address.port(),
            Self::USERNAME,
            Self::PASSWORD
        );
        fs::write(folder.path().join("settings"), settings).unwrap();
        let log = File::create(folder.path().join("log")).unwrap();
        let mut command = Command::new(debian_program("tinyproxy", ["tinyproxy-bin", "tinyproxy"]));
        command.args(["-d", "-c", "settings"]);
        command.current_dir(folder.path());
        command.stdout(log.try_clone().unwrap()).stderr(log);
        let mut process = Process::spawn(command);
        wait_until("Tinyproxy to listen", || {
            let log = || text_of(&folder.path().join("log"), 0);
            assert_eq!(process.exit_status(), None, "{}", log());
            TcpStream::connect(address).is_ok()
        });
        Self {
            address,
            _process: process,
            folder,
        }
    }

    /// As `HTTPS_PROXY` takes it.
    pub fn url_with_login(&self) -> String {
        let (username, password) = (Self::USERNAME, Self::PASSWORD);
        format!("http://{username}:{password}@{}", self.address)
    }

    /// How many it has opened so far.
    pub fn tunnels(&self) -> u64 {
        self.log().matches("Established connection to host").count() as u64
    }

    fn log(&self) -> String {
        text_of(&self.folder.path().join("log"), 0)
    }
}

impl Drop for ConnectProxy {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- end of Tinyproxy's log ---\n{}", tail(&self.log()));
        }
    }
}
