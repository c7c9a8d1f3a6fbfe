#!/usr/bin/env python3
"""Copy a topic into SQLite: each point once, be it single or batched, JSON or Avro."""

import argparse
import gzip
import io
import json
import marshal
import sqlite3
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import fastavro
from confluent_kafka import Consumer, KafkaError, Message

# A repeat has the same id, which is a stream and a number, and the same content. The id
# alone is no proof: a processor may make two records of one, and keep its headers.
TABLES = """
CREATE TABLE IF NOT EXISTS points (
    stream TEXT, number INTEGER, checksum INTEGER,
    device_id, object_id, indicator_id, time, value,
    UNIQUE (stream, number, checksum));
CREATE TABLE IF NOT EXISTS unreadable (place TEXT, value BLOB, UNIQUE (place, value))"""
INSERT = "INSERT OR IGNORE INTO points VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
KEEP = "INSERT OR IGNORE INTO unreadable VALUES (?, ?)"
FIELDS = ("deviceId", "objectId", "indicatorId", "time", "value")
BULK_ROWS = 10_000
SDP_FIELDS = """
    deviceId:int deviceName:string deviceIp:string peerId:int objectId:int
    objectName:string objectDesc:string pluginId:int pluginName:string indicatorId:int
    indicatorName:string format:int value:string time:double clusterName:string
    peerIp:string objectType:string units:string"""

Point = dict[str, Any]
Id = tuple[str, int]
Row = tuple[object, ...]


def avro_schema(file: Path | None) -> Any:
    if file:
        return fastavro.parse_schema(json.loads(file.read_text()))
    pairs = (field.split(":") for field in SDP_FIELDS.split())
    fields = [{"name": name, "type": kind} for name, kind in pairs]
    return fastavro.parse_schema({"type": "record", "name": "point", "fields": fields})


def json_points(body: bytes) -> list[Point]:
    """A point, an array, an envelope or a point a line, plain or gzipped."""
    if body.startswith(b"\x1f\x8b"):
        body = gzip.decompress(body)
    try:
        value = json.loads(body.decode())
    except json.JSONDecodeError:
        value = [json.loads(line.decode()) for line in body.rstrip().split(b"\n")]
    if isinstance(value, dict):
        if value.keys() != {"Timestamp", "Events"}:
            return [value]
        value = value["Events"]
    if not isinstance(value, list) or not all(isinstance(it, dict) for it in value):
        raise ValueError("it is JSON, but not points")
    return value


def avro_point(body: bytes, schema: Any) -> Point:
    stream = io.BytesIO(body)
    point = fastavro.schemaless_reader(stream, schema, None)
    if stream.read(1) or not isinstance(point, dict):
        raise ValueError("it has another schema")
    # In a batch, the same point has its whole numbers without a fraction.
    return {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in point.items()
    }


def points_in(body: bytes, schema: Any) -> list[Point] | None:
    """None if it cannot be read. No first byte tells the formats apart, so each is tried."""
    # Confluent's prefix is a zero and a schema's id, in five bytes.
    for record in (body, body[5:]) if body.startswith(b"\0") else (body,):
        with suppress(Exception):
            return json_points(record)
        with suppress(Exception):
            return [avro_point(record, schema)]
    return None


def span(text: str) -> range:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def listed_ids(header: str) -> Iterator[Id | None]:
    """Each point's place in a list such as `sdp:0:10-19,25#0-9;+2`, if it has one."""
    for part in header.split(";"):
        if part.startswith("+"):
            yield from [None] * int(part)
            continue
        partition, _, runs = part.rpartition(":")
        for run in runs.split(","):
            offsets, _, indexes = run.partition("#")
            for offset in span(offsets):
                stream = f"{partition}:{offset}"
                yield from ((stream, index) for index in span(indexes or "0"))


def place_of(message: Message) -> str:
    return f"{message.topic()}:{message.partition()}:{message.offset()}"


def ids_in(message: Message, count: int) -> list[Id]:
    """A header that is missing, or that does not fit the points, is passed over."""
    headers: dict[str, Any] = dict(message.headers() or [])
    try:
        stream, start, size = (headers.get("sdp-batch-id") or b"").decode().split(":")
        first, fits = int(start), int(size) == count
    except ValueError:
        fits = False
    if not fits:
        stream, first = place_of(message), 0
    ids = [(stream, number) for number in range(first, first + count)]
    # What a source reads twice has two batch ids, but one place in the source's topic.
    # What another forwarder sends twice has two places there, but one id of its own.
    for name in ("sdp-source", "sdp-upstream"):
        if header := headers.get(name):
            with suppress(ValueError):
                pairs = zip(listed_ids(header.decode()), ids, strict=True)
                ids = [earlier or later for earlier, later in pairs]
    return ids


def checksum(point: Point) -> int:
    # This is twice as fast as any text. Version 2 gives equal points the same bytes.
    try:
        return zlib.crc32(marshal.dumps(point, 2))
    except ValueError:
        return zlib.crc32(ascii(point).encode())  # It has a logical type of Avro's.


def rows(message: Message, points: list[Point]) -> Iterator[Row]:
    for (stream, number), point in zip(ids_in(message, len(points)), points):
        yield (stream, number, checksum(point), *map(point.get, FIELDS))


def storable(value: object) -> object:
    """What SQLite has no type for, such as a very wide counter, becomes JSON text."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    is_narrow = isinstance(value, int) and value.bit_length() < 64
    if is_narrow or value is None or isinstance(value, float | bytes):
        return value
    return json.dumps(value, default=str)


def store(database: sqlite3.Connection, bulk: list[Row], unreadable: list[Row]) -> None:
    with database:
        database.executemany(KEEP, unreadable)
        try:
            database.executemany(INSERT, bulk)
        except (OverflowError, UnicodeError, sqlite3.ProgrammingError):
            # Looking at every value is slow, and seldom needed.
            database.executemany(INSERT, [tuple(map(storable, row)) for row in bulk])
    for place, _ in unreadable:
        advice = "it is kept in the table `unreadable`; for Avro, check --avro-schema"
        print(f"{place} holds no points that can be read: {advice}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers")
    parser.add_argument("topic")
    parser.add_argument("database")
    parser.add_argument("--group", default="to-sqlite")
    parser.add_argument("--avro-schema", type=Path, metavar="FILE")
    parser.add_argument("--points", type=int, help="stop after reading this many")
    args = parser.parse_args()

    schema = avro_schema(args.avro_schema)
    database = sqlite3.connect(args.database)
    database.executescript(TABLES)
    consumer = Consumer(
        {
            "bootstrap.servers": args.servers,
            "group.id": args.group,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "check.crcs": True,
            "fetch.queue.backoff.ms": 10,
        }
    )
    consumer.subscribe([args.topic])
    read, began = 0, 0.0
    while args.points is None or read < args.points:
        bulk: list[Row] = []
        unreadable: list[Row] = []
        while len(bulk) + len(unreadable) < BULK_ROWS and (
            messages := consumer.consume(100, 0.05)
        ):
            began = began or time.monotonic()
            for message in messages:
                if error := message.error():
                    print(f"{place_of(message)}: {error.str()}", file=sys.stderr)
                    if error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                        # After a damaged batch, the client may skip what follows.
                        store(database, bulk, unreadable)
                        consumer.close()
                        sys.exit("stopped, so as to commit past nothing unread")
                elif (points := points_in(message.value() or b"[]", schema)) is None:
                    unreadable.append((place_of(message), message.value()))
                else:
                    bulk.extend(rows(message, points))
        if bulk or unreadable:
            store(database, bulk, unreadable)
            # Only once everything that was read is stored.
            consumer.commit(asynchronous=False)
            read += len(bulk)
    print(json.dumps({"points": read, "seconds": time.monotonic() - began}))
    consumer.close()


if __name__ == "__main__":
    main()
