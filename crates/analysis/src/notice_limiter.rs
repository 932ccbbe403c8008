//! Removes repeated notices, and limits the number of each kind.

use kernscope_capture::{Notice, NoticeKind};
use rustc_hash::FxHashSet;

const MAX_NOTICES_PER_KIND: usize = 1000;

struct KindState {
    kind: NoticeKind,
    messages: FxHashSet<String>,
    omitted_count: u64,
}

#[derive(Default)]
pub(crate) struct NoticeLimiter(Vec<KindState>);

impl NoticeLimiter {
    fn get_state(&mut self, kind: NoticeKind) -> &mut KindState {
        match self.0.iter().position(|state| state.kind == kind) {
            Some(index) => &mut self.0[index],
            None => self.0.push_mut(KindState { kind, messages: FxHashSet::default(), omitted_count: 0 }),
        }
    }

    /// Whether to list `notice`. One that is new but exceeds the limit is counted.
    pub fn admit_notice(&mut self, notice: &Notice) -> bool {
        let state = self.get_state(notice.kind);
        if state.messages.len() < MAX_NOTICES_PER_KIND {
            return state.messages.insert(notice.message.clone());
        }
        state.omitted_count =
            state.omitted_count.saturating_add((!state.messages.contains(&notice.message)).into());
        false
    }

    /// Counts notices that the capture did not store.
    pub fn count_omitted(&mut self, kind: NoticeKind, count: u64) {
        let state = self.get_state(kind);
        state.omitted_count = state.omitted_count.saturating_add(count);
    }

    /// A notice with the count of each kind's omitted notices. It has that kind, so it fails the run if they would.
    pub fn list_summaries(&self) -> impl Iterator<Item = Notice> {
        self.0.iter().filter(|state| state.omitted_count > 0).map(|state| {
            state.kind.with_message(format!(
                "{} more notices of this kind were only counted, past the limit of {MAX_NOTICES_PER_KIND} or past --max-capture",
                state.omitted_count
            ))
        })
    }
}
