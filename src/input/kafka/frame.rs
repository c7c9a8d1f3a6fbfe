//! Reads size-prefixed requests, in bounded time and memory.

use std::time::Duration;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio::time::timeout;

use super::budget::{Budget, Reservation};
use super::complaints::Complaint;
use super::connection::Hangup;
use super::wire::SMALL_REQUEST_BYTES;
use sdp_formats::point::MAX_REQUEST_BYTES;

/// For a request or an answer to cross the network, once it has begun.
pub const TRANSFER_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Frame<'a> {
    pub bytes: Vec<u8>,
    _reservation: Reservation<'a>,
}

/// Without a `budget`, only a small request is taken.
pub async fn read<'a>(
    stream: &mut (impl AsyncBufRead + Unpin),
    idle_timeout: Duration,
    budget: Option<&'a Budget>,
) -> Result<Frame<'a>, Hangup> {
    if !matches!(
        timeout(idle_timeout, stream.fill_buf()).await,
        Ok(Ok([_, ..]))
    ) {
        return Err(Hangup::Quiet);
    }
    let size = transfer(stream.read_u32()).await? as usize;
    let limit = budget.map_or(SMALL_REQUEST_BYTES, |_| MAX_REQUEST_BYTES);
    if size > limit {
        return Err(oversized(size, limit));
    }
    // Merely announcing a large request reserves nothing.
    let mut bytes = Vec::new();
    transfer(fill(stream, &mut bytes, size.min(SMALL_REQUEST_BYTES))).await?;
    let mut reservation = Reservation::default();
    if let Some(budget) = budget.filter(|_| size > bytes.len()) {
        reservation = budget.reserve(size).await;
        transfer(fill(stream, &mut bytes, size)).await?;
    }
    Ok(Frame {
        bytes,
        _reservation: reservation,
    })
}

async fn fill(
    stream: &mut (impl AsyncBufRead + Unpin),
    bytes: &mut Vec<u8>,
    size: usize,
) -> std::io::Result<()> {
    let missing = size - bytes.len();
    bytes.reserve_exact(missing);
    let mut stream = stream.take(missing as u64);
    while bytes.len() < size {
        if stream.read_buf(bytes).await? == 0 {
            return Err(std::io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

pub async fn transfer<T>(io: impl Future<Output = std::io::Result<T>>) -> Result<T, Hangup> {
    match timeout(TRANSFER_TIMEOUT, io).await {
        Ok(result) => result.map_err(|_| Hangup::Quiet),
        Err(_) => Err(Hangup::because(
            Complaint::Slow,
            format_args!("it stalled for {TRANSFER_TIMEOUT:?} inside a request or an answer"),
        )),
    }
}

fn oversized(size: usize, limit: usize) -> Hangup {
    match &(size as u32).to_be_bytes() {
        [0x16, 0x03, ..] => Hangup::because(
            Complaint::Tls,
            "it speaks TLS; set forwarder.kafka.tls, or switch TLS off in the client",
        ),
        b"GET " | b"POST" | b"PUT " | b"HEAD" => Hangup::because(
            Complaint::Malformed,
            "it speaks HTTP, which belongs on forwarder.http.listen",
        ),
        _ => Hangup::because(
            Complaint::TooLarge,
            format_args!("a request of {size} bytes is over the limit of {limit}"),
        ),
    }
}
