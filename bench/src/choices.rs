//! Which rows to run, and how long.

pub struct Options {
    /// Uses small sizes and few rounds, as a smoke test of every benchmark.
    pub is_quick: bool,
    pub title_filter: String,
}

impl Options {
    pub fn is_selected(&self, title: &str) -> bool {
        title.contains(&self.title_filter)
    }

    pub fn get_round_count(&self) -> usize {
        if self.is_quick { 2 } else { 10 }
    }
}
