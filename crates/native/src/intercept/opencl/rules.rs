//! What OpenCL's statuses mean.

use kernscope_capture::ObjectKind;
use kernscope_core::event::Status;

/// The rules of statuses whose meaning depends on the call, by the start of its name. The first match applies.
#[rustfmt::skip]
const CALL_RULES: &[(&str, Status, &str)] = &[
    ("clBuildProgram", Status::INVALID_VALUE, "the device list and its length must both be given or both be empty, and user data needs a callback"),
    ("clBuildProgram", Status::INVALID_OPERATION, "the program must have no kernels and no build in progress, and must not be the result of clLinkProgram"),
    ("clCompileProgram", Status::INVALID_VALUE, "each list and its length must both be given or both be empty, and user data needs a callback"),
    ("clCompileProgram", Status::INVALID_OPERATION, "the program must have source or IL, no kernels, and no build in progress"),
    ("clLinkProgram", Status::INVALID_VALUE, "there must be at least one program, the device list and its length must agree, and user data needs a callback"),
    ("clLinkProgram", Status::INVALID_OPERATION, "for each device, all of the programs or none must be compiled, and none may have a build in progress"),
    ("clCreateCommandQueue", Status::INVALID_VALUE, "a property is unknown, is repeated, or has an unknown flag"),
    ("clCreateContextFromType", Status::INVALID_VALUE, "user data needs a callback"),
    ("clCreateContext", Status::INVALID_VALUE, "there must be at least one device, and user data needs a callback"),
    ("clCreateImage", Status::INVALID_OPERATION, "a device of the context must support images (CL_DEVICE_IMAGE_SUPPORT)"),
    ("clCreateKernel", Status::INVALID_PROGRAM_EXECUTABLE, "the program has no successful build; call clBuildProgram, and check its status"),
    ("clCreateKernel", Status::INVALID_VALUE, "the kernel's name must not be null"),
    ("clCreatePipe", Status::INVALID_OPERATION, "a device of the context must support pipes (CL_DEVICE_PIPE_SUPPORT)"),
    ("clCreateProgramWithBinary", Status::INVALID_VALUE, "there must be at least one device, and each needs a binary whose length is not 0"),
    ("clCreateProgramWithBuiltInKernels", Status::INVALID_VALUE, "there must be at least one device, and each name must be in its CL_DEVICE_BUILT_IN_KERNELS"),
    ("clCreateProgramWithIL", Status::INVALID_VALUE, "the code must be a well-formed module of a version in CL_DEVICE_IL_VERSION"),
    ("clCreateProgramWithIL", Status::INVALID_OPERATION, "a device of the context must support intermediate languages (CL_DEVICE_IL_VERSION)"),
    ("clCreateProgramWithSource", Status::INVALID_VALUE, "there must be at least one string, and none may be null"),
    ("clCreateSampler", Status::INVALID_VALUE, "the addressing mode or the filter mode is unknown, or the addressing mode needs normalized coordinates"),
    ("clCreateSampler", Status::INVALID_OPERATION, "a device of the context must support images (CL_DEVICE_IMAGE_SUPPORT)"),
    ("clEnqueueMap", Status::INVALID_OPERATION, "a region that is mapped for writing must not overlap another mapped region"),
    ("clEnqueueMarker", Status::INVALID_VALUE, "the output pointer for the event must not be null"),
    ("clEnqueueMigrateMemObjects", Status::INVALID_VALUE, "there must be at least one object, and only CL_MIGRATE_MEM_OBJECT_* flags"),
    ("clEnqueueNDRangeKernel", Status::INVALID_OPERATION, "the device must support each argument that is an SVM or system pointer"),
    ("clEnqueueNativeKernel", Status::INVALID_VALUE, "the function must not be null, and each pointer and its size or count must both be given or both be empty"),
    ("clEnqueueNativeKernel", Status::INVALID_OPERATION, "the device must be able to run native kernels (CL_DEVICE_EXECUTION_CAPABILITIES)"),
    ("clEnqueueSVM", Status::INVALID_VALUE, "each pointer must be non-null and aligned, and its range must be within one allocation"),
    ("clEnqueueSVM", Status::INVALID_OPERATION, "the device must support shared virtual memory (CL_DEVICE_SVM_CAPABILITIES)"),
    ("clEnqueueUnmapMemObject", Status::INVALID_VALUE, "the pointer must be one that a map of this object returned, and that is still mapped"),
    ("clEnqueueWaitForEvents", Status::INVALID_VALUE, "there must be at least one event"),
    ("clWaitForEvents", Status::INVALID_VALUE, "there must be at least one event"),
    ("clGet", Status::INVALID_VALUE, "param_name must be a query of this call in the driver's version of OpenCL"),
    ("clSetEventCallback", Status::INVALID_VALUE, "the callback must not be null, and its status must be CL_SUBMITTED (2), CL_RUNNING (1) or CL_COMPLETE (0)"),
    ("clSetKernelArg", Status::INVALID_MEM_OBJECT, "arg_value must point to a live cl_mem of that type and of the kernel's context"),
    ("clSetKernelArg", Status::INVALID_SAMPLER, "arg_value must point to a live cl_sampler"),
    ("clSetKernelArg", Status::INVALID_OPERATION, "a device of the context must support shared virtual memory"),
    ("clSetUserEventStatus", Status::INVALID_EVENT, "the event must be a live one from clCreateUserEvent"),
];

/// Returns the rule that makes `call_name` fail with `status`.
pub fn describe_rule(call_name: &str, status: Status) -> &'static str {
    let rule = CALL_RULES
        .iter()
        .find(|(prefix, rule_status, _)| *rule_status == status && call_name.starts_with(prefix));
    rule.map_or_else(|| describe_status(status), |(.., rule)| rule)
}

fn describe_status(status: Status) -> &'static str {
    match status {
        Status::INVALID_CONTEXT => {
            "the context is not valid, or the call mixes objects of different contexts"
        }
        Status::INVALID_COMMAND_QUEUE => "the queue is not valid",
        Status::INVALID_MEM_OBJECT => "the buffer or image is not valid",
        Status::INVALID_KERNEL => "the kernel is not valid",
        Status::INVALID_PROGRAM => "the program is not valid",
        Status::INVALID_EVENT => "the event is not valid, or has the wrong type for this call",
        Status::INVALID_DEVICE => "the device is not valid, or does not belong to the context",
        Status::INVALID_PROGRAM_EXECUTABLE => "the program has not been built for this device",
        Status::INVALID_BUILD_OPTIONS | Status::INVALID_COMPILER_OPTIONS => {
            "the compiler does not accept the options"
        }
        Status::INVALID_LINKER_OPTIONS => "the linker does not accept the options",
        Status::LINK_PROGRAM_FAILURE => "a function is undefined, or is defined in several compilation units",
        Status::INVALID_PLATFORM => "the properties do not specify a valid platform",
        Status::INVALID_PROPERTY => "a property is unknown, is repeated, or has an invalid value",
        Status::INVALID_QUEUE_PROPERTIES => "the device does not support these queue properties",
        Status::INVALID_ARG_INDEX => "the argument index is out of range; indices start at 0",
        Status::INVALID_SAMPLER => "the sampler is not valid",
        Status::INVALID_IMAGE_SIZE => "the image is larger than the device's CL_DEVICE_IMAGE*_MAX_* allows",
        Status::IMAGE_FORMAT_NOT_SUPPORTED => "the format is not listed by clGetSupportedImageFormats",
        Status::IMAGE_FORMAT_MISMATCH => "the two images must have the same format",
        Status::INVALID_BINARY => "the binary is not valid for this device",
        Status::INVALID_EVENT_WAIT_LIST => "the wait list contains an invalid event",
        Status::EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST => "an event that the call waited for has failed",
        Status::PROFILING_INFO_NOT_AVAILABLE => {
            "profiling information is available only for a completed command on a queue with CL_QUEUE_PROFILING_ENABLE"
        }
        Status::MEM_COPY_OVERLAP => "the source and the destination overlap",
        Status::MISALIGNED_SUB_BUFFER_OFFSET => {
            "a sub-buffer's origin must be a multiple of CL_DEVICE_MEM_BASE_ADDR_ALIGN"
        }
        Status::MEM_OBJECT_ALLOCATION_FAILURE => "the device could not allocate memory for a buffer or image",
        Status::OUT_OF_RESOURCES => {
            "the device ran out of resources; some drivers also return this after an invalid memory access in a kernel"
        }
        Status::OUT_OF_HOST_MEMORY => "the driver ran out of host memory",
        Status::INVALID_HOST_PTR => {
            "host_ptr must be non-null if and only if CL_MEM_USE_HOST_PTR or CL_MEM_COPY_HOST_PTR is set"
        }
        Status::INVALID_VALUE => "an argument is null, out of range or too small, or the flags conflict",
        Status::INVALID_OPERATION => "the object's state or the device does not allow this",
        Status::DEVICE_NOT_AVAILABLE => "the device is not available (CL_DEVICE_AVAILABLE)",
        Status::COMPILER_NOT_AVAILABLE => "the device has no compiler (CL_DEVICE_COMPILER_AVAILABLE)",
        Status::LINKER_NOT_AVAILABLE => "the device has no linker (CL_DEVICE_LINKER_AVAILABLE)",
        Status::BUILD_PROGRAM_FAILURE | Status::COMPILE_PROGRAM_FAILURE => {
            "the build failed, and its log is empty"
        }
        Status::MAP_FAILURE => "the region could not be mapped into the host's address space",
        Status::INVALID_DEVICE_TYPE => {
            "the device type must be CL_DEVICE_TYPE_ALL, or a combination of other CL_DEVICE_TYPE_* flags"
        }
        Status::INVALID_IMAGE_FORMAT_DESCRIPTOR => {
            "the format is null, or its channel order and data type are not a valid combination"
        }
        Status::INVALID_IMAGE_DESCRIPTOR => {
            "the descriptor is null, or its sizes, pitches or memory object do not fit its type"
        }
        Status::INVALID_BUFFER_SIZE => "the size must be from 1 to CL_DEVICE_MAX_MEM_ALLOC_SIZE",
        Status::INVALID_KERNEL_NAME => "the program has no kernel of this name",
        Status::INVALID_KERNEL_DEFINITION => {
            "the kernel's parameters differ between the devices that the program was built for"
        }
        Status::INVALID_ARG_VALUE => {
            "arg_value must be null for local memory, and may be null otherwise only for a buffer; an image's flags must allow its qualifier"
        }
        Status::INVALID_ARG_SIZE => {
            "the size must be that of the parameter's type, and not 0 for local memory"
        }
        Status::INVALID_KERNEL_ARGS => "an argument has not been set, or its value is no longer valid",
        Status::INVALID_WORK_DIMENSION => {
            "the number of dimensions must be from 1 to CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS"
        }
        Status::INVALID_WORK_GROUP_SIZE => {
            "the work-group size must fit the kernel's limit, its required size and its required number of sub-groups"
        }
        Status::INVALID_WORK_ITEM_SIZE => {
            "each size of the work group must be within CL_DEVICE_MAX_WORK_ITEM_SIZES"
        }
        Status::INVALID_GLOBAL_WORK_SIZE => {
            "the global size must fit the device's size_t, and before OpenCL 2.1 must not be null or 0"
        }
        Status::INVALID_GLOBAL_OFFSET => {
            "the global offset plus the global size must fit the device's size_t"
        }
        Status::INVALID_PIPE_SIZE => {
            "the packet size must be from 1 to CL_DEVICE_PIPE_MAX_PACKET_SIZE, and there must be at least one packet"
        }
        Status::INVALID_DEVICE_QUEUE => "a queue_t argument must be a live queue with CL_QUEUE_ON_DEVICE",
        Status::MAX_SIZE_RESTRICTION_EXCEEDED => {
            "the argument is larger than the size that the kernel declares as its maximum"
        }
        Status::INVALID_GL_OBJECT => {
            "the OpenGL object does not exist, has no storage, or is of another type"
        }
        Status::INVALID_MIP_LEVEL => {
            "the texture has no such mipmap level, or the driver supports only level 0"
        }
        Status::INVALID_GL_SHAREGROUP_REFERENCE_KHR => {
            "the properties do not specify a valid OpenGL context and display"
        }
        Status::CONTEXT_TERMINATED_KHR => "the context was terminated",
        Status::INVALID_COMMAND_BUFFER_KHR => "the command buffer is not valid",
        Status::INVALID_SYNC_POINT_WAIT_LIST_KHR => {
            "the list of sync points and its length must agree, and each must be of this command buffer"
        }
        Status::INCOMPATIBLE_COMMAND_QUEUE_KHR => {
            "the queue's device or properties differ from those that the command buffer needs"
        }
        _ => "the driver provides no details beyond the status code",
    }
}

pub fn get_invalid_object_status(kind: ObjectKind) -> Status {
    match kind {
        ObjectKind::Event => Status::INVALID_EVENT,
        ObjectKind::Buffer | ObjectKind::Image | ObjectKind::Pipe => Status::INVALID_MEM_OBJECT,
        ObjectKind::Sampler => Status::INVALID_SAMPLER,
        ObjectKind::Kernel => Status::INVALID_KERNEL,
        ObjectKind::Program => Status::INVALID_PROGRAM,
        ObjectKind::Queue => Status::INVALID_COMMAND_QUEUE,
        ObjectKind::Context => Status::INVALID_CONTEXT,
        _ => Status::INVALID_VALUE,
    }
}
