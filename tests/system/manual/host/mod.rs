//! A host on which the manual's examples run as they are written.
//!
//! It is a temporary folder, with mount, process and network namespaces of its own. So an example
//! uses the real paths and the default ports, yet changes nothing outside that folder, and reaches
//! no server but the tests' Kafka, as `broker-1:9092`. `bin/` has the commands that are stand-ins.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};

use regex::Regex;
use sdp_harness::{Certificates, Kafka, Process, binary, in_own_mount_namespace};
use tempfile::TempDir;

use super::pages::CHECKOUT;
use crate::listener::clients::SDP_SCHEMA;

/// Event Hubs needs this form, and any other secret may have it.
const SECRET: &str = "Endpoint=sb://a.example.net/;SharedAccessKeyName=n;SharedAccessKey=k";

pub struct Host {
    shell: Process,
    exit_codes: BufReader<ChildStdout>,
    scripts_run: usize,
    certificates: Certificates,
    root: TempDir,
}

impl Host {
    /// It can read the `tools` folders, the checkout and the machine's programs.
    pub fn boot(kafka: &Kafka, tools: &[PathBuf]) -> Self {
        let root = TempDir::with_prefix("sdp-host-").unwrap();
        let scripts = Path::new(CHECKOUT).join("tests/system/manual/host");
        let unshare = in_own_mount_namespace();
        let mut command = Command::new(unshare[0]);
        command.args(&unshare[1..]);
        command.args(["--pid", "--fork", "--kill-child", "python3"]);
        command.arg(scripts.join("network.py"));
        command.arg(kafka.address().port().to_string());
        command.arg(scripts.join("boot"));
        command.arg(binary()).arg(CHECKOUT).args(tools);
        command.current_dir(&root);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut shell = Process::spawn(command);
        Self {
            exit_codes: BufReader::new(shell.0.stdout.take().unwrap()),
            shell,
            scripts_run: 0,
            certificates: kafka.certificates(),
            root,
        }
    }

    /// Returns what the script printed, as an error unless it exited with 0.
    pub fn run(&mut self, script: &str) -> Result<String, String> {
        self.scripts_run += 1;
        let name = format!("/run/script-{}", self.scripts_run);
        self.write(&name, script);
        let mut code = String::new();
        let _ = writeln!(self.shell.0.stdin.as_mut().unwrap(), "{name}");
        self.exit_codes.read_line(&mut code).unwrap();
        let output = fs::read(self.path(&format!("{name}.output")));
        let output = output.expect("cannot boot a host: run as root or allow user namespaces");
        let output = String::from_utf8_lossy(&output).into_owned();
        match code.trim() {
            "0" => Ok(output),
            code => Err(format!("exit code {code} from\n{script}\n{output}")),
        }
    }

    /// Writes the service's configuration, and makes the files and variables that it names.
    pub fn configure(&self, yaml: &str) {
        let files = Regex::new(r"/etc/sdp-forwarder/[\w./-]*\w").unwrap();
        for file in files.find_iter(yaml).map(|it| it.as_str()) {
            let contents = match file.rsplit('.').next() {
                Some("pem" | "crt") => fs::read(&self.certificates.server_cert).unwrap(),
                Some("key") => fs::read(&self.certificates.server_key).unwrap(),
                Some("avsc") => fs::read(SDP_SCHEMA).unwrap(),
                Some("keytab") => vec![5, 2, 0],
                Some("json") => "{}".into(),
                _ => SECRET.into(),
            };
            self.write(file, contents);
        }
        let variables = Regex::new(r"\$\{(\w+)\}").unwrap();
        let names = variables.captures_iter(yaml);
        let lines = String::from_iter(names.map(|it| format!("{}='{SECRET}'\n", &it[1])));
        self.write("/etc/sdp-forwarder/environment", lines);
        self.write("/etc/sdp-forwarder/config.yml", yaml);
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), contents).unwrap();
    }

    fn path(&self, file: &str) -> PathBuf {
        self.root.path().join(file.trim_start_matches('/'))
    }
}

impl Drop for Host {
    /// The shell ends with its input, and the kernel then ends whatever an example left running.
    fn drop(&mut self) {
        drop(self.shell.0.stdin.take());
        let _ = self.shell.0.wait();
    }
}
