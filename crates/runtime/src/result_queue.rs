//! Buffers a queue's outcomes until the program retrieves them.

use std::io::Write;
use std::sync::{Arc, Weak};

use crate::{Outcome, Scope};

/// Reserves the outcome of one launch for as long as the program holds it.
#[derive(Debug, Default)]
pub struct ResultToken(Arc<()>);

impl ResultToken {
    /// Returns a weak reference that identifies this token, for [`ResultQueue::push_outcome`].
    pub fn downgrade(&self) -> Weak<()> {
        Arc::downgrade(&self.0)
    }
}

/// The outcomes that have been read back, and that the program has not retrieved.
#[derive(Debug)]
pub struct ResultQueue {
    /// Whether the process runs under `kernscope run`, which reports every error itself.
    is_supervised: bool,
    /// False if the caller does not need trace records, which saves a copy of them.
    pub includes_traces: bool,
    unreserved: Outcome,
    reserved: Vec<(Weak<()>, Outcome)>,
}

impl ResultQueue {
    pub(crate) fn new(scope: &Scope) -> Self {
        Self {
            is_supervised: scope.recorder().link().is_some(),
            includes_traces: true,
            unreserved: Outcome::default(),
            reserved: Vec::new(),
        }
    }

    /// Prints the errors that the program never retrieved, so that they are not lost silently.
    pub fn print_unretrieved_errors(&mut self) {
        let errors = self.take_all().errors;
        if (errors.any() || errors.is_failure()) && !self.is_supervised {
            writeln!(std::io::stderr(), "kernscope: the program did not retrieve these errors\n{errors}")
                .ok();
        }
    }

    /// Queues `outcome`. `weak_token` identifies the last launch that `outcome` covers.
    pub fn push_outcome(&mut self, weak_token: Weak<()>, outcome: Outcome) {
        self.reserved.push((weak_token, outcome));
        self.merge_reserved(|weak_token| weak_token.strong_count() == 0);
    }

    fn merge_reserved(&mut self, predicate: impl Fn(&Weak<()>) -> bool) {
        for (_, outcome) in self.reserved.extract_if(.., |(weak_token, _)| predicate(weak_token)) {
            self.unreserved.merge(outcome);
        }
    }

    /// Removes and returns the outcome that `token` reserves, merged with all unreserved outcomes.
    pub fn take_outcome(&mut self, token: &ResultToken) -> Outcome {
        let target = token.downgrade();
        self.merge_reserved(|weak_token| weak_token.strong_count() == 0 || weak_token.ptr_eq(&target));
        std::mem::take(&mut self.unreserved)
    }

    /// Removes and returns all outcomes, reserved or not.
    pub fn take_all(&mut self) -> Outcome {
        self.merge_reserved(|_| true);
        std::mem::take(&mut self.unreserved)
    }

    /// Returns a merged copy of all outcomes.
    pub fn peek_all(&self) -> Outcome {
        let mut merged = self.unreserved.clone();
        self.reserved.iter().for_each(|(_, outcome)| merged.merge(outcome.clone()));
        merged
    }
}

impl Drop for ResultQueue {
    fn drop(&mut self) {
        self.print_unretrieved_errors();
    }
}
