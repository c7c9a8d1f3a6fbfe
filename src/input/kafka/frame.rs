//! Reads size-prefixed requests, in bounded time and memory.

use std::time::Duration;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio::time::timeout;

use super::complaints::{Complaint, Hangup};
use crate::input::memory::Claim;
use crate::input::port::Seat;

/// For a request or an answer to cross the network, once it has begun.
pub const TRANSFER_TIMEOUT: Duration = Duration::from_secs(30);
/// A frame of this size is part of its connection's memory, and waits for no more.
pub const FREE_BYTES: usize = 4 * 1024;

pub struct Frame {
    pub bytes: Vec<u8>,
    pub claim: Claim,
}

pub async fn read(
    stream: &mut (impl AsyncBufRead + Unpin),
    seat: &Seat,
    idle_timeout: Duration,
    limit: usize,
) -> Result<Frame, Hangup> {
    await_start(stream, seat, idle_timeout).await?;
    read_begun(stream, seat, limit).await
}

/// Waits for a request's first byte. It consumes nothing, so it may be cancelled.
pub async fn await_start(
    stream: &mut (impl AsyncBufRead + Unpin),
    seat: &Seat,
    idle_timeout: Duration,
) -> Result<(), Hangup> {
    seat.client.our_move();
    loop {
        match timeout(idle_timeout, stream.fill_buf()).await {
            Ok(Ok([_, ..])) => return Ok(()),
            // A producer would learn of the close only by losing its next batch.
            Err(_) if seat.client.has_produced() => {}
            _ => return Err(Hangup::Quiet),
        }
    }
}

pub async fn read_begun(
    stream: &mut (impl AsyncBufRead + Unpin),
    seat: &Seat,
    limit: usize,
) -> Result<Frame, Hangup> {
    seat.client.their_move();
    let size = transfer(stream.read_u32()).await? as usize;
    if size > limit {
        return Err(oversized(size, limit));
    }
    // Merely announcing a large request claims nothing.
    let (mut claim, mut bytes) = (seat.claim(), Vec::new());
    transfer(fill(stream, seat, &mut bytes, size.min(FREE_BYTES))).await?;
    if size > bytes.len() {
        // With room for the records' copy, most requests need not wait again while they hold some.
        claim.grow_toward(2 * size + size / 32).await;
        transfer(fill(stream, seat, &mut bytes, size)).await?;
    }
    seat.client.our_move();
    Ok(Frame { bytes, claim })
}

async fn fill(
    stream: &mut (impl AsyncBufRead + Unpin),
    seat: &Seat,
    bytes: &mut Vec<u8>,
    size: usize,
) -> std::io::Result<()> {
    // A request that will be whole before its time is up is not slow, whatever its link.
    let timely_pace = size as u64 / TRANSFER_TIMEOUT.as_secs();
    let missing = size - bytes.len();
    bytes.reserve_exact(missing);
    let mut stream = stream.take(missing as u64);
    while bytes.len() < size {
        match stream.read_buf(bytes).await? {
            0 => return Err(std::io::ErrorKind::UnexpectedEof.into()),
            count => seat.client.received_against(count, timely_pace),
        }
    }
    Ok(())
}

pub async fn transfer<T>(io: impl Future<Output = std::io::Result<T>>) -> Result<T, Hangup> {
    match timeout(TRANSFER_TIMEOUT, io).await {
        Ok(result) => result.map_err(|_| Hangup::Quiet),
        Err(_) => Err(Hangup::because(
            Complaint::Slow,
            format_args!(
                "it stalled for {TRANSFER_TIMEOUT:?} in the middle of a request or a response; \
                 check the client and its network"
            ),
        )),
    }
}

fn oversized(size: usize, limit: usize) -> Hangup {
    match &(size as u32).to_be_bytes() {
        [0x16, 0x03, ..] => Hangup::because(
            Complaint::Tls,
            "it uses TLS, but this listener does not; set forwarder.kafka.tls, or switch TLS off \
             in the client",
        ),
        b"GET " | b"POST" | b"PUT " | b"HEAD" => Hangup::because(
            Complaint::Malformed,
            "it sent HTTP to the Kafka port; send HTTP to the address in forwarder.http.listen",
        ),
        _ => Hangup::because(
            Complaint::TooLarge,
            format_args!("a request of {size} bytes is over the limit of {limit} bytes"),
        ),
    }
}
