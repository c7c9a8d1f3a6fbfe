"""Print what DuckDB and PyArrow each find in a topic's folder of the lake."""

import json
import sys

import duckdb
import pyarrow.compute
import pyarrow.dataset


def main() -> None:
    folder = sys.argv[1]
    rows = f"read_parquet('{folder}/**/*.parquet', hive_partitioning = true)"
    query = f"""
        SELECT count(*), count(DISTINCT indicatorId), sum(indicatorId),
               count(DISTINCT (year, month, day)),
               count_if(make_date(year::INT, month::INT, day::INT)
                        != DATE '1970-01-01' + floor(time / 86400)::INT),
               max(counter)
        FROM {rows}"""
    names = ["rows", "distinct", "sum", "days", "misplaced", "counter"]
    table = pyarrow.dataset.dataset(folder, partitioning="hive").to_table()
    found = {
        "duckdb": dict(zip(names, duckdb.sql(query).fetchall()[0], strict=True)),
        "pyarrow": {
            "rows": table.num_rows,
            "distinct": pyarrow.compute.count_distinct(table["indicatorId"]).as_py(),
            "counter": pyarrow.compute.max(table["counter"]).as_py(),
        },
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
