"""Usage: FOLDER POINTS ENGINE...

Fail unless each engine's rows of the lake give back exactly the points, known by `id`.
"""

import json
import sys
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow.parquet
from engines import ENGINES, Row

SUFFIXES = ("__string", "__long", "__double", "__boolean", "__json")
NO_FIELDS = ("year", "month", "day", "_sdp_time", "_sdp_stream", "_sdp_number")


def parse(text: str) -> Any:
    return json.loads(text, parse_float=Decimal)


def is_same(sent: object, found: object) -> bool:
    if isinstance(found, float) and not isinstance(sent, bool):
        # A double gives a number back if it prints as that, with as many digits.
        number = Decimal(str(sent))
        digits = len(number.normalize().as_tuple().digits)
        printed = (Decimal(repr(found)), Decimal(f"{found:.{digits - 1}e}"))
        return number in (*printed, Decimal(found))
    return sent == found and isinstance(sent, bool) == isinstance(found, bool)


def point_of(row: Row, json_columns: set[str]) -> Row:
    """A sibling has the original, and the field's own column then at most its nearest double."""
    point: Row = {}
    for name in sorted(row, key=lambda name: name.endswith(SUFFIXES)):
        value = row[name]
        if value is None or name in NO_FIELDS:
            continue
        if name == "_sdp_rest":
            point |= parse(value)
            continue
        field = name.rpartition("__")[0] if name.endswith(SUFFIXES) else name
        field = field.removeprefix("_sdp_")
        value = parse(value) if name in json_columns else value
        if field in point:
            is_nearest = isinstance(point[field], float) and point[field] == float(
                value
            )
            assert is_nearest, f"{field} is in two columns of {row}"
        point[field] = value
    return point


def main() -> None:
    folder, points, *engines = sys.argv[1:]
    sent = {it["id"]: it for it in map(parse, Path(points).read_text().splitlines())}
    types: dict[str, tuple[object, bool]] = {}
    for file in Path(folder).glob("**/*.parquet"):
        footer = pyarrow.parquet.read_metadata(file)
        as_json = json.loads(footer.metadata[b"sdp.json_columns"])
        for column in footer.schema.to_arrow_schema():
            own = (column.type, column.name in as_json)
            assert types.setdefault(column.name, own) == own, f"{column} in {file}"
    json_columns = {name for name, (_, is_json) in types.items() if is_json}
    for engine in engines:
        rows = [point_of(row, json_columns) for row in ENGINES[engine](Path(folder))]
        assert len(rows) == len({row["id"] for row in rows}) == len(sent), engine
        for found in rows:
            point = {k: v for k, v in sent[found["id"]].items() if v is not None}
            is_whole = point.keys() == found.keys()
            is_exact = is_whole and all(is_same(point[k], found[k]) for k in point)
            assert is_exact, f"{engine}: sent {point}, found {found}"
        print(f"{engine}: {len(rows)} rows, {len(types)} columns")


if __name__ == "__main__":
    main()
