//! MIT Kerberos' KDC, with a realm that has a broker and a client.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use super::node::{Plan, free_address};
use crate::{Process, run_ok, wait_until};

const BROKER: &str = "kafka/127.0.0.1@EXAMPLE.TEST";

pub struct Kdc {
    _process: Process,
    folder: TempDir,
}

impl Kdc {
    pub const CLIENT: &str = "sdp@EXAMPLE.TEST";

    /// Its tickets cannot be renewed.
    pub fn start(ticket_lifetime: Duration) -> Self {
        let folder = TempDir::with_prefix("sdp-kdc-").unwrap();
        let (dir, address) = (folder.path().display(), free_address());
        // The harness holds the UDP port of the same number.
        let settings = format!(
            "[libdefaults]
             default_realm = EXAMPLE.TEST
             udp_preference_limit = 1
             dns_lookup_kdc = false
             dns_canonicalize_hostname = false
             rdns = false
             clockskew = 5
             [realms]
             EXAMPLE.TEST = {{
               kdc = {address}
               kdc_listen = \"\"
               kdc_tcp_listen = {address}
               database_name = {dir}/principals
               key_stash_file = {dir}/stash
               max_life = {}s
             }}
             [logging]
             default = FILE:{dir}/log\n",
            ticket_lifetime.as_secs()
        );
        let settings: Vec<_> = settings.lines().map(str::trim).collect();
        let file = folder.path().join("krb5.conf");
        fs::write(&file, settings.join("\n") + "\n").unwrap();
        let tool = |name: &str| {
            let mut command = Command::new(format!("/usr/sbin/{name}"));
            command.env("KRB5_CONFIG", &file);
            command.env("KRB5_KDC_PROFILE", &file);
            command
        };
        run_ok(tool("kdb5_util").args(["create", "-s", "-P", "master"]));
        for (principal, keytab) in [(BROKER, "broker"), (Self::CLIENT, "client")] {
            let keytab = format!("{dir}/{keytab}.keytab");
            run_ok(tool("kadmin.local").args(["addprinc", "-randkey", principal]));
            run_ok(tool("kadmin.local").args(["ktadd", "-k", &keytab, principal]));
        }
        let mut server = tool("krb5kdc");
        server.arg("-n").stderr(Stdio::null());
        let mut process = Process::spawn(server);
        wait_until("the KDC to listen", || {
            let log = || fs::read_to_string(folder.path().join("log"));
            assert_eq!(process.exit_status(), None, "{:?}", log());
            TcpStream::connect(address).is_ok()
        });
        Self {
            _process: process,
            folder,
        }
    }

    pub fn client_keytab(&self) -> PathBuf {
        self.path("client.keytab")
    }

    /// What a client needs in its environment.
    pub fn env(&self) -> [(&str, PathBuf); 2] {
        [
            ("KRB5_CONFIG", self.path("krb5.conf")),
            ("KRB5CCNAME", self.path("tickets")),
        ]
    }

    /// How many tickets for the broker it has issued.
    pub fn broker_tickets(&self) -> usize {
        let log = fs::read_to_string(self.path("log")).unwrap();
        let is_issue = |line: &&str| line.contains("ISSUE") && line.contains(BROKER);
        log.lines().filter(is_issue).count()
    }

    pub(super) fn broker_plan(&self) -> Plan {
        let (settings, keytab) = (self.path("krb5.conf"), self.path("broker.keytab"));
        Plan {
            settings: format!(
                "sasl.kerberos.service.name=kafka\n\
                 listener.name.login.sasl.enabled.mechanisms=GSSAPI\n\
                 listener.name.login.gssapi.sasl.jaas.config=\
                 com.sun.security.auth.module.Krb5LoginModule required isInitiator=false \
                 useKeyTab=true storeKey=true keyTab={keytab:?} principal={BROKER:?};\n"
            ),
            jvm_flags: vec![format!("-Djava.security.krb5.conf={}", settings.display())],
            ..Plan::alone()
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}
