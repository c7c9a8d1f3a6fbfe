//! The Unix socket in the queue folder. Only the service's user and root may open it.
//!
//! A request is one line of JSON. The answer is a run of frames: a kind, a 4-byte length and that
//! many bytes.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use socket2::{Domain, SockAddr, Type};
use tokio::net::UnixListener;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::Command;
use super::execute::execute;
use super::output::Output;
use super::reload::{Reloader, Reloads};
use crate::logging::Throttle;
use crate::process::SOCKET_NAME as NAME;
use crate::status::Monitor;
use sdp_engine::WrongUsage;

const MAX_CLIENTS: usize = 32;
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const MAX_FRAME_BYTES: usize = 1 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// Someone may be reading an export in a pager.
const READER_TIMEOUT: Duration = Duration::from_secs(3600);
const SERVICE_TIMEOUT: Duration = Duration::from_secs(90);
/// A service that is merely busy greets within the first; one that lets both pass is frozen.
const GREETING_TIMEOUTS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(6)];
pub(super) const FROZEN: &str = "the service is running, but does not answer; it may be frozen, \
    so see its log and restart it";
const RETRY_PERIOD: Duration = Duration::from_secs(1);

const RESULT: u8 = b'r';
const WARNING: u8 = b'w';
const PROGRESS: u8 = b'p';
const DONE: u8 = b'0';
const FAILED: u8 = b'1';
const WRONG_USAGE: u8 = b'2';

/// A socket's path may have only 107 bytes, so it is reached through its open folder.
fn by_short_path<T>(dir: &Path, action: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(dir)?;
    action(Path::new(&format!(
        "/proc/self/fd/{}/{NAME}",
        folder.as_raw_fd()
    )))
}

/// The service's end, which is removed on drop. The caller must hold the folder's lock.
pub struct Socket {
    path: PathBuf,
    _accepting: AbortOnDropHandle<()>,
}

impl Socket {
    /// A socket that cannot be made, as on a full disk, is tried again and stops nothing.
    pub fn serve(dir: &Path, monitor: &Monitor, reloads: &Reloads) -> Self {
        let (path, dir, monitor) = (dir.join(NAME), dir.to_owned(), monitor.clone());
        let (mut listener, reloader) = (bind(&dir), reloads.reloader());
        let accepting = async move {
            let complaints = Throttle::new(Duration::from_secs(600));
            loop {
                let error = match listener {
                    Ok(listener) => accept(&listener, &monitor, &reloader).await,
                    Err(error) => error,
                };
                if complaints.ready().is_some() {
                    warn!(
                        "`admin` cannot reach the service through {}: {error}",
                        dir.join(NAME).display()
                    );
                }
                tokio::time::sleep(RETRY_PERIOD).await;
                listener = bind(&dir);
            }
        };
        Self {
            path,
            _accepting: AbortOnDropHandle::new(tokio::spawn(accepting)),
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn bind(dir: &Path) -> io::Result<UnixListener> {
    by_short_path(dir, |path| {
        let _ = fs::remove_file(path);
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        Ok(listener)
    })
}

async fn accept(listener: &UnixListener, monitor: &Monitor, reloader: &Arc<Reloader>) -> io::Error {
    let seats = Arc::new(Semaphore::new(MAX_CLIENTS));
    loop {
        let seat = seats.clone().acquire_owned().await;
        let stream = match listener
            .accept()
            .await
            .and_then(|(stream, _)| stream.into_std())
        {
            Ok(stream) => stream,
            Err(error) => return error,
        };
        let (monitor, reloader) = (monitor.clone(), reloader.clone());
        tokio::task::spawn_blocking(move || {
            // An error here is a client that left.
            let _ = answer(stream, &monitor, &reloader);
            drop(seat);
        });
    }
}

fn answer(stream: UnixStream, monitor: &Monitor, reloader: &Reloader) -> io::Result<()> {
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    stream.set_write_timeout(Some(READER_TIMEOUT))?;
    let mut request = String::new();
    BufReader::new(&stream)
        .take(MAX_REQUEST_BYTES)
        .read_line(&mut request)?;
    let mut client = Client(stream);
    let outcome = serde_json::from_str(&request)
        .context("the running service does not know this command; restart it after an upgrade")
        .and_then(|command| {
            execute(monitor, Some(reloader), &command, &mut client)?.finish(&mut client)
        });
    match outcome {
        Ok(()) => client.send(DONE, &[]),
        Err(error) if error.is::<WrongUsage>() => {
            client.send(WRONG_USAGE, error.to_string().as_bytes())
        }
        Err(error) => client.send(FAILED, format!("{error:#}").as_bytes()),
    }
}

struct Client(UnixStream);

impl Client {
    fn send(&mut self, kind: u8, payload: &[u8]) -> io::Result<()> {
        let [a, b, c, d] = (payload.len() as u32).to_le_bytes();
        self.0.write_all(&[kind, a, b, c, d])?;
        self.0.write_all(payload)
    }
}

impl Output for Client {
    fn result(&mut self, bytes: &[u8]) -> io::Result<()> {
        bytes
            .chunks(MAX_FRAME_BYTES)
            .try_for_each(|chunk| self.send(RESULT, chunk))
    }
}

impl sdp_engine::Observer for Client {
    fn warning(&mut self, text: &str) -> io::Result<()> {
        self.send(WARNING, text.as_bytes())
    }

    fn progress(&mut self, points_done: u64, points: u64) -> io::Result<()> {
        self.send(PROGRESS, &serde_json::to_vec(&(points_done, points))?)
    }
}

pub(super) fn connect(dir: &Path) -> io::Result<UnixStream> {
    let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
    // This also bounds the wait behind others that a frozen service has not accepted.
    socket.set_write_timeout(Some(GREETING_TIMEOUTS[0]))?;
    by_short_path(dir, |path| socket.connect(&SockAddr::unix(path)?))?;
    Ok(socket.into())
}

pub(super) fn is_served(dir: &Path) -> bool {
    dir.join(NAME).exists() && connect(dir).is_ok()
}

/// An empty request, which every version refuses at once. A real one would be carried out when a
/// frozen service thaws, long after we have said that it was not.
fn greet(mut stream: UnixStream, out: &mut dyn Output) -> anyhow::Result<()> {
    let mut is_heard_within = |timeout| {
        let heard = (stream.set_read_timeout(Some(timeout)))
            .and_then(|()| stream.write_all(b"\n"))
            .and_then(|()| stream.read(&mut [0]));
        !heard.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    };
    if !is_heard_within(GREETING_TIMEOUTS[0]) {
        out.warning("the service does not answer; still trying")?;
        ensure!(is_heard_within(GREETING_TIMEOUTS[1]), FROZEN);
    }
    Ok(())
}

/// Has the service carry out the command.
pub(super) fn ask(
    dir: &Path,
    first: UnixStream,
    command: &Command,
    out: &mut dyn Output,
) -> anyhow::Result<()> {
    let lost = |cause: io::Error| {
        anyhow!("the service stopped answering ({cause}); see its log, and try again")
    };
    greet(first, out)?;
    let mut stream = connect(dir).map_err(lost)?;
    stream.set_read_timeout(Some(SERVICE_TIMEOUT))?;
    writeln!(stream, "{}", serde_json::to_string(command)?).map_err(lost)?;
    let (mut stream, mut header, mut payload) = (BufReader::new(stream), [0; 5], Vec::new());
    loop {
        stream.read_exact(&mut header).map_err(lost)?;
        let [kind, length @ ..] = header;
        payload.resize(MAX_FRAME_BYTES.min(u32::from_le_bytes(length) as usize), 0);
        stream.read_exact(&mut payload).map_err(lost)?;
        let text = || String::from_utf8_lossy(&payload).into_owned();
        match kind {
            RESULT => out.result(&payload)?,
            WARNING => out.warning(&text())?,
            PROGRESS => {
                let (points_done, points) = serde_json::from_slice(&payload)?;
                out.progress(points_done, points)?;
            }
            DONE => return Ok(()),
            WRONG_USAGE => bail!(WrongUsage(text())),
            _ => bail!(text()),
        }
    }
}
