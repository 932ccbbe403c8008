//! A thread that keeps the capture up to date while the program is blocked, sleeping or polling.

use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow};
use parking_lot::{Condvar, Mutex};

const TICK_INTERVAL: Duration = Duration::from_millis(100);
/// The timeout for the last tick, at process exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    NotStarted,
    Running,
    Stopping,
    Stopped,
}

#[derive(Default)]
pub struct Ticker {
    phase: Mutex<Phase>,
    phase_changed: Condvar,
}

impl Ticker {
    /// Starts the thread on first use. `tick` is told whether it is the last. `exit_handler` must call [`Self::stop`].
    pub fn start(&'static self, exit_handler: extern "C" fn(), tick: impl Fn(bool) + Send + 'static) {
        let mut phase = self.phase.lock();
        if *phase == Phase::NotStarted {
            // The thread inherits the mask, so it receives none of the program's signals.
            let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
            let spawn_result =
                std::thread::Builder::new().name("kernscope".to_owned()).spawn(|| self.run_loop(tick));
            mask.and_then(|mask| mask.thread_set_mask()).ok();
            *phase = if spawn_result.is_ok() { Phase::Running } else { Phase::Stopped };
            // SAFETY: the handler is a plain function, in a library that is never unloaded.
            unsafe { libc::atexit(exit_handler) };
        }
    }

    /// Has the thread tick once more and stop, before the driver is torn down.
    pub fn stop(&self) {
        let mut phase = self.phase.lock();
        if *phase == Phase::Running {
            *phase = Phase::Stopping;
            self.phase_changed.notify_all();
            // The exiting thread may be inside the driver or a hook, so it must not tick itself or wait without a
            // timeout.
            self.phase_changed.wait_while_for(&mut phase, |phase| *phase == Phase::Stopping, EXIT_TIMEOUT);
        }
    }

    fn run_loop(&self, tick: impl Fn(bool)) {
        let mut is_last_tick = false;
        while !is_last_tick {
            let mut phase = self.phase.lock();
            self.phase_changed.wait_while_for(&mut phase, |phase| *phase == Phase::Running, TICK_INTERVAL);
            is_last_tick = *phase == Phase::Stopping;
            drop(phase);
            tick(is_last_tick);
        }
        *self.phase.lock() = Phase::Stopped;
        self.phase_changed.notify_all();
    }
}
