//! Whether the service could take points on this machine: its folder, ports and certificates.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::Path;

use bytesize::ByteSize;
use rustix::fs::{Access, access};
use sdp_engine::Layout;
use sdp_storage::{Disk, OsDisk};
use socket2::{Domain, Socket, Type};

use super::account::Account;
use super::finding::{Finding, Outcome};
use crate::certificate::Certificate;
use crate::config::written_paths::WrittenPath;
use crate::config::{Config, DEFAULT_QUEUE_DIR, KafkaListener, written_paths};
use crate::host::folders;
use crate::process::SOCKET_NAME;

/// The unit's `ProtectHome` and `PrivateTmp`.
const HIDDEN_BY_THE_UNIT: [&str; 5] = ["/home", "/root", "/run/user", "/tmp", "/var/tmp"];

pub(super) fn check(config: &Config, layout: &Layout, account: &Account) -> Vec<Finding> {
    let dir = &config.queue_dir;
    // systemd makes this one.
    let is_made_later = account.is_packaged && dir == Path::new(DEFAULT_QUEUE_DIR) && !dir.exists();
    let usable = if is_made_later {
        Ok(())
    } else {
        queue_folder(dir)
    };
    let usable = usable.and_then(|()| space(config, layout));
    let mut findings = vec![Finding::new("forwarder.queue.dir", usable)];

    let written = written_paths::of(config).into_iter();
    let written = written.map(|it| Finding::new(it.path.display(), may_write(&it, account)));
    let read =
        (config.origin.files.paths()).map(|it| Finding::new(it.display(), may_see(it, account)));
    findings.extend(
        written
            .chain(read)
            .filter(|it| it.outcome != Ok(Vec::new())),
    );

    if let Some(http) = &config.http {
        let outcome = port(http.listen, dir, account);
        findings.push(Finding::new("forwarder.http", outcome));
    }
    if let Some(metrics) = &config.metrics {
        let outcome = port(metrics.listen, dir, account);
        findings.push(Finding::new("forwarder.http.metrics-listen", outcome));
    }
    if let Some(kafka) = &config.kafka {
        let outcome = port(kafka.listen, dir, account)
            .and_then(|warnings| Ok([warnings, name_in_certificate(kafka)?].concat()));
        findings.push(Finding::new("forwarder.kafka", outcome));
    }
    for certificate in Certificate::all_in(&config.origin.files) {
        let outcome = certificate.check_dates().map(Vec::from_iter);
        findings.push(Finding::new(certificate.path.display(), outcome));
    }
    findings
}

/// Under systemd, most of the file system is read-only for the service alone.
fn may_write(written: &WrittenPath, account: &Account) -> Outcome {
    let root = account.service.as_ref().map_or("/".into(), |it| it.root());
    written.check_mount(&root)?;
    let is_unknown = account.is_packaged && account.service.is_none();
    if is_unknown && !written.path.starts_with(DEFAULT_QUEUE_DIR) {
        return Ok(vec![format!(
            "the systemd unit lets the service write only to {DEFAULT_QUEUE_DIR}. {}, if you have \
             not done so already",
            written.advice()
        )]);
    }
    Ok(Vec::new())
}

fn may_see(file: &Path, account: &Account) -> Outcome {
    let is_hidden = match &account.service {
        Some(service) => !service
            .root()
            .join(file.strip_prefix("/").unwrap_or(file))
            .exists(),
        None => account.is_packaged && HIDDEN_BY_THE_UNIT.iter().any(|it| file.starts_with(it)),
    };
    let cause = "systemd hides this folder from the service; put the file in /etc/sdp-forwarder";
    match (is_hidden, &account.service) {
        (false, _) => Ok(Vec::new()),
        (true, Some(_)) => Err(cause.into()),
        (true, None) => Ok(vec![format!("unless a drop-in says otherwise, {cause}")]),
    }
}

fn queue_folder(dir: &Path) -> Result<(), String> {
    let fault = |path: &Path, cause: &dyn std::fmt::Display| {
        format!(
            "cannot write to {}: {cause}; give all of the queue folder to the service's user, \
             with `chown -R`, or name a folder that it owns",
            path.display()
        )
    };
    let existing = dir.ancestors().find(|it| it.symlink_metadata().is_ok());
    let existing = existing.unwrap_or(dir);
    // Permissions do not tell of a file system that takes no files.
    let probe = existing.join(format!(".sdp-forwarder-check-{}", std::process::id()));
    (File::create_new(&probe).and_then(|_| fs::remove_file(&probe)))
        .map_err(|cause| fault(existing, &cause))?;

    // A run as root leaves what the service cannot use.
    let queues = dir.join("queues");
    let each = folders(&queues).into_iter().map(|name| queues.join(name));
    for folder in each.chain([queues.clone()]).filter(|it| it.exists()) {
        access(
            &folder,
            Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK,
        )
        .map_err(|cause| fault(&folder, &cause))?;
    }
    Ok(())
}

fn space(config: &Config, layout: &Layout) -> Outcome {
    let dir = &config.queue_dir;
    let Some(space) = dir.ancestors().find_map(|it| OsDisk.space(it).ok()) else {
        return Ok(Vec::new());
    };
    let (mut kept_free, mut wanted) = (0, 0_u64);
    for (publisher, queue) in config.publishers.iter().zip(&layout.queues) {
        kept_free = kept_free.max(publisher.queue.min_free.bytes_of(space.total_bytes));
        let files = OsDisk.list(&dir.join("queues").join(queue.folder()));
        let held: u64 = files.iter().flatten().map(|(_, bytes)| bytes).sum();
        wanted = wanted.saturating_add(publisher.queue.max_bytes.saturating_sub(held));
    }
    match space.free_bytes.saturating_sub(kept_free) {
        0 => Err(format!(
            "its disk has {} free and min-free is {}, so no point would fit; free some space, or \
             lower min-free",
            ByteSize(space.free_bytes),
            ByteSize(kept_free)
        )),
        room if room < wanted => Ok(vec![format!(
            "max-bytes lets the queues grow by {}, but the disk has room for {}, so in an outage \
             the disk fills first; lower max-bytes, or use a larger disk",
            ByteSize(wanted),
            ByteSize(room)
        )]),
        _ => Ok(Vec::new()),
    }
}

/// Binds without listening, so no sender can connect to us by mistake.
fn port(address: SocketAddr, queue_dir: &Path, account: &Account) -> Outcome {
    let bound = Socket::new(Domain::for_address(address), Type::STREAM, None).and_then(|socket| {
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())
    });
    let Err(cause) = bound else {
        return Ok(Vec::new());
    };
    let is_taken = cause.kind() == ErrorKind::AddrInUse;
    match &account.service {
        Some(service) if service.listening_ports().contains(&address.port()) => Ok(Vec::new()),
        // A service of another user's is hidden from us.
        None if is_taken && UnixStream::connect(queue_dir.join(SOCKET_NAME)).is_ok() => {
            Ok(vec![format!(
                "{address} is in use, probably by the running service"
            )])
        }
        _ if cause.kind() == ErrorKind::PermissionDenied => Ok(vec![format!(
            "the service can listen on {address} only with CAP_NET_BIND_SERVICE or an inherited socket"
        )]),
        _ => Err(format!(
            "cannot listen on {address}: {cause}; choose a free port and an address of this host"
        )),
    }
}

/// A client checks the certificate against the address that the listener gives it.
fn name_in_certificate(kafka: &KafkaListener) -> Outcome {
    let Some(certificate) = (kafka.tls.as_ref()).and_then(|it| Certificate::of(&it.chain)) else {
        return Ok(Vec::new());
    };
    let (path, ip) = (certificate.path.display(), kafka.listen.ip());
    match &kafka.advertise {
        Some((host, _)) if !certificate.is_for(host) => Err(format!(
            "`advertise` sends clients to {host}, but the certificate {path} is not valid for that \
             name; set `advertise` to a name in the certificate, or get a certificate for {host}"
        )),
        None if !certificate.is_for(&ip.to_string()) => Ok(vec![format!(
            "without `advertise`, clients are sent to the IP address that they connected to; make \
             sure that the certificate {path} is valid for that address, or set `advertise` to a \
             name in the certificate"
        )]),
        _ => Ok(Vec::new()),
    }
}
