"""Print the median seconds of one query on points.json and on the lake beside it."""

import json
import statistics
import time

import duckdb

QUERY = """
    SELECT deviceName, count(*), max(value::HUGEINT) AS peak FROM {}
    WHERE indicatorName = 'ifHCInOctets'
    GROUP BY deviceName ORDER BY peak DESC, deviceName LIMIT 10"""
TABLES = ["read_ndjson('points.json')", "read_parquet('lake/**/*.parquet')"]


def main() -> None:
    answers, medians = [], []
    for table in TABLES:
        seconds = []
        for _ in range(5):
            database = duckdb.connect()
            began = time.perf_counter()
            answers.append(database.sql(QUERY.format(table)).fetchall())
            seconds.append(time.perf_counter() - began)
        medians.append(statistics.median(seconds))
    assert answers[0] and all(answer == answers[0] for answer in answers)
    print(json.dumps(medians))


if __name__ == "__main__":
    main()
