//! Hooks for kernels and graphs.

use kernscope_runtime::cuda::Handle;

use super::super::arguments::ParameterSource;
use super::super::call::{Call, SUCCESS};
use super::super::graphs::{GraphNode, KernelNode, KernelNodeV1};
use super::super::kernel::Shape;
use super::super::launch::KernelLaunch;
use super::super::stand_in::StandIn;

/// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`.
const PROGRAMMATIC_SERIALIZATION: u32 = 6;
/// With `STREAM_CAPTURE_INVALIDATED` and `STREAM_CAPTURE_UNJOINED`, the capture has ended too.
const CAPTURE_END_STATUSES: [i32; 3] = [SUCCESS, 901, 904];

/// `CUlaunchAttribute`, for an attribute whose value is an integer.
#[repr(C, align(8))]
struct LaunchAttribute {
    id: u32,
    _padding: u32,
    value: [i32; 16],
}

/// `CUlaunchConfig`.
#[repr(C)]
struct LaunchConfig {
    shape: Shape,
    shared_bytes: u32,
    stream: Handle,
    attributes: *const LaunchAttribute,
    attribute_count: u32,
}

impl StandIn {
    fn begin_capture(&'static self, call: Call, begin: impl FnOnce() -> i32) -> i32 {
        *self.capture_count.write() += 1;
        let status = begin();
        if status != SUCCESS {
            self.end_capture();
        }
        self.check_status(call, status, |_| None)
    }

    fn end_capture(&self) {
        let count = &mut *self.capture_count.write();
        *count = count.saturating_sub(1);
    }

    /// `get_node` is called only if `status` is success.
    fn finish_node_change(
        &'static self,
        call: Call,
        status: i32,
        executable: Option<Handle>,
        get_node: impl FnOnce() -> Option<KernelNode>,
    ) -> i32 {
        if let Some(node) = (status == SUCCESS).then(get_node).flatten() {
            let added = self.bind_node(call, &node);
            if let Some(executable) = executable {
                self.extend_executable(executable, added);
            }
        }
        self.check_status(call, status, |_| None)
    }

    /// # Safety
    /// `executable` and `graph` must be valid if `status` is success.
    unsafe fn finish_instantiation(
        &'static self,
        call: Call,
        status: i32,
        executable: *const Handle,
        graph: Handle,
    ) -> i32 {
        if status == SUCCESS {
            // SAFETY: guaranteed by the caller.
            let (executable, kernels) = unsafe { (*executable, self.bind_graph(call, graph)) };
            self.graphs.lock().insert(executable, kernels.into());
        }
        self.check_status(call, status, |_| None)
    }
}

type Parameters = *const *const u8;

hooks! { |stand_in, call, forward|
    fn cuLaunchKernel(function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: Handle, pointers: Parameters, extra: *const usize) {
        let (shape, parameters) = ([grid_x, grid_y, grid_z, block_x, block_y, block_z], ParameterSource { pointers, extra });
        stand_in.launch_kernel(call, KernelLaunch { function, shape, shared_bytes, stream, parameters, is_programmatic: false }, forward)
    }

    fn cuLaunchCooperativeKernel(function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32,
        block_z: u32, shared_bytes: u32, stream: Handle, pointers: Parameters) {
        let shape = [grid_x, grid_y, grid_z, block_x, block_y, block_z];
        let parameters = ParameterSource { pointers, extra: std::ptr::null() };
        stand_in.launch_kernel(call, KernelLaunch { function, shape, shared_bytes, stream, parameters, is_programmatic: false }, forward)
    }

    fn cuLaunchKernelEx(config: *const LaunchConfig, function: Handle, pointers: Parameters, extra: *const usize) {
        let Some(&LaunchConfig { shape, shared_bytes, stream, attributes, attribute_count }) = config.as_ref() else {
            return stand_in.check_status(call, forward(), |_| None);
        };
        let is_programmatic = !attributes.is_null() && (0..attribute_count as usize).any(|index| {
            let attribute = attributes.add(index);
            (*attribute).id == PROGRAMMATIC_SERIALIZATION && (*attribute).value[0] != 0
        });
        let parameters = ParameterSource { pointers, extra };
        stand_in.launch_kernel(call, KernelLaunch { function, shape, shared_bytes, stream, parameters, is_programmatic }, forward)
    }

    fn cuGraphLaunch(executable: Handle, stream: Handle) { stand_in.launch_graph(call, executable, stream, forward) }

    fn cuGraphInstantiate(executable: *const Handle, graph: Handle, error_node: usize, log: usize, capacity: usize) {
        stand_in.finish_instantiation(call, forward(), executable, graph)
    }
    fn cuGraphInstantiate_v2(executable: *const Handle, graph: Handle, error_node: usize, log: usize, capacity: usize) {
        stand_in.finish_instantiation(call, forward(), executable, graph)
    }
    fn cuGraphInstantiateWithFlags(executable: *const Handle, graph: Handle, flags: u64) {
        stand_in.finish_instantiation(call, forward(), executable, graph)
    }
    fn cuGraphInstantiateWithParams(executable: *const Handle, graph: Handle, parameters: usize) {
        stand_in.finish_instantiation(call, forward(), executable, graph)
    }

    // A program instantiates the graph again if an update fails, so that is no finding.
    fn cuGraphExecUpdate(executable: Handle, graph: Handle, error_node: usize, result: usize) {
        let status = forward();
        if status == SUCCESS { stand_in.finish_instantiation(call, status, &executable, graph) } else { status }
    }
    fn cuGraphExecUpdate_v2(executable: Handle, graph: Handle, result: usize) {
        let status = forward();
        if status == SUCCESS { stand_in.finish_instantiation(call, status, &executable, graph) } else { status }
    }

    fn cuGraphExecChildGraphNodeSetParams(executable: Handle, node: Handle, child: Handle) {
        let status = forward();
        if status == SUCCESS {
            stand_in.extend_executable(executable, stand_in.bind_graph(call, child));
        }
        stand_in.check_status(call, status, |_| None)
    }
    fn cuGraphExecKernelNodeSetParams(executable: Handle, node: Handle, parameters: *const KernelNodeV1) {
        stand_in.finish_node_change(call, forward(), Some(executable), || Some((*parameters).into()))
    }
    fn cuGraphExecKernelNodeSetParams_v2(executable: Handle, node: Handle, parameters: *const KernelNode) {
        stand_in.finish_node_change(call, forward(), Some(executable), || Some(*parameters))
    }
    fn cuGraphExecNodeSetParams(executable: Handle, node: Handle, parameters: *const GraphNode) {
        stand_in.finish_node_change(call, forward(), Some(executable), || (*parameters).as_kernel_node())
    }

    // These may change the body of a conditional node, which cannot be listed at instantiation.
    fn cuGraphKernelNodeSetParams(node: Handle, parameters: *const KernelNodeV1) {
        stand_in.finish_node_change(call, forward(), None, || Some((*parameters).into()))
    }
    fn cuGraphKernelNodeSetParams_v2(node: Handle, parameters: *const KernelNode) {
        stand_in.finish_node_change(call, forward(), None, || Some(*parameters))
    }
    fn cuGraphNodeSetParams(node: Handle, parameters: *const GraphNode) {
        stand_in.finish_node_change(call, forward(), None, || (*parameters).as_kernel_node())
    }
    fn cuGraphNodeSetParams_v2(node: Handle, parameters: *const GraphNode) {
        stand_in.finish_node_change(call, forward(), None, || (*parameters).as_kernel_node())
    }
    fn cuGraphAddKernelNode(node: usize, graph: Handle, dependencies: usize, count: usize, parameters: *const KernelNodeV1) {
        stand_in.finish_node_change(call, forward(), None, || Some((*parameters).into()))
    }
    fn cuGraphAddKernelNode_v2(node: usize, graph: Handle, dependencies: usize, count: usize, parameters: *const KernelNode) {
        stand_in.finish_node_change(call, forward(), None, || Some(*parameters))
    }
    fn cuGraphAddNode(node: usize, graph: Handle, dependencies: usize, count: usize, parameters: *const GraphNode) {
        stand_in.finish_node_change(call, forward(), None, || (*parameters).as_kernel_node())
    }
    fn cuGraphAddNode_v2(node: usize, graph: Handle, dependencies: usize, edges: usize, count: usize, parameters: *const GraphNode) {
        stand_in.finish_node_change(call, forward(), None, || (*parameters).as_kernel_node())
    }
    fn cuGraphAddNode_v3(node: usize, graph: Handle, dependencies: usize, edges: usize, count: usize, parameters: *const GraphNode) {
        stand_in.finish_node_change(call, forward(), None, || (*parameters).as_kernel_node())
    }

    fn cuGraphExecDestroy(executable: Handle) {
        stand_in.graphs.lock().remove(&executable);
        forward()
    }

    fn cuStreamBeginCapture(stream: Handle) { stand_in.begin_capture(call, forward) }
    fn cuStreamBeginCapture_v2(stream: Handle, mode: i32) { stand_in.begin_capture(call, forward) }
    fn cuStreamBeginCaptureToGraph(stream: Handle, graph: Handle, nodes: usize, edges: usize, count: usize, mode: i32) {
        stand_in.begin_capture(call, forward)
    }
    fn cuStreamBeginRecaptureToGraph(stream: Handle, mode: i32, graph: Handle, callback: usize, data: usize) {
        stand_in.begin_capture(call, forward)
    }

    fn cuStreamEndCapture(stream: Handle, graph: usize) {
        let status = forward();
        if CAPTURE_END_STATUSES.contains(&status) {
            stand_in.end_capture();
        }
        stand_in.check_status(call, status, |_| None)
    }
}
