//! What all back ends share, on a back end that has no device.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use kernscope_runtime::{Backend, Error, Launch, Outcome, Reports, ResultQueue, ResultToken, Scope};
use parking_lot::Mutex;

#[derive(Default)]
struct StubBackend {
    /// What the next collection delivers.
    completed: Mutex<Vec<(std::sync::Weak<()>, Outcome)>>,
    is_lost: AtomicBool,
    has_error: AtomicBool,
}

impl Backend for StubBackend {
    fn wait_for_launches(&self, _: Option<u64>) -> Result<(), Error> {
        if self.is_lost.load(Relaxed) { Err(Error::Channel("the device is lost".to_owned())) } else { Ok(()) }
    }

    fn collect_results(&self, results: &mut ResultQueue) -> Result<(), Error> {
        self.completed.lock().drain(..).for_each(|(token, outcome)| results.push_outcome(token, outcome));
        Ok(())
    }

    fn is_pending(&self, _: u64) -> bool {
        false
    }

    fn set_failed(&self, failed: bool) -> Result<(), Error> {
        self.has_error.store(failed, Relaxed);
        Ok(())
    }
}

fn create_reports() -> Arc<Reports<StubBackend>> {
    Arc::new(Reports::new(&Scope::new().unwrap(), StubBackend::default()))
}

/// A completed launch that raised the error `name`.
fn launch_with_error(reports: &Arc<Reports<StubBackend>>, name: &str) -> Launch<()> {
    let source = create_reports();
    source.raise(name, &[]).unwrap();
    let token = ResultToken::default();
    reports.backend.completed.lock().push((token.downgrade(), source.wait().unwrap()));
    Launch::new(reports.clone(), token, 1, ())
}

fn list_names(outcome: Result<Outcome, Error>) -> Vec<String> {
    outcome.unwrap().errors.records().map(|record| record.name().to_owned()).collect()
}

#[test]
fn held_launch_keeps_its_errors_and_a_dropped_one_passes_them_on() {
    let reports = create_reports();
    let held = launch_with_error(&reports, "Held");
    drop(launch_with_error(&reports, "Dropped"));

    assert_eq!(list_names(launch_with_error(&reports, "Last").wait()), ["Dropped", "Last"]);
    assert_eq!(list_names(held.wait()), ["Held"]);
    assert!(list_names(reports.wait()).is_empty());
}

#[test]
fn peek_clears_nothing_and_wait_clears_the_failure_flag() {
    let reports = create_reports();
    reports.raise("OnHost", &[]).unwrap();

    assert_eq!(list_names(reports.peek()), ["OnHost"]);
    assert!(reports.backend.has_error.load(Relaxed));
    assert_eq!(list_names(reports.wait()), ["OnHost"]);
    assert!(!reports.backend.has_error.load(Relaxed));
}

#[test]
fn errors_survive_a_failed_wait() {
    let reports = create_reports();
    drop(launch_with_error(&reports, "BeforeTheFault"));
    reports.backend.is_lost.store(true, Relaxed);

    assert!(reports.wait().is_err());
    assert_eq!(list_names(reports.poll()), ["BeforeTheFault"]);
}
