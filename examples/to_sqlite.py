#!/usr/bin/env python3
"""Copy a topic into SQLite, whether its messages are single points or batches."""

import argparse
import gzip
import json
import sqlite3
import sys
import time
from collections.abc import Iterator

from confluent_kafka import Consumer, Message

# A stream and a number never name two points, so a resend is a conflict to ignore.
# Records that did not pass through the forwarder have neither, and never conflict.
TABLE = """CREATE TABLE IF NOT EXISTS points (
    stream TEXT, number INTEGER, device_id, object_id, indicator_id, time, value,
    UNIQUE (stream, number))"""
INSERT = "INSERT OR IGNORE INTO points VALUES (?, ?, ?, ?, ?, ?, ?)"
FIELDS = ("deviceId", "objectId", "indicatorId", "time", "value")
BULK_ROWS = 10_000

Row = tuple[object, ...]


def storable(value: object) -> object:
    """A counter too wide for SQLite becomes text."""
    return str(value) if isinstance(value, int) and value.bit_length() > 63 else value


def store(database: sqlite3.Connection, bulk: list[Row]) -> None:
    try:
        with database:
            database.executemany(INSERT, bulk)
    except OverflowError:
        # Looking at every value is slow, and seldom needed.
        with database:
            database.executemany(INSERT, [tuple(map(storable, row)) for row in bulk])


def points_in(body: bytes) -> list[dict[str, object]]:
    """A point, an array, an envelope or a point a line, plain or gzipped."""
    if body.startswith(b"\x1f\x8b"):
        body = gzip.decompress(body)
    try:
        value = json.loads(body.decode())
    except json.JSONDecodeError:
        value = [json.loads(line.decode()) for line in body.splitlines() if line]
    points = value.get("Events", [value]) if isinstance(value, dict) else value
    if not isinstance(points, list) or not all(isinstance(p, dict) for p in points):
        raise ValueError
    return points


def rows(message: Message) -> Iterator[Row]:
    try:
        points = points_in(message.value() or b"[]")
    except (ValueError, OSError, EOFError):
        place = f"partition {message.partition()}, offset {message.offset()}"
        advice = "if it is Avro, set enable-batching, which sends it as JSON"
        print(f"skipped {place}: it is not JSON points; {advice}", file=sys.stderr)
        return
    batch_id = dict(message.headers() or []).get("sdp-batch-id")
    stream, first, _ = batch_id.decode().split(":") if batch_id else (None, 0, 0)
    for number, point in enumerate(points, int(first)):
        yield (stream, number, *map(point.get, FIELDS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers")
    parser.add_argument("topic")
    parser.add_argument("database")
    parser.add_argument("--group", default="to-sqlite")
    parser.add_argument("--points", type=int, help="stop after reading this many")
    args = parser.parse_args()

    database = sqlite3.connect(args.database)
    database.execute(TABLE)
    consumer = Consumer(
        {
            "bootstrap.servers": args.servers,
            "group.id": args.group,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "fetch.queue.backoff.ms": 10,
        }
    )
    consumer.subscribe([args.topic])
    read, began = 0, 0.0
    while args.points is None or read < args.points:
        bulk: list[Row] = []
        while len(bulk) < BULK_ROWS and (messages := consumer.consume(100, 0.05)):
            began = began or time.monotonic()
            for message in messages:
                if message.error():
                    print(message.error(), file=sys.stderr)
                else:
                    bulk.extend(rows(message))
        if bulk:
            store(database, bulk)
            # Only once the rows are stored.
            consumer.commit(asynchronous=False)
            read += len(bulk)
    print(json.dumps({"points": read, "seconds": time.monotonic() - began}))
    consumer.close()


if __name__ == "__main__":
    main()
