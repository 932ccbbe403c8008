//! Identifies a launch that has reported, from its snapshot of how far each stream had got.
//!
//! While a launch runs, its stream's marker has the value that was enqueued last before it. A launch is identified if
//! no other in flight has both that and its shape, so a name can be missing but never wrong.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use kernscope_core::layout::{SNAPSHOT_MARKERS, SNAPSHOT_SHAPE, SNAPSHOT_WORDS};
use kernscope_runtime::cuda::IdentifiedLaunch;
use rustc_hash::FxHashMap;

use super::kernel::{GraphKernels, Shape};

pub enum LaunchTarget {
    Kernel(Shape),
    Graph(Arc<GraphKernels>),
}

pub struct LoggedLaunch {
    pub sequence: u64,
    /// The index of its stream's marker, and the marker's value while it runs.
    pub marker: Option<(usize, u32)>,
    pub target: LaunchTarget,
    pub number: u64,
    pub kernel: u32,
    pub host_site: u32,
}

pub struct Root {
    pub address: u64,
    pub snapshots: &'static [AtomicU32],
    pub identified: Vec<IdentifiedLaunch>,
}

/// A context's launches that can report and have not completed.
#[derive(Default)]
pub struct LaunchLog {
    pub roots: Vec<Root>,
    /// By stream id, in order.
    launches: FxHashMap<u64, VecDeque<LoggedLaunch>>,
    replay_count: u32,
}

impl LoggedLaunch {
    fn can_have_written(&self, shape: Shape, markers: &[u32]) -> bool {
        let is_running =
            self.marker.is_none_or(|(index, value)| markers.get(index).is_none_or(|&seen| seen == value));
        is_running && !matches!(self.target, LaunchTarget::Kernel(own_shape) if own_shape != shape)
    }

    /// For a graph, it is the one kernel whose nodes have `shape`, if there is only one.
    fn find_kernel(&self, shape: Shape) -> u32 {
        let LaunchTarget::Graph(graph) = &self.target else { return self.kernel };
        let mut names = graph.checked_nodes.iter().filter(|node| node.1 == shape).map(|node| node.0);
        names.next().filter(|&first| names.all(|name| name == first)).unwrap_or(self.kernel)
    }
}

impl LaunchLog {
    pub fn add_launch(&mut self, stream_id: u64, launch: LoggedLaunch) {
        // Older snapshots cannot be of this launch, but could match it.
        self.read_snapshots();
        self.launches.entry(stream_id).or_default().push_back(launch);
    }

    pub fn remove_last_launch(&mut self, stream_id: u64) {
        self.launches.get_mut(&stream_id).and_then(VecDeque::pop_back);
    }

    /// Forgets the stream's launches up to the sequence number `progress`, once their snapshots are read.
    pub fn retire_launches(&mut self, stream_id: u64, progress: u64) {
        self.read_snapshots();
        if let Some(launches) = self.launches.get_mut(&stream_id) {
            launches.drain(..launches.partition_point(|launch| launch.sequence <= progress));
        }
    }

    pub fn remove_stream(&mut self, stream_id: u64) {
        self.launches.remove(&stream_id);
    }

    /// Returns the address of each root, with the number of the graph replay that is about to be enqueued.
    pub fn begin_replay(&mut self) -> Vec<(u64, u32)> {
        self.replay_count = self.replay_count.wrapping_add(1);
        self.roots.iter().map(|root| (root.address, self.replay_count)).collect()
    }

    pub fn read_snapshots(&mut self) {
        let is_dirty =
            |root: &&mut Root| root.snapshots[0].load(Relaxed) != 0 && root.snapshots[0].swap(0, SeqCst) != 0;
        for root in self.roots.iter_mut().filter(is_dirty) {
            let snapshots = root.snapshots.as_chunks::<{ SNAPSHOT_WORDS as usize }>().0.iter().skip(1);
            for snapshot in
                snapshots.filter(|snapshot| snapshot[0].load(Acquire) | snapshot[1].load(Acquire) != 0)
            {
                let words: [u32; SNAPSHOT_WORDS as usize] =
                    std::array::from_fn(|index| snapshot[index].load(Relaxed));
                snapshot[..2].iter().for_each(|word| word.store(0, Relaxed));
                let shape = std::array::from_fn(|axis| words[SNAPSHOT_SHAPE as usize + axis]);
                let markers = &words[SNAPSHOT_MARKERS as usize..];
                let markers = &markers[..markers.len().min(markers[0] as usize)];

                let mut matches =
                    self.launches.values().flatten().filter(|launch| launch.can_have_written(shape, markers));
                if let Some(launch) = matches.next().filter(|_| matches.next().is_none()) {
                    root.identified.push(IdentifiedLaunch {
                        key: u64::from(words[1]) << 32 | u64::from(words[0]),
                        number: launch.number,
                        kernel: launch.find_kernel(shape),
                        host_site: launch.host_site,
                    });
                }
            }
        }
    }
}
