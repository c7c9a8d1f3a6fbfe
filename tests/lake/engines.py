"""A topic's folder of the lake, as each engine reads it."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.dataset

Row = dict[str, Any]


def schema_of(folder: Path) -> pyarrow.Schema:
    """Every column and nested field that any file has."""
    files = pyarrow.dataset.dataset(folder).get_fragments()
    schemas = [file.physical_schema for file in files]
    return pyarrow.unify_schemas(schemas, promote_options="permissive")


def by_duckdb(folder: Path) -> list[Row]:
    import duckdb

    options = "hive_partitioning = true, union_by_name = true"
    query = f"FROM read_parquet('{folder}/**/*.parquet', {options})"
    try:
        table = duckdb.connect().sql(query).to_arrow_table()
    except duckdb.InternalException:
        # DuckDB 2.0.1 fails so on any writer's files once a struct has gained a struct.
        each = (f"FROM '{file}'" for file in folder.glob("**/*.parquet"))
        table = duckdb.connect().sql(" UNION ALL BY NAME ".join(each)).to_arrow_table()
    rows: list[Row] = table.to_pylist()
    return rows


def by_pyarrow(folder: Path) -> list[Row]:
    whole = pyarrow.dataset.dataset(folder, schema_of(folder))
    rows: list[Row] = whole.to_table().to_pylist()
    return rows


def by_polars(folder: Path) -> list[Row]:
    import polars

    scan = polars.scan_parquet(
        folder,
        schema=polars.Schema(schema_of(folder)),
        missing_columns="insert",
        cast_options=polars.ScanCastOptions(missing_struct_fields="insert"),
    )
    rows: list[Row] = scan.collect().to_arrow().to_pylist()
    return rows


def by_delta_rs(folder: Path) -> list[Row]:
    from deltalake import DeltaTable

    # Its other engine, DataFusion, fails once a struct in a map has gained a field.
    table = DeltaTable(folder).to_pyarrow_dataset().to_table()
    rows: list[Row] = table.to_pylist()
    return rows


def by_spark(folder: Path) -> list[Row]:
    from pyspark.sql import SparkSession

    is_table = (folder / "_delta_log").exists()
    builder = SparkSession.builder.master("local[1]")
    builder = builder.config("spark.ui.enabled", "false")
    builder = builder.config("spark.sql.session.timeZone", "UTC")
    if is_table:
        extension = "io.delta.sql.DeltaSparkSessionExtension"
        catalog = "org.apache.spark.sql.delta.catalog.DeltaCatalog"
        builder = builder.config("spark.sql.extensions", extension)
        builder = builder.config("spark.sql.catalog.spark_catalog", catalog)
        builder = builder.config("spark.databricks.delta.snapshotPartitions", "1")
    spark = builder.config("spark.driver.host", "127.0.0.1").getOrCreate()
    reader = spark.read.option("mergeSchema", "true")
    table = reader.format("delta" if is_table else "parquet").load(str(folder))
    rows: list[Row] = table.toArrow().to_pylist()
    return rows


def leave() -> None:
    """PyArrow's threads may still hold delta-rs's files, and then abort an ordinary exit."""
    sys.stdout.flush()
    os._exit(0)


ENGINES: dict[str, Callable[[Path], list[Row]]] = {
    "duckdb": by_duckdb,
    "pyarrow": by_pyarrow,
    "polars": by_polars,
    "delta-rs": by_delta_rs,
    "spark": by_spark,
}
