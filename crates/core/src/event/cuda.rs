//! The names of CUDA's driver API and of HIP. A command's type is the call that made it.

use std::ffi::CStr;

use super::model::{CommandKind, Vocabulary};

/// Command types. Captures store them, so add new ones at the end.
pub const LAUNCH_KERNEL: u32 = 0;
/// The command type of `cuEventRecord` and `hipEventRecord`.
pub const RECORD_EVENT: u32 = 1;

macro_rules! list_calls {
    ($($kind:ident: $($name:literal)*;)*) => { &[$($((CommandKind::$kind, $name)),*),*] };
}

const CALLS: &[(CommandKind, &CStr)] = list_calls! {
    Kernel: c"cuLaunchKernel";
    Marker: c"cuEventRecord";
    Kernel: c"cuLaunchKernelEx" c"cuLaunchCooperativeKernel";
    Graph: c"cuGraphLaunch";
    Marker: c"cuEventRecordWithFlags";
    Barrier: c"cuStreamWaitEvent" c"cuStreamWaitValue32" c"cuStreamWaitValue64"
        c"cuWaitExternalSemaphoresAsync";
    Read: c"cuMemcpyDtoH" c"cuMemcpyDtoHAsync" c"cuMemcpyAtoH" c"cuMemcpyAtoHAsync";
    Write: c"cuMemcpyHtoD" c"cuMemcpyHtoDAsync" c"cuMemcpyHtoA" c"cuMemcpyHtoAAsync";
    Copy: c"cuMemcpy" c"cuMemcpyAsync" c"cuMemcpyDtoD" c"cuMemcpyDtoDAsync" c"cuMemcpyDtoA" c"cuMemcpyAtoD"
        c"cuMemcpyAtoA" c"cuMemcpyPeer" c"cuMemcpyPeerAsync" c"cuMemcpy2D" c"cuMemcpy2DUnaligned"
        c"cuMemcpy2DAsync" c"cuMemcpy3D" c"cuMemcpy3DAsync" c"cuMemcpy3DPeer" c"cuMemcpy3DPeerAsync"
        c"cuMemcpyBatchAsync" c"cuMemcpy3DBatchAsync" c"cuMemcpyWithAttributesAsync"
        c"cuMemcpy3DWithAttributesAsync";
    Fill: c"cuMemsetD8" c"cuMemsetD8Async" c"cuMemsetD16" c"cuMemsetD16Async" c"cuMemsetD32"
        c"cuMemsetD32Async" c"cuMemsetD2D8" c"cuMemsetD2D8Async" c"cuMemsetD2D16" c"cuMemsetD2D16Async"
        c"cuMemsetD2D32" c"cuMemsetD2D32Async";
    Other: c"cuLaunchHostFunc" c"cuStreamAddCallback" c"cuStreamWriteValue32" c"cuStreamWriteValue64"
        c"cuStreamBatchMemOp" c"cuSignalExternalSemaphoresAsync" c"cuMemPrefetchAsync"
        c"cuMemPrefetchBatchAsync" c"cuMemDiscardBatchAsync" c"cuMemDiscardAndPrefetchBatchAsync";
    Copy: c"cuMemBatchDecompressAsync";
    Kernel: c"cuLaunch" c"cuLaunchGrid" c"cuLaunchGridAsync" c"cuLaunchCooperativeKernelMultiDevice";
};
/// HIP is not intercepted, so it has only the first types.
const HIP_CALLS: [&CStr; 2] = [c"hipLaunchKernel", c"hipEventRecord"];

/// Returns the command type of the driver function `name`, which has no version suffix.
pub fn find_command_code(name: &str) -> Option<u32> {
    CALLS.iter().position(|call| call.1.to_bytes() == name.as_bytes()).map(|index| index as u32)
}

/// What a query gives for a command that has not ended.
const NOT_READY: i32 = 600;

/// A function from a status to its name.
macro_rules! name_statuses {
    ($success:literal, $prefix:literal { $($name:ident = $code:literal)* }) => {
        |code| match code {
            0 => Some($success),
            $($code => CStr::from_bytes_with_nul(concat!($prefix, stringify!($name), "\0").as_bytes()).ok(),)*
            _ => None,
        }
    };
}

pub(super) const CUDA_VOCABULARY: Vocabulary = Vocabulary {
    label: "cuda",
    get_kind: |code| CALLS.get(code as usize).map_or(CommandKind::Other, |call| call.0),
    get_type_name: |code| CALLS.get(code as usize).map(|call| call.1),
    get_status_name: name_statuses!(c"CUDA_SUCCESS", "CUDA_ERROR_" {
        INVALID_VALUE = 1 OUT_OF_MEMORY = 2 NOT_INITIALIZED = 3 DEINITIALIZED = 4 PROFILER_DISABLED = 5
        PROFILER_NOT_INITIALIZED = 6 PROFILER_ALREADY_STARTED = 7 PROFILER_ALREADY_STOPPED = 8
        STUB_LIBRARY = 34 CALL_REQUIRES_NEWER_DRIVER = 36 DEVICE_UNAVAILABLE = 46
        MULTICAST_RESOURCE_FULL = 47 NO_DEVICE = 100 INVALID_DEVICE = 101 DEVICE_NOT_LICENSED = 102
        INVALID_IMAGE = 200 INVALID_CONTEXT = 201 CONTEXT_ALREADY_CURRENT = 202 MAP_FAILED = 205
        UNMAP_FAILED = 206 ARRAY_IS_MAPPED = 207 ALREADY_MAPPED = 208 NO_BINARY_FOR_GPU = 209
        ALREADY_ACQUIRED = 210 NOT_MAPPED = 211 NOT_MAPPED_AS_ARRAY = 212 NOT_MAPPED_AS_POINTER = 213
        ECC_UNCORRECTABLE = 214 UNSUPPORTED_LIMIT = 215 CONTEXT_ALREADY_IN_USE = 216
        PEER_ACCESS_UNSUPPORTED = 217 INVALID_PTX = 218 INVALID_GRAPHICS_CONTEXT = 219
        NVLINK_UNCORRECTABLE = 220 JIT_COMPILER_NOT_FOUND = 221 UNSUPPORTED_PTX_VERSION = 222
        JIT_COMPILATION_DISABLED = 223 UNSUPPORTED_EXEC_AFFINITY = 224 UNSUPPORTED_DEVSIDE_SYNC = 225
        CONTAINED = 226 INSUFFICIENT_LOADER_VERSION = 227 INVALID_SOURCE = 300 FILE_NOT_FOUND = 301
        SHARED_OBJECT_SYMBOL_NOT_FOUND = 302 SHARED_OBJECT_INIT_FAILED = 303 OPERATING_SYSTEM = 304
        INVALID_HANDLE = 400 ILLEGAL_STATE = 401 LOSSY_QUERY = 402 NOT_FOUND = 500 NOT_READY = 600
        ILLEGAL_ADDRESS = 700 LAUNCH_OUT_OF_RESOURCES = 701 LAUNCH_TIMEOUT = 702
        LAUNCH_INCOMPATIBLE_TEXTURING = 703 PEER_ACCESS_ALREADY_ENABLED = 704 PEER_ACCESS_NOT_ENABLED = 705
        PRIMARY_CONTEXT_ACTIVE = 708 CONTEXT_IS_DESTROYED = 709 ASSERT = 710 TOO_MANY_PEERS = 711
        HOST_MEMORY_ALREADY_REGISTERED = 712 HOST_MEMORY_NOT_REGISTERED = 713 HARDWARE_STACK_ERROR = 714
        ILLEGAL_INSTRUCTION = 715 MISALIGNED_ADDRESS = 716 INVALID_ADDRESS_SPACE = 717 INVALID_PC = 718
        LAUNCH_FAILED = 719 COOPERATIVE_LAUNCH_TOO_LARGE = 720 TENSOR_MEMORY_LEAK = 721 NOT_PERMITTED = 800
        NOT_SUPPORTED = 801 SYSTEM_NOT_READY = 802 SYSTEM_DRIVER_MISMATCH = 803
        COMPAT_NOT_SUPPORTED_ON_DEVICE = 804 MPS_CONNECTION_FAILED = 805 MPS_RPC_FAILURE = 806
        MPS_SERVER_NOT_READY = 807 MPS_MAX_CLIENTS_REACHED = 808 MPS_MAX_CONNECTIONS_REACHED = 809
        MPS_CLIENT_TERMINATED = 810 CDP_NOT_SUPPORTED = 811 CDP_VERSION_MISMATCH = 812
        STREAM_CAPTURE_UNSUPPORTED = 900 STREAM_CAPTURE_INVALIDATED = 901 STREAM_CAPTURE_MERGE = 902
        STREAM_CAPTURE_UNMATCHED = 903 STREAM_CAPTURE_UNJOINED = 904 STREAM_CAPTURE_ISOLATION = 905
        STREAM_CAPTURE_IMPLICIT = 906 CAPTURED_EVENT = 907 STREAM_CAPTURE_WRONG_THREAD = 908 TIMEOUT = 909
        GRAPH_EXEC_UPDATE_FAILURE = 910 EXTERNAL_DEVICE = 911 INVALID_CLUSTER_SIZE = 912
        FUNCTION_NOT_LOADED = 913 INVALID_RESOURCE_TYPE = 914 INVALID_RESOURCE_CONFIGURATION = 915
        KEY_ROTATION = 916 STREAM_DETACHED = 917 GRAPH_RECAPTURE_FAILURE = 918 FABRIC_NOT_READY = 919
        UNKNOWN = 999
    }),
    state_codes: [NOT_READY, NOT_READY, NOT_READY, 0],
};

pub(super) const HIP_VOCABULARY: Vocabulary = Vocabulary {
    label: "hip",
    get_type_name: |code| HIP_CALLS.get(code as usize).copied(),
    get_status_name: name_statuses!(c"hipSuccess", "hipError" {
        InvalidValue = 1 OutOfMemory = 2 NotInitialized = 3 Deinitialized = 4 ProfilerDisabled = 5
        ProfilerNotInitialized = 6 ProfilerAlreadyStarted = 7 ProfilerAlreadyStopped = 8
        InvalidConfiguration = 9 InvalidPitchValue = 12 InvalidSymbol = 13 InvalidDevicePointer = 17
        InvalidMemcpyDirection = 21 InsufficientDriver = 35 MissingConfiguration = 52
        PriorLaunchFailure = 53 InvalidDeviceFunction = 98 NoDevice = 100 InvalidDevice = 101
        InvalidImage = 200 InvalidContext = 201 ContextAlreadyCurrent = 202 MapFailed = 205
        UnmapFailed = 206 ArrayIsMapped = 207 AlreadyMapped = 208 NoBinaryForGpu = 209 AlreadyAcquired = 210
        NotMapped = 211 NotMappedAsArray = 212 NotMappedAsPointer = 213 ECCNotCorrectable = 214
        UnsupportedLimit = 215 ContextAlreadyInUse = 216 PeerAccessUnsupported = 217 InvalidKernelFile = 218
        InvalidGraphicsContext = 219 InvalidSource = 300 FileNotFound = 301 SharedObjectSymbolNotFound = 302
        SharedObjectInitFailed = 303 OperatingSystem = 304 InvalidHandle = 400 IllegalState = 401
        NotFound = 500 NotReady = 600 IllegalAddress = 700 LaunchOutOfResources = 701 LaunchTimeOut = 702
        PeerAccessAlreadyEnabled = 704 PeerAccessNotEnabled = 705 SetOnActiveProcess = 708
        ContextIsDestroyed = 709 Assert = 710 HostMemoryAlreadyRegistered = 712
        HostMemoryNotRegistered = 713 LaunchFailure = 719 CooperativeLaunchTooLarge = 720 NotSupported = 801
        StreamCaptureUnsupported = 900 StreamCaptureInvalidated = 901 StreamCaptureMerge = 902
        StreamCaptureUnmatched = 903 StreamCaptureUnjoined = 904 StreamCaptureIsolation = 905
        StreamCaptureImplicit = 906 CapturedEvent = 907 StreamCaptureWrongThread = 908
        GraphExecUpdateFailure = 910 Unknown = 999 RuntimeMemory = 1052 RuntimeOther = 1053
    }),
    ..CUDA_VOCABULARY
};
