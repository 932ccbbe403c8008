//! One workload with two probes, timed in alternating rounds in one process.

use std::time::Instant;

use kernscope_examples::Result;

#[derive(Clone, Debug)]
pub struct Comparison {
    pub workload: String,
    /// The Kernscope probe, then the baseline probe.
    pub probes: [String; 2],
    pub item_count: u32,
    pub limit: u32,
    /// Launches per round, each followed by a wait.
    pub launch_count: usize,
    pub round_count: usize,
}

impl Comparison {
    pub fn to_arguments(&self) -> Vec<String> {
        let numbers = [self.item_count as usize, self.limit as usize, self.launch_count, self.round_count]
            .map(|number| number.to_string());
        [&[self.workload.clone()][..], &self.probes, &numbers].concat()
    }

    pub fn from_arguments(arguments: &[String]) -> Result<Self> {
        let [workload, kernscope_probe, baseline_probe, item_count, limit, launch_count, round_count, ..] =
            arguments
        else {
            return Err(
                "expected 7 arguments: workload, two probes, item count, limit, launch count and round count"
                    .into(),
            );
        };
        let (workload, probes) = (workload.clone(), [kernscope_probe.clone(), baseline_probe.clone()]);
        Ok(Self {
            workload,
            probes,
            item_count: item_count.parse()?,
            limit: limit.parse()?,
            launch_count: launch_count.parse()?,
            round_count: round_count.parse()?,
        })
    }

    /// `launch` runs the probe with the given index and waits. `after_round` runs after each round and is not timed.
    pub fn time_rounds(
        &self,
        mut launch: impl FnMut(usize) -> Result,
        mut after_round: impl FnMut() -> Result,
    ) -> Result {
        for sample_index in 0..2 * self.round_count {
            let start_time = Instant::now();
            (0..self.launch_count).try_for_each(|_| launch(sample_index % 2))?;
            eprintln!("sample {}", start_time.elapsed().as_nanos());
            after_round()?;
        }
        Ok(())
    }
}

/// Returns a permutation of `0..item_count`. `item_count` must be a power of two.
pub fn generate_permutation(item_count: u32) -> Vec<u32> {
    (0..item_count).map(|item| item.wrapping_mul(0x9e37_79b1) % item_count).collect()
}
