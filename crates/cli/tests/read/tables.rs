//! `trace` and `events --format parquet`, as DuckDB reads them.

use serde_json::{Value, json};

use crate::generated::TempCapture;
use crate::manual::extract_code_blocks;
use crate::released::get_capture_directory;
use crate::support::project::Project;
use crate::support::{
    KERNSCOPE, assert_contains_all, create_temp_directory, get_elements, make_command, run_command,
    run_kernscope,
};
use crate::viewers::run_validator;

const TABLES: &str = include_str!("../../../../docs/tables.md");

/// Runs `query` on the output of `kernscope ARGUMENTS --format parquet`, which it calls `output.parquet`.
fn query_parquet(arguments: &[&str], query: &str) -> Value {
    let directory = create_temp_directory();
    let file = std::fs::File::create(directory.path().join("output.parquet")).unwrap();
    run_command(make_command(KERNSCOPE, arguments).args(["--format", "parquet"]).stdout(file))
        .expect_success();
    run_validator("query_duckdb.py", directory.path(), &[query])
}

#[test]
fn each_value_has_a_column_of_its_type() {
    let source = "kernel void k(global int *out, int n) {
        long item = -5000000000 - get_global_id(0);
        char x = -3; ushort X = 65535; int N = n; bool flag = true; float3 v = (float3)(0.5f, 1, 2); uchar2 bytes = (uchar2)(1, 255);
        KS_TRACE(first, 1UL << 40, item, x, X, flag, v, bytes, n, N);
        { double x = 0.1; KS_TRACE(second, 1UL << 41, x); }
        printf(\"n is %d\", n);
    }";
    let run = Project::new(source).run_checked("n=7 @k", "--printf --trace *");
    let arguments = ["trace", run.get_capture_directory()];
    let query = "SELECT string_agg(column_name || ' ' || column_type, ', ') AS columns \
        FROM (DESCRIBE SELECT * EXCLUDE (pid, rank, launch, kernel, stage, item, file, line) FROM 'output.parquet')";
    assert_eq!(
        query_parquet(&arguments, query)[0]["columns"],
        "work_item_x UBIGINT, work_item_y UBIGINT, work_item_z UBIGINT, message VARCHAR, value_item BIGINT, x_i8 TINYINT, \
        X USMALLINT, flag BOOLEAN, v FLOAT[], bytes UTINYINT[], n INTEGER, N_2 INTEGER, x_f64 DOUBLE"
    );

    let query =
        "SELECT stage, item, message, value_item, x_i8, X, flag, v, bytes, N_2, x_f64 FROM 'output.parquet'";
    let mut rows = query_parquet(&arguments, query);
    for row in rows.as_array_mut().unwrap() {
        row.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    }
    assert_eq!(
        rows,
        json!([
            { "stage": "printf", "item": 0, "message": "n is 7" },
            { "stage": "first", "item": 1u64 << 40, "value_item": -5_000_000_000i64, "x_i8": -3, "X": 65535,
              "flag": true, "v": [0.5, 1.0, 2.0], "bytes": [1, 255], "N_2": 7 },
            { "stage": "second", "item": 1u64 << 41, "x_f64": 0.1 },
        ])
    );
}

#[test]
fn rows_equal_the_json_lines() {
    let directory = get_capture_directory(2);
    for reader in ["trace", "events"] {
        let arguments = [reader, directory.to_str().unwrap()];
        let lines = run_kernscope(&[&arguments[..], &["--format", "jsonl"]].concat()).expect_success();
        let rows = query_parquet(&arguments, "FROM 'output.parquet'");
        assert_eq!(get_elements(&rows).len(), lines.lines().count());
        for (row, line) in get_elements(&rows).iter().zip(lines.lines()) {
            for (key, expected) in serde_json::from_str::<serde_json::Map<_, _>>(line).unwrap() {
                match key.as_str() {
                    "values" => {
                        assert!(expected.as_object().unwrap().keys().all(|name| {
                            !row.get(format!("value_{name}")).unwrap_or(&row[name]).is_null()
                        }))
                    }
                    "work_item" => assert_eq!(
                        json!(["x", "y", "z"].map(|axis| &row[format!("work_item_{axis}")])),
                        expected
                    ),
                    "host_site" => {
                        for (name, value) in expected.as_object().unwrap() {
                            assert_eq!(row.get(format!("host_{name}")), Some(value), "{name}");
                        }
                    }
                    _ => {
                        assert_eq!(row.get(&key), Some(&expected), "{key}");
                        assert_contains_all(TABLES, &[&format!("`{key}`")]);
                    }
                }
            }
        }
    }
}

#[test]
fn batches_ranks_and_filters_lose_no_row() {
    let capture = (0..2).fold(TempCapture::new(), |capture, rank| {
        capture.with_run(Some(rank), 0, |run| {
            run.write_traced_launch(70_000, |item| (item, [rank, item as u32, 7]));
            (0..9_000).for_each(|_| _ = run.write_launch(false));
        })
    });
    let query = "SELECT count(*) AS total, count(*) FILTER (a = rank AND b = item AND b = work_item_x) AS intact FROM 'output.parquet'";
    for (option, row_count) in [("--item=0-99999", 140_000), ("--item=5-9", 10), ("--rank=1", 70_000)] {
        let rows = query_parquet(&["trace", capture.get_path(), option], query);
        assert_eq!(rows, json!([{ "total": row_count, "intact": row_count }]));
    }

    let query = "SELECT count(DISTINCT (rank, launch)) AS total FROM 'output.parquet'";
    for (reader, option, row_count) in
        [("events", "--kernel=k", 18_002), ("events", "--kernel=other", 0), ("trace", "--stage=other", 0)]
    {
        assert_eq!(query_parquet(&[reader, capture.get_path(), option], query)[0]["total"], row_count);
    }
    assert_eq!(capture.run_shell("kernscope trace CAPTURE --format parquet | true").stderr, "");
}

#[test]
fn the_query_of_the_manual_gives_its_result() {
    let directory = create_temp_directory();
    let script = format!("kernscope() {{ \"$0\" \"$@\"; }}\n{}", extract_code_blocks(TABLES, "sh").concat());
    run_command(make_command("bash", &["-ec", &script, KERNSCOPE]).current_dir(directory.path()))
        .expect_success();

    let rows = run_validator("query_duckdb.py", directory.path(), &[extract_code_blocks(TABLES, "sql")[0]]);
    assert!(!get_elements(&rows).is_empty());
    for row in get_elements(&rows) {
        let cells =
            Vec::from_iter(row.as_object().unwrap().values().map(|value| value.to_string().replace('"', "")));
        assert_contains_all(TABLES, &[&format!("| {} |", cells.join(" | "))]);
    }
}
