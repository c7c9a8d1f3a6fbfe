"""Usage: FOLDER POINTS

Fail unless each engine's aggregates of `value`, asked without a cast, are those of the points.
"""

import json
import math
import statistics
import sys
from pathlib import Path

import duckdb
import polars
import pyarrow.compute
import pyarrow.dataset


def main() -> None:
    folder, points = sys.argv[1:]
    lines = Path(points).read_text().splitlines()
    values = [float(json.loads(line)["value"]) for line in lines]
    percentile = statistics.quantiles(values, n=100, method="inclusive")[94]
    expected = [max(values), math.fsum(values), statistics.fmean(values), percentile]

    asked = "max(value), sum(value), avg(value), quantile_cont(value, 0.95)"
    by_duckdb = duckdb.sql(f"SELECT {asked} FROM '{folder}/**/*.parquet'").fetchall()[0]
    series = polars.read_parquet(folder)["value"]
    column = pyarrow.dataset.dataset(folder).to_table()["value"]
    of_arrow = [pyarrow.compute.max, pyarrow.compute.sum, pyarrow.compute.mean]
    found = {
        "duckdb": by_duckdb,
        "polars": [
            series.max(),
            series.sum(),
            series.mean(),
            series.quantile(0.95, "linear"),
        ],
        "pyarrow": [it(column).as_py() for it in of_arrow]
        + pyarrow.compute.quantile(column, 0.95).to_pylist(),
    }
    for engine, answers in found.items():
        # Only the order of a sum's terms may differ.
        pairs = zip(answers, expected, strict=True)
        is_right = all(math.isclose(a, b, rel_tol=1e-12) for a, b in pairs)
        assert is_right and answers[0] == expected[0], (
            f"{engine}: {answers}, not {expected}"
        )


if __name__ == "__main__":
    main()
