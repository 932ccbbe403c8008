//! Finds the kernels of a graph when it is instantiated or updated, and binds their modules.

use std::sync::Arc;

use kernscope_runtime::cuda::Handle;

use super::call::Call;
use super::context::TrackedContext;
use super::kernel::{GraphKernels, Shape};
use super::stand_in::StandIn;

/// Values of `CUgraphNodeType`.
const KERNEL_NODE: i32 = 0;
const CHILD_GRAPH_NODE: i32 = 4;
const CONDITIONAL_NODE: i32 = 13;

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct KernelNodeV1 {
    function: Handle,
    shape: Shape,
    _shared_bytes: u32,
    _parameters: [usize; 2],
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct KernelNode {
    launch: KernelNodeV1,
    /// It is used if the function is null.
    kernel: Handle,
    _context: Handle,
}

impl From<KernelNodeV1> for KernelNode {
    fn from(launch: KernelNodeV1) -> Self {
        Self { launch, ..Self::default() }
    }
}

/// `CUgraphNodeParams`, as far as a kernel node uses it.
#[repr(C)]
pub struct GraphNode {
    node_type: i32,
    _reserved: [i32; 3],
    kernel_node: KernelNode,
}

impl GraphNode {
    pub fn as_kernel_node(&self) -> Option<KernelNode> {
        (self.node_type == KERNEL_NODE).then_some(self.kernel_node)
    }
}

impl StandIn {
    fn add_kernel_node(
        &self,
        call: Call,
        context: &TrackedContext,
        node: &KernelNode,
        kernels: &mut GraphKernels,
    ) {
        let function = if node.launch.function == 0 { node.kernel } else { node.launch.function };
        let Some(kernel) = self.get_kernel(call, context, function) else { return };
        self.report_graph_launch(&kernel);
        if kernel.is_checked {
            kernels.is_checked = true;
            kernels.checked_nodes.push((kernel.name_id, node.launch.shape));
        }
    }

    /// # Safety
    /// `graph` must be a valid graph.
    unsafe fn add_nodes(
        &self,
        call: Call,
        context: &TrackedContext,
        graph: Handle,
        kernels: &mut GraphKernels,
    ) -> Option<()> {
        let driver = context.driver;
        let mut node_count = 0;
        // SAFETY: the caller guarantees the graph, and each call writes no more than its arguments hold.
        unsafe {
            driver.get_graph_nodes(graph, std::ptr::null_mut(), &mut node_count).ok()?;
            let mut nodes = vec![0; node_count];
            driver.get_graph_nodes(graph, nodes.as_mut_ptr(), &mut node_count).ok()?;
            for node in nodes {
                let mut node_type = -1;
                let mut parameters = KernelNode::default();
                let mut child = 0;
                driver.get_node_type(node, &mut node_type).ok();
                match node_type {
                    KERNEL_NODE if driver.get_kernel_node(node, (&raw mut parameters).cast()).is_ok() => {
                        self.add_kernel_node(call, context, &parameters, kernels)
                    }
                    CHILD_GRAPH_NODE if driver.get_child_graph(node, &mut child).is_ok() => {
                        self.add_nodes(call, context, child, kernels);
                    }
                    // Its body cannot be listed, and was bound as it was built.
                    CONDITIONAL_NODE => kernels.is_checked |= !context.launch_log.lock().roots.is_empty(),
                    _ => {}
                }
            }
        }
        Some(())
    }

    /// Binds the modules of `graph`, and returns its kernels.
    ///
    /// # Safety
    /// `graph` must be a valid graph.
    pub unsafe fn bind_graph(&'static self, call: Call, graph: Handle) -> GraphKernels {
        let mut kernels = GraphKernels::default();
        if let Some(context) = self.get_context(self.get_current_handle()) {
            // SAFETY: guaranteed by the caller.
            context.driver.run_relaxed(|| unsafe { self.add_nodes(call, context, graph, &mut kernels) });
        }
        kernels.checked_nodes.sort_unstable();
        kernels.checked_nodes.dedup();
        kernels
    }

    /// Binds the module of `node`, and returns its kernel.
    pub fn bind_node(&'static self, call: Call, node: &KernelNode) -> GraphKernels {
        let mut kernels = GraphKernels::default();
        if let Some(context) = self.get_context(self.get_current_handle()) {
            self.add_kernel_node(call, context, node, &mut kernels);
        }
        kernels
    }

    /// Notes that the kernels `added` have replaced some of those of `executable`.
    pub fn extend_executable(&self, executable: Handle, mut added: GraphKernels) {
        let graphs = &mut *self.graphs.lock();
        let kernels = graphs.entry(executable).or_default();
        added.checked_nodes.retain(|node| !kernels.checked_nodes.contains(node));
        if !added.checked_nodes.is_empty() || added.is_checked && !kernels.is_checked {
            let kernels = Arc::make_mut(kernels);
            kernels.is_checked = true;
            kernels.checked_nodes.append(&mut added.checked_nodes);
        }
    }
}
