//! Polls the queues at each tick, so that the capture is up to date while the application is not.

use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kernscope_capture::Candidate;
use parking_lot::{Mutex, ReentrantMutex};

use super::queue::TrackedQueue;
use crate::intercept::common::{PollDetector, Ticker, Tracker};

/// Callbacks identify exactly which commands completed before a crash, but are too expensive to set on every command at
/// high submission rates.
const MAX_CALLBACKS_PER_TICK: i32 = 64;
const POLLING_LOCK_TIMEOUT: Duration = Duration::from_millis(50);

pub struct Watchdog {
    /// It must stop `ticker`.
    exit_handler: extern "C" fn(),
    queues: Mutex<Vec<Arc<TrackedQueue>>>,
    pub user_event_detector: Mutex<PollDetector>,
    callback_count: AtomicI32,
    pub ticker: Ticker,
    /// Held while a thread has copies of `queues`, which would delay the destruction of a released context. It is held
    /// across driver calls, so every wait for it has a timeout.
    polling: ReentrantMutex<()>,
}

impl Watchdog {
    pub fn new(exit_handler: extern "C" fn()) -> Self {
        let (queues, user_event_detector, callback_count, ticker, polling) = Default::default();
        Self { exit_handler, queues, user_event_detector, callback_count, ticker, polling }
    }

    pub fn add_queue(&'static self, tracker: &'static Tracker, queue: Arc<TrackedQueue>) {
        self.queues.lock().push(queue);
        self.start_thread(tracker);
    }

    pub fn start_thread(&'static self, tracker: &'static Tracker) {
        self.ticker.start(self.exit_handler, move |is_last_tick| self.process_tick(tracker, is_last_tick));
    }

    #[inline]
    pub fn try_reserve_callback(&self) -> bool {
        self.callback_count.load(Relaxed) < MAX_CALLBACKS_PER_TICK
            && self.callback_count.fetch_add(1, Relaxed) < MAX_CALLBACKS_PER_TICK
    }

    pub fn get_queues(&self) -> Vec<Arc<TrackedQueue>> {
        self.queues.lock().clone()
    }

    /// Polls every queue and drops the unused ones, because their channels keep the context alive.
    pub fn poll_all_queues(&self, tracker: &Tracker) {
        let _polling = self.polling.try_lock_for(POLLING_LOCK_TIMEOUT);
        self.get_queues().iter().for_each(|queue| queue.release_idle_references(tracker));
        self.remove_unused_queues();
    }

    pub fn list_running_launches(&self, tracker: &Tracker) -> Vec<Candidate> {
        self.get_queues().iter().flat_map(|queue| queue.list_running_launches(tracker)).collect()
    }

    pub fn remove_unused_queues(&self) {
        let unused: Vec<_> = self
            .queues
            .lock()
            .extract_if(.., |queue| Arc::strong_count(queue) == 1 && queue.is_idle())
            .collect();
        drop(unused);
    }

    fn process_tick(&self, tracker: &Tracker, is_last_tick: bool) {
        let _polling = self.polling.try_lock_for(POLLING_LOCK_TIMEOUT);
        self.callback_count.store(0, Relaxed);
        self.user_event_detector.lock().process_tick(tracker, 0);
        for queue in self.get_queues() {
            queue.poll_detector.lock().process_tick(tracker, queue.id);
            if queue.take_unpolled_flag() || is_last_tick || queue.poll_detector.lock().is_active() {
                queue.poll_commands(tracker, true);
            }
            if is_last_tick {
                queue.staging.close(tracker);
            }
        }
        if !is_last_tick {
            self.remove_unused_queues();
        }
    }
}
