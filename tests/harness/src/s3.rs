//! S3Proxy, a server of S3's protocol that checks signatures and keeps its objects in memory.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::Command;

use tempfile::TempDir;

use crate::forwarder::{tail, text_of};
use crate::{Process, maven_jars, wait_until};

const POM: &str = include_str!("../s3/pom.xml");

pub struct S3 {
    pub address: SocketAddr,
    _server: Process,
    _folder: TempDir,
}

impl S3 {
    pub const ACCESS_KEY: &str = "forwarder";
    pub const SECRET: &str = "right-secret";
    pub const BUCKET: &str = "points";

    /// Returns once the server has the bucket.
    pub fn start(port: u16) -> Self {
        let address = SocketAddr::from(([127, 0, 0, 1], port));
        let folder = TempDir::with_prefix("sdp-s3-").unwrap();
        let settings = [
            &format!("s3proxy.endpoint=http://{address}"),
            "s3proxy.authorization=aws-v4",
            &format!("s3proxy.identity={}", Self::ACCESS_KEY),
            &format!("s3proxy.credential={}", Self::SECRET),
            "jclouds.provider=transient",
        ];
        fs::write(folder.path().join("settings"), settings.join("\n")).unwrap();
        let log_path = folder.path().join("log");
        let log = File::create(&log_path).unwrap();
        let mut java = Command::new("java");
        java.args(["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"])
            .args(["-XX:-UsePerfData", "-cp"])
            .arg(maven_jars("s3", POM).join("*"))
            .args(["org.gaul.s3proxy.Main", "--properties", "settings"])
            .current_dir(&folder)
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        let mut server = Process::spawn(java);
        wait_until("the bucket", || {
            let has_ended = server.exit_status().is_some();
            assert!(!has_ended, "{}", tail(&text_of(&log_path, 0)));
            create_bucket(address)
        });
        Self {
            address,
            _server: server,
            _folder: folder,
        }
    }
}

fn create_bucket(address: SocketAddr) -> bool {
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--max-time", "60", "--noproxy", "*"])
        .args(["--aws-sigv4", "aws:amz:us-east-1:s3"])
        .args(["--user", &format!("{}:{}", S3::ACCESS_KEY, S3::SECRET)])
        .args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"])
        .args(["--request", "PUT"])
        .arg(format!("http://{address}/{}", S3::BUCKET));
    curl.output().unwrap().status.success()
}
