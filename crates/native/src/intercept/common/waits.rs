//! Reports what the program waits for, in a blocking call or in a polling loop.

use std::cell::Cell;

use kernscope_capture::link::Message;
use kernscope_capture::{Wait, WaitTarget, Waiter};

use super::tracker::Tracker;

fn get_thread_waiter() -> Waiter {
    thread_local!(static ID: Cell<u32> = const { Cell::new(0) });
    if ID.get() == 0 {
        ID.set(nix::unistd::gettid().as_raw() as u32);
    }
    Waiter::Thread(ID.get())
}

impl Tracker {
    /// Runs `blocking_call`, and reports `awaited` to the supervisor while it blocks.
    #[inline]
    pub fn run_blocking_call<T>(
        &self,
        call_name: &'static str,
        host_site: u32,
        awaited: WaitTarget,
        blocking_call: impl FnOnce() -> T,
    ) -> T {
        let waiter = get_thread_waiter();
        self.link.send(&Message::WaitStarted {
            waiter,
            wait: Wait { call: call_name.into(), host_site, target: awaited },
        });
        let status = blocking_call();
        self.link.send(&Message::WaitEnded { waiter });
        status
    }
}

/// A polling loop is considered finished after this many ticks without a query.
const MAX_IDLE_TICKS: u32 = 30;

/// Detects that the application is polling the events of one queue, or user events.
#[derive(Default)]
pub struct PollDetector {
    /// The call, the event ID and the host site of the latest status query, if there was one since the last tick.
    pub latest_query: Option<(&'static str, u64, u32)>,
    /// The number of ticks with a query, and the number of ticks since the last of them.
    active_tick_count: u32,
    idle_tick_count: u32,
}

impl PollDetector {
    pub fn is_active(&self) -> bool {
        self.active_tick_count > 0
    }

    pub fn process_tick(&mut self, tracker: &Tracker, queue: u64) {
        let waiter = Waiter::Poller { queue };
        if let Some((call, event, host_site)) = self.latest_query.take() {
            (self.active_tick_count, self.idle_tick_count) = (self.active_tick_count.saturating_add(1), 0);
            // A single status query is not a polling loop.
            if self.active_tick_count > 1 {
                let wait = Wait { call: call.into(), host_site, target: WaitTarget::Events(vec![event]) };
                tracker.link.send(&Message::WaitStarted { waiter, wait });
            }
        } else if self.active_tick_count > 0 {
            self.idle_tick_count += 1;
            if self.idle_tick_count > MAX_IDLE_TICKS {
                *self = Self::default();
                tracker.link.send(&Message::WaitEnded { waiter });
            }
        }
    }
}
