"""Runs a command on a network of its own, from which only the tests' Kafka can be reached.

Usage: network.py KAFKA_PORT COMMAND... There, Kafka has its usual port too.
"""

import contextlib
import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Thread

CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 1
KAFKA_PORT = int(sys.argv[1])


def enter_new_network() -> list[socket.socket]:
    """Moves only the calling thread, and returns the sockets that stand for Kafka."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
        sys.exit(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    return [socket.create_server(("127.0.0.1", port)) for port in (9092, KAFKA_PORT)]


def copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def relay(listener: socket.socket) -> None:
    while True:
        client, _ = listener.accept()
        kafka = socket.create_connection(("127.0.0.1", KAFKA_PORT))
        for ends in (client, kafka), (kafka, client):
            Thread(target=copy, args=ends, daemon=True).start()


with ThreadPoolExecutor(max_workers=1) as inside:
    for entrance in inside.submit(enter_new_network).result():
        Thread(target=relay, args=[entrance], daemon=True).start()
    sys.exit(inside.submit(subprocess.call, sys.argv[2:]).result())
