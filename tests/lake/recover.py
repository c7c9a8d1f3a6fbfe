"""Usage: FOLDER POINTS ENGINE...

Fail unless each engine's rows of the lake give back exactly the points, known by `id`.
"""

import json
import sys
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path

import pyarrow
import pyarrow.dataset
import pyarrow.parquet

Row = dict[str, object]
SUFFIXES = ("__string", "__long", "__double", "__boolean", "__json")
FOLDERS = ("year", "month", "day")


def parse(text: object) -> Row:
    value: Row = json.loads(str(text), parse_float=Decimal)
    return value


def by_duckdb(folder: Path) -> list[Row]:
    import duckdb

    options = "hive_partitioning = true, union_by_name = true"
    query = f"FROM read_parquet('{folder}/**/*.parquet', {options})"
    rows: list[Row] = duckdb.sql(query).to_arrow_table().to_pylist()
    return rows


def by_pyarrow(folder: Path) -> list[Row]:
    first = pyarrow.dataset.dataset(folder, partitioning="hive")
    schemas = [file.physical_schema for file in first.get_fragments()]
    schema = pyarrow.unify_schemas([first.schema, *schemas])
    whole = pyarrow.dataset.dataset(folder, schema, partitioning="hive")
    rows: list[Row] = whole.to_table().to_pylist()
    return rows


def by_polars(folder: Path) -> list[Row]:
    import polars

    schemas = map(polars.read_parquet_schema, folder.glob("**/*.parquet"))
    schema = dict(max(schemas, key=len))
    scan = polars.scan_parquet(folder, schema=schema, missing_columns="insert")
    rows: list[Row] = scan.collect().to_dicts()
    return rows


def by_spark(folder: Path) -> list[Row]:
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[1]")
    builder = builder.config("spark.ui.enabled", "false")
    spark = builder.config("spark.driver.host", "127.0.0.1").getOrCreate()
    table = spark.read.option("mergeSchema", "true").parquet(str(folder))
    return [row.asDict() for row in table.collect()]


ENGINES: dict[str, Callable[[Path], list[Row]]] = {
    "duckdb": by_duckdb,
    "pyarrow": by_pyarrow,
    "polars": by_polars,
    "spark": by_spark,
}


def point_of(row: Row, json_columns: set[str]) -> Row:
    point: Row = {}
    for name, value in row.items():
        if value is None or name in (*FOLDERS, "_sdp_time"):
            continue
        if name == "_sdp_rest":
            point |= parse(value)
            continue
        field = name.rpartition("__")[0] if name.endswith(SUFFIXES) else name
        field = field.removeprefix("_sdp_")
        assert field not in point, f"{field} is in two columns of {row}"
        point[field] = parse(value) if name in json_columns else value
    return point


def is_same(sent: object, found: object) -> bool:
    if isinstance(found, float) and isinstance(sent, Decimal):
        return sent == Decimal(repr(found))
    return sent == found and isinstance(sent, bool) == isinstance(found, bool)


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
