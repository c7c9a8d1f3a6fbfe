"""Usage: query TABLE SQL [OPTIONS] | tend LAKE | count LAKE

What other engines do with Delta tables, by way of delta-rs.

- query: print DuckDB's answer, a line a row. `lake` is the table, which OPTIONS (JSON) reach.
- tend: compact and vacuum each table once, and print how many files that removed.
- count: print each table's name, rows, and distinct `n`.
"""

import json
import sys
from pathlib import Path

import duckdb
from deltalake import DeltaTable
from deltalake.exceptions import CommitFailedError
from engines import leave


def tables(lake: str) -> list[Path]:
    return sorted({it.parent.parent for it in Path(lake).glob("*/_delta_log/*.json")})


def query(table: str, sql: str, options: str = "{}") -> None:
    rows = DeltaTable(table, storage_options=json.loads(options)).to_pyarrow_dataset()
    duckdb.register("lake", rows)
    for row in duckdb.sql(sql).fetchall():
        print(*row)


def tend(lake: str) -> None:
    removed = 0
    for folder in tables(lake):
        try:
            DeltaTable(folder).optimize.compact()
        except CommitFailedError:
            # A flush has added a column meanwhile. The next round does it.
            continue
        vacuum = DeltaTable(folder).vacuum
        removed += len(vacuum(0, dry_run=False, enforce_retention_duration=False))
    print(removed)


def count(lake: str) -> None:
    for folder in tables(lake):
        numbers = DeltaTable(folder).to_pyarrow_table(engine="datafusion")["n"]
        print(folder.name, len(numbers), len(numbers.unique()))


if __name__ == "__main__":
    task, *arguments = sys.argv[1:]
    if task == "query":
        query(*arguments)
    elif task == "tend":
        tend(*arguments)
    else:
        count(*arguments)
    leave()
