//! `KS_RAISE_MAX` in OpenCL C.

use serde_json::json;

use crate::support::drivers::Driver;
use crate::support::project::Project;
use crate::support::{assert_contains_all, get_column};

const SOURCE: &str = "
kernel void k(global int *out, int n) {
    uint size = (get_global_id(0) + 1) * 7919 % 10007;
    KS_RAISE_MAX(Full, size, (int2)(n, 1));
    KS_RAISE_MAX(Negative, -1 - (int)size);
    KS_RAISE_MAX(Wide, (5UL << 32) + size);
}
kernel void count(global int *out, int n) { KS_RAISE_MAX(Full, ++out[0] == 700 ? 9000 : 1); }";

#[test]
fn maximum_is_exact_beyond_the_samples_on_every_driver() {
    let maximum = (1..=4096u64).map(|id| id * 7919 % 10007).max().unwrap();
    for driver in Driver::ALL {
        let run = Project::new(SOURCE).with_driver(driver).run_checked("size=4096 group=64 @k", "--keep 1");
        let errors = run.read_report_list("errors");
        assert_eq!(get_column(&errors, "/maximum"), json!([maximum, 0, (5 << 32) + maximum]), "{driver:?}");
        assert_eq!(get_column(&errors, "/count"), json!([4096, 4096, 4096]), "{driver:?}");
        assert_contains_all(run.output.stderr, &[&format!("the largest `size` of all is {maximum}")]);
    }
}

#[test]
fn maximum_covers_all_launches_past_the_size_limit() {
    let run = Project::new(SOURCE).run_checked("times=1000 @count", "--max-capture 4K");
    let error = &run.read_report()["errors"][0];
    assert_eq!(json!([error["count"], error["maximum"], error["last_launch"]]), json!([1000, 9000, null]));
}
