//! The interface common to all back ends, which returns the errors and traces of launches.

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot;
use parking_lot::Mutex;

use crate::scope::SettingsListener;
use crate::{Error, Errors, HostValue, Outcome, ResultQueue, ResultToken, Scope};

/// The operations that a back end implements for [`Reports`]. Launches are identified by launch number.
#[doc(hidden)]
pub trait Backend: Send + Sync {
    /// Blocks until `collect_results` can deliver the records of `launch`, or of every launch so far if it is `None`.
    fn wait_for_launches(&self, launch: Option<u64>) -> Result<(), Error>;
    /// Makes the driver calls that may run the program's callbacks. Called before `collect_results`, with no lock held.
    fn poll_device(&self) -> Result<(), Error> {
        Ok(())
    }
    /// Delivers the results that are available now to `result_queue`.
    fn collect_results(&self, result_queue: &mut ResultQueue) -> Result<(), Error>;
    /// Whether `collect_results` has yet to deliver the records of `launch`.
    fn is_pending(&self, launch: u64) -> bool;
    /// Sets the value of `KS_HAS_ERROR` in later launches.
    fn set_failed(&self, failed: bool) -> Result<(), Error>;
    /// Delivers the results that are still available. This is the last call to the back end.
    fn close(&self, result_queue: &mut ResultQueue) {
        self.collect_results(result_queue).ok();
    }
}

/// The errors and traces of one queue, device or process. Each back end's own type dereferences to this.
///
/// Errors that the program never retrieved are printed on stderr when this is dropped.
pub struct Reports<S: Backend + ?Sized = dyn Backend> {
    scope: Scope,
    result_queue: Mutex<ResultQueue>,
    #[doc(hidden)]
    pub backend: S,
}

impl<S: Backend> Reports<S> {
    #[doc(hidden)]
    pub fn new(scope: &Scope, backend: S) -> Self {
        Self { scope: scope.clone(), result_queue: Mutex::new(ResultQueue::new(scope)), backend }
    }
}

impl<S: Backend + ?Sized> Reports<S> {
    /// Returns the scope whose settings these launches use.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// Waits for every launch so far and returns their outcome. Resets `KS_HAS_ERROR` for the next launch.
    ///
    /// After an `Err`, [`Self::poll`] returns the records that were reported before the failure.
    pub fn wait(&self) -> Result<Outcome, Error> {
        self.synchronize(None)?;
        self.collect_with(ResultQueue::take_all).and_then(|outcome| self.clear_failure_flag(outcome))
    }

    /// Returns and removes the outcome of the completed launches, without waiting for the others.
    pub fn poll(&self) -> Result<Outcome, Error> {
        let outcome = self.collect_with(ResultQueue::take_all)?;
        if outcome.errors.is_failure() { self.clear_failure_flag(outcome) } else { Ok(outcome) }
    }

    /// Returns a copy of the outcome that [`Self::poll`] would return. Nothing is cleared.
    pub fn peek(&self) -> Result<Outcome, Error> {
        self.collect_with(|result_queue| result_queue.peek_all())
    }

    /// Discards the outcome of the completed launches, and resets `KS_HAS_ERROR` to false.
    pub fn clear(&self) -> Result<(), Error> {
        self.collect_with(ResultQueue::take_all)
            .and_then(|outcome| self.clear_failure_flag(outcome))
            .map(drop)
    }

    /// Marks those of `errors` that are called `name` as handled: the report lists them, and they do not fail
    /// `kernscope run`. Returns how many were not marked before.
    pub fn mark_handled(&self, errors: &Errors, name: &str) -> u64 {
        errors.unhandled_counts.mark_handled(name, self.scope.recorder())
    }

    /// Reports the error `name` with `values` from host code, as `KS_RAISE` does from a kernel. `KS_HAS_ERROR` is true
    /// in later launches.
    #[track_caller]
    pub fn raise(&self, name: &str, values: &[(&str, HostValue)]) -> Result<(), Error> {
        let location = Location::caller();
        self.raise_at(name, values, location.file(), location.line())
    }

    #[doc(hidden)]
    pub fn raise_at(
        &self,
        name: &str,
        values: &[(&str, HostValue)],
        file: &str,
        line: u32,
    ) -> Result<(), Error> {
        let outcome = Outcome::record_host_error(&self.scope, name, values, file, line)?;
        let is_failure = outcome.errors.is_failure();
        self.result_queue.lock().push_outcome(Default::default(), outcome);
        if is_failure { self.backend.set_failed(true) } else { Ok(()) }
    }

    /// Waits for `launch`, or for all launches. If the wait fails, still collects the records written before the
    /// failure.
    #[doc(hidden)]
    pub fn synchronize(&self, launch: Option<u64>) -> Result<(), Error> {
        self.backend.wait_for_launches(launch).inspect_err(|_| drop(self.collect_with(|_| ())))
    }

    /// Collects the available results, then calls `callback` on the result queue. On `Err`, collected results stay
    /// queued.
    #[doc(hidden)]
    pub fn collect_with<T>(&self, callback: impl FnOnce(&mut ResultQueue) -> T) -> Result<T, Error> {
        self.backend.poll_device()?;
        let result_queue = &mut *self.result_queue.lock();
        self.backend.collect_results(result_queue).map(|()| callback(result_queue))
    }

    #[doc(hidden)]
    pub fn with_result_queue<T>(&self, callback: impl FnOnce(&mut ResultQueue) -> T) -> T {
        callback(&mut self.result_queue.lock())
    }

    /// Returns `None` if another thread holds the result queue's lock for longer than `timeout`.
    #[doc(hidden)]
    pub fn try_with_result_queue<T>(
        &self,
        timeout: Duration,
        callback: impl FnOnce(&mut ResultQueue) -> T,
    ) -> Option<T> {
        self.result_queue.try_lock_for(timeout).map(|mut result_queue| callback(&mut result_queue))
    }

    /// Sets whether outcomes include trace records. The capture receives them either way.
    #[doc(hidden)]
    pub fn set_trace_delivery(&self, is_enabled: bool) {
        self.result_queue.lock().includes_traces = is_enabled;
    }

    fn clear_failure_flag(&self, outcome: Outcome) -> Result<Outcome, Error> {
        match self.backend.set_failed(false) {
            Ok(()) => Ok(outcome),
            Err(error) => {
                self.result_queue.lock().push_outcome(Default::default(), outcome);
                Err(error)
            }
        }
    }
}

impl<S: Backend> SettingsListener for Reports<S> {
    fn apply_settings(&self) {
        // A device that has failed returns its error again at the next wait.
        self.collect_with(|_| ()).ok();
    }
}

impl<S: Backend + ?Sized> Drop for Reports<S> {
    fn drop(&mut self) {
        self.backend.close(self.result_queue.get_mut());
    }
}

/// A submitted launch. `E` is the back end's event type.
///
/// While this handle exists, the launch's records are reserved for it. After it is dropped, they are returned with the
/// next launch that is waited for, or by [`Reports::wait`].
pub struct Launch<E> {
    reports: Arc<Reports>,
    token: ResultToken,
    number: u64,
    event: E,
}

impl<E> Launch<E> {
    #[doc(hidden)]
    pub fn new(reports: Arc<Reports>, token: ResultToken, number: u64, event: E) -> Self {
        Self { reports, token, number, event }
    }

    /// Returns the launch number. The first launch is 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Returns the back end's event for this launch.
    pub fn event(&self) -> &E {
        &self.event
    }

    /// Waits for the launch and returns its outcome. Resets `KS_HAS_ERROR` for the next launch.
    pub fn wait(&self) -> Result<Outcome, Error> {
        self.reports.synchronize(Some(self.number))?;
        self.reports
            .collect_with(|result_queue| result_queue.take_outcome(&self.token))
            .and_then(|outcome| self.reports.clear_failure_flag(outcome))
    }

    /// As [`Self::wait`] if the launch has completed. Otherwise returns `None`.
    pub fn poll(&self) -> Result<Option<Outcome>, Error> {
        let is_complete = || !self.reports.backend.is_pending(self.number);
        let outcome = self
            .reports
            .collect_with(|result_queue| is_complete().then(|| result_queue.take_outcome(&self.token)))?;
        outcome.map(|outcome| self.reports.clear_failure_flag(outcome)).transpose()
    }

    /// The async version of [`Self::wait`], for any executor. If the launch has not completed, a new thread waits for
    /// it.
    pub async fn outcome(&self) -> Result<Outcome, Error> {
        if let Some(outcome) = self.poll()? {
            return Ok(outcome);
        }
        let (reports, number, (sender, receiver)) = (self.reports.clone(), self.number, oneshot::channel());
        std::thread::spawn(move || sender.send(reports.synchronize(Some(number))));
        receiver.await.unwrap_or(Ok(())).and_then(|()| self.wait())
    }
}
