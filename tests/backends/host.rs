//! The Rust macros. All threads of a process share one channel, so each test runs in a subprocess.

use kernscope::{
    CatalogEntry, Scope, Selection, Severity, host, ks_assert, ks_check, ks_has_error_now, ks_raise,
    ks_raise_code, ks_raise_max, ks_show, ks_trace,
};
use kernscope_tests::decode_utf8;

use crate::run_in_subprocess;

#[test]
fn rust_macros_report_like_the_device_macros() {
    run_in_subprocess(|| {
        let warning_entry =
            CatalogEntry { code: Some(-7), severity: Severity::Warning, ..Default::default() };
        let scope = Scope::builder()
            .error("Mild", warning_entry)
            .select(Selection::stages("score.*").unwrap().items("3").unwrap());
        let reports = host::start(&scope.build().unwrap()).unwrap();
        assert!(host::start(&Scope::new().unwrap()).is_err());
        ks_raise!(Mild);
        ks_raise_code!(-7, 1.5f32);
        assert!(!ks_has_error_now!());
        assert_eq!(reports.wait().unwrap().check().unwrap().errors.count_of("Mild"), 2);
        (0..5000).for_each(|index| ks_raise_max!(Full, 2500 - (index - 4000i32).abs(), index));
        assert_eq!(reports.wait().unwrap().errors.get_maximum("Full"), Some(2500));

        std::thread::scope(|threads| {
            for read in 0..4usize {
                threads.spawn(move || {
                    ks_trace!(score.bad, read, [read as u8, 2], i64::max(-1, -2), read > 1, 0u8);
                    ks_assert!(read != 2);
                    assert_eq!(ks_check!(read < 3, read), !ks_show!(score.any, read));
                });
            }
        });
        assert!(ks_has_error_now!());
        let outcome = reports.wait().unwrap();
        assert_eq!(["read != 2", "read < 3"].map(|name| outcome.errors.count_of(name)), [1, 1]);
        let [record] = outcome.traces.sorted()[..] else { panic!("{:?}", outcome.traces) };
        assert_eq!(
            (record.stage(), record.item(), record.site.fields[1].as_str()),
            ("score.bad", 3, "i64::max(-1, -2)")
        );
        assert_eq!(
            Vec::from_iter(record.values().map(|value| value.to_string())),
            ["(3, 2)", "-1", "true", "0"]
        );
    });
}

#[test]
fn device_and_host_glob_matching_agree() {
    run_in_subprocess(|| {
        let scope = host::reports().unwrap().scope();
        for globs in [
            "*",
            "s*e",
            "score",
            "score?bad",
            "*.*",
            "[a-r]*",
            "[!s]*,*d",
            "*o*e*",
            "gr??e",
            "größe",
            "x,sc[o]re",
        ] {
            scope.select(Selection::stages(globs).unwrap());
            let device_matches =
                [ks_show!(score, 0), ks_show!(score.bad, 0), ks_show!(locate, 0), ks_show!(größe, 0)];
            assert_eq!(
                device_matches,
                ["score", "score.bad", "locate", "größe"].map(|stage| scope.shows(stage, 0)),
                "{globs}"
            );
        }
    });
}

#[test]
fn phases_order_an_item_trace_across_threads() {
    run_in_subprocess(|| {
        let reports = host::reports().unwrap();
        reports.scope().select(Selection::all());
        for step in 0..3000u32 {
            host::phase("step").unwrap();
            let trace = move || ks_trace!(walk, 1, step);
            if step % 2 == 0 { trace() } else { std::thread::spawn(trace).join().unwrap() }
        }
        let outcome = reports.wait().unwrap();
        let item_trace = outcome
            .traces
            .story(1)
            .into_iter()
            .map(|record| (record.launch(), record.get("step").unwrap().to_string()));
        assert!(item_trace.eq((0..3000).map(|step| (Some(step + 1), step.to_string()))));
    });
}

#[test]
fn uncollected_errors_are_printed_at_exit() {
    if let Some(output) = run_in_subprocess(|| (0..5).for_each(|turn| ks_raise!(Forgotten, turn))) {
        assert!(decode_utf8(&output.stderr).contains("error[Forgotten]: raised 5 times"));
    }
}

#[test]
fn merged_outcomes_keep_a_rare_trace_and_fold_new_codes() {
    run_in_subprocess(|| {
        let scope = Scope::builder().select(Selection::all()).buffer(4 << 10).build().unwrap();
        let reports = host::start(&scope).unwrap();
        let mut throttle = kernscope::Throttle::new(1, std::time::Duration::MAX);
        let mut merged = kernscope::Outcome::default();
        let mut message_count = 0;
        for round in 0..100 {
            (0..50).for_each(|step| ks_trace!(frequent, 0, step));
            (0..4).for_each(|index| ks_raise_code!(4 * round + index));
            if round == 99 {
                ks_trace!(rare, 1);
            }
            let outcome = reports.wait().unwrap();
            message_count += throttle.pass(&outcome.errors).len();
            merged.merge(outcome);
        }

        assert_eq!(merged.traces.story(1).len(), 1);
        assert_eq!(merged.traces.len() as u64 + merged.traces.dropped(), 5001);
        let other = merged.errors.kinds().last().unwrap();
        assert_eq!((merged.errors.kinds().len(), other.count, other.launches), (257, 144, 36));
        assert_eq!(message_count, 257);
    });
}
