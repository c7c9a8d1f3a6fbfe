"""Usage: SEED make FOLDER | SEED check LAKE ENGINE...

Random types that gain fields round by round, and points that mostly have them. `make` writes each
round's `columns`, JSON Schema and points. `check` fails unless each engine finds every value that
fits in its typed column, and the original of every other beside it.

What a column should hold is decided here, when a value is made up, and not by parsing it.
"""

import json
import random
import sys
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Any

from engines import ENGINES, Row, leave
from recover import SUFFIXES, is_same, parse

ROUNDS = 4
POINTS_A_ROUND = 60
SCALARS = ["string", "long", "double", "boolean", "timestamp", "date", "json"]
JSON_TYPES = {"long": "integer", "double": "number", "list": "array"}
TEXTS = ["", "a", "12", 'q"\u00e9\n', "\U0001f600", "x" * 100]
# Values that no type but the one named beside them takes.
STRANGERS = [
    ("true", "boolean"),
    ('"soon"', "string"),
    ("[]", "list"),
    ("{}", "object"),
]


@dataclass
class Type:
    name: str
    inner: "Type | None" = None
    fields: dict[str, "Type"] = field(default_factory=dict)

    def as_column(self) -> str:
        if self.inner:
            key = "string, " if self.name == "map" else ""
            return f"{self.name}<{key}{self.inner.as_column()}>"
        fields = ", ".join(f"{k}: {v.as_column()}" for k, v in self.fields.items())
        return f"struct<{fields}>" if fields else self.name

    def as_schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = {"type": JSON_TYPES.get(self.name, self.name)}
        if self.name in ("timestamp", "date"):
            written = "date" if self.name == "date" else "date-time"
            schema = {"type": "string", "format": written}
        elif self.name == "json":
            schema = {"type": "object"}
        elif self.inner and self.name == "list":
            schema["items"] = self.inner.as_schema()
        elif self.inner:
            schema = {"type": "object", "additionalProperties": self.inner.as_schema()}
        elif self.fields:
            properties = {k: v.as_schema() for k, v in self.fields.items()}
            schema = {"type": "object", "properties": properties}
        return {"anyOf": [{"type": "null"}, schema]}


@dataclass
class Value:
    json: str
    # What its column holds.
    typed: Any
    is_whole: bool = True


class Maker:
    """With `by_schema`, it keeps to what a JSON Schema can declare, and lets pass."""

    def __init__(self, rng: random.Random, by_schema: bool) -> None:
        self.rng, self.by_schema = rng, by_schema

    def type(self, depth: int = 0) -> Type:
        name = self.rng.choice(["struct", "list", "map", "", ""] if depth < 3 else [""])
        if name == "struct":
            count = self.rng.choice([1, 2, 3, 20 if depth == 0 else 2])
            return Type(
                name, fields={f"f{n}": self.type(depth + 1) for n in range(count)}
            )
        inner = self.type(depth + 1) if name else None
        decimals = [] if self.by_schema else ["decimal(12,2)", "decimal(38,10)"]
        return Type(name or self.rng.choice(SCALARS + decimals), inner)

    def grow(self, kind: Type) -> None:
        for part in [*kind.fields.values(), *([kind.inner] if kind.inner else [])]:
            self.grow(part)
        if kind.fields and self.rng.random() < 0.3:
            kind.fields[f"f{len(kind.fields)}"] = self.type(2)

    def value(self, kind: Type) -> Value:
        rng, chance = self.rng, self.rng.random()
        if chance < 0.1:
            return Value("null", None)
        if chance < 0.15 and not self.by_schema and kind.name != "json":
            taken = "object" if kind.name in ("struct", "map") else kind.name
            text = rng.choice([text for text, name in STRANGERS if name != taken])
            return Value(text, None, False)
        if kind.inner:
            items = [self.value(kind.inner) for _ in range(rng.randrange(4))]
            if kind.name == "map":
                return joined({f"k{n}é": it for n, it in enumerate(items)})
            text = "[" + ", ".join(it.json for it in items) + "]"
            return Value(
                text, [it.typed for it in items], all(it.is_whole for it in items)
            )
        if kind.fields:
            names = rng.sample(list(kind.fields), rng.randint(0, len(kind.fields)))
            whole = joined({name: self.value(kind.fields[name]) for name in names})
            if names and rng.random() < 0.05:
                return Value(whole.json[:-1] + ',"extra":1}', whole.typed, False)
            return whole
        return self.scalar(kind.name)

    def scalar(self, name: str) -> Value:
        rng = self.rng
        if name == "long":
            integer = rng.choice([0, -7, 2**53 + 1, -(2**63), rng.getrandbits(63)])
            return Value(str(integer), integer)
        if name == "double":
            number = rng.uniform(-1000, 1000)
            if rng.random() < 0.1:
                return Value(f"{number:.25f}1", number, False)
            forms = [repr(number), f"{number:.17g}"] + (
                [] if self.by_schema else [f'"{number}"']
            )
            return Value(rng.choice(forms), number)
        if name == "timestamp":
            time = datetime(1950, 1, 1, tzinfo=UTC) + timedelta(
                microseconds=rng.getrandbits(52)
            )
            zone = timezone(timedelta(minutes=rng.choice([0, 120, -330])))
            return Value(f'"{time.astimezone(zone).isoformat()}"', time)
        if name == "date":
            day = date(1900, 1, 1) + timedelta(days=rng.getrandbits(16))
            return Value(f'"{day}"', day)
        if name.startswith("decimal"):
            cents = Decimal(rng.randrange(-(10**12) + 1, 10**12)).scaleb(-2)
            if rng.random() < 0.1:
                return Value(f"{cents}000000001", None, False)
            return Value(rng.choice([f"{cents}", f'"{cents}"', f"{cents:e}"]), cents)
        if name == "json":
            text = json.dumps({"any": [rng.random(), None]})
            return Value(text, text)
        plain = rng.choice(TEXTS) if name == "string" else rng.random() < 0.5
        return Value(json.dumps(plain, ensure_ascii=rng.random() < 0.5), plain)


def joined(members: dict[str, Value]) -> Value:
    text = ",".join(f"{json.dumps(name)}: {it.json}" for name, it in members.items())
    typed = {name: it.typed for name, it in members.items()}
    return Value("{" + text + "}", typed, all(it.is_whole for it in members.values()))


def make(
    seed: int, folder: Path | None
) -> tuple[dict[str, Type], list[dict[str, Value]]]:
    """Returns the last round's types, and the points of all."""
    rng = random.Random(seed)
    makers = {f"c{n}": Maker(rng, n % 2 == 0) for n in range(12)}
    types: dict[str, Type] = {}
    points: list[dict[str, Value]] = []
    for round_ in range(ROUNDS):
        for name, maker in list(makers.items())[: 6 + 2 * round_]:
            maker.grow(types.setdefault(name, maker.type()))
        lines = []
        for serial in range(len(points), len(points) + POINTS_A_ROUND):
            points.append({name: makers[name].value(it) for name, it in types.items()})
            time = 1_790_000_000 + rng.randrange(200_000)
            lines.append(f'{{"id":{serial},"time":{time},{joined(points[-1]).json[1:]}')
        if folder:
            own = {k: v.as_schema() for k, v in types.items() if makers[k].by_schema}
            others = {k: v.as_column() for k, v in types.items() if k not in own}
            (folder / f"{round_}.schema").write_text(json.dumps({"properties": own}))
            (folder / f"{round_}.columns").write_text(json.dumps(others))
            (folder / f"{round_}.points").write_text("\n".join(lines))
    return types, points


def is_equal(kind: Type, expected: Any, found: Any) -> bool:
    if expected is None or found is None:
        return expected is found
    if kind.fields:
        return all(
            is_equal(v, expected.get(k), found[k]) for k, v in kind.fields.items()
        )
    if kind.inner and kind.name == "map":
        # Polars gives each entry as a struct.
        entries = [tuple(it.values()) if isinstance(it, dict) else it for it in found]
        keys, found = [key for key, _ in entries], [value for _, value in entries]
        if keys != list(expected):
            return False
        expected = list(expected.values())
    if kind.inner:
        pairs = zip(expected, found, strict=True)
        return all(is_equal(kind.inner, *pair) for pair in pairs)
    return bool(expected == found) and type(expected) is type(found)


def check(kind: Type, value: Value, name: str, row: Row) -> bool:
    beside = {it: row[name + it] for it in SUFFIXES if row.get(name + it) is not None}
    originals = [parse(v) if k == "__json" else v for k, v in beside.items()]
    is_kept = [is_same(parse(value.json), it) for it in originals]
    return is_equal(kind, value.typed, row[name]) and is_kept == [True] * (
        not value.is_whole
    )


def main() -> None:
    seed, task, folder, *engines = sys.argv[1:]
    types, points = make(int(seed), Path(folder) if task == "make" else None)
    for engine in engines:
        rows = sorted(ENGINES[engine](Path(folder)), key=lambda row: row["id"])
        for point, row in zip(points, rows, strict=True):
            for name, value in point.items():
                found = {k: v for k, v in row.items() if k.split("__")[0] == name}
                said = f"{engine}: {types[name].as_column()}: {value}, found {found}"
                assert check(types[name], value, name, row), said
        misfits = sum(not it.is_whole for point in points for it in point.values())
        assert misfits > 0
        print(f"{engine}: {len(rows)} rows, {misfits} values beside their columns")


if __name__ == "__main__":
    main()
    leave()
