"""Runs the SQL query in the first argument with DuckDB, and prints its rows as JSON objects."""

import json
import sys

import duckdb

result = duckdb.sql(sys.argv[1])
print(json.dumps([dict(zip(result.columns, row, strict=True)) for row in result.fetchall()]))
