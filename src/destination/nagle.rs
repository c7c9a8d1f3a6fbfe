//! The AMQP and Pulsar clients hide their sockets and leave Nagle's algorithm on. The tail of a
//! send then waits for the peer's delayed ACK, 40 ms or more, and so does its receipt.

use std::fs;
use std::mem::ManuallyDrop;
use std::net::TcpStream;
use std::os::fd::{FromRawFd, RawFd};

/// On every TCP socket of the process, none of which gains from it. A failure costs only speed.
pub(super) fn turn_off() {
    let entries = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    for fd in entries.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok()) {
        // SAFETY: it is never closed, read or written through this handle. If it is no TCP
        // socket, or has been closed since, the call fails and changes nothing.
        let socket = ManuallyDrop::new(unsafe { TcpStream::from_raw_fd(fd) });
        let _ = socket.set_nodelay(true);
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn it_reaches_a_socket_that_it_was_not_given() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        turn_off();
        assert!(socket.nodelay().unwrap());
    }
}
