/* The C interface. Generated from crates/native/src/c_api by `UPDATE=1 cargo test -p kernscope-native`.
 *
 * A call that gives an int status gives 0, or -1 if it failed. One that gives a pointer gives NULL if it failed.
 * Then kernscope_last_error says why. A pointer that is passed in must be NULL or valid, and texts end with a
 * zero. Any call may be made from any thread.
 *
 * With instrumentation disabled, every call is inline and needs no library. No call finds an error, and the OpenCL
 * calls build and launch kernels without instrumentation. */

#include <stddef.h>
#include <stdint.h>

#if defined(__cplusplus)
#define KERNSCOPE_HERE (kernscope_place{__func__, __FILE__, __LINE__})
#else
#define KERNSCOPE_HERE ((kernscope_place){__func__, __FILE__, __LINE__})
#endif

/**
 * The `vendor` value for HIP. CUDA is 0.
 */
#define KERNSCOPE_VENDOR_HIP 1

/**
 * The errors of an OpenCL queue, a GPU or the host threads. They are retained until `kernscope_clear`.
 */
typedef struct kernscope_channel kernscope_channel;

/**
 * A kernel of an instrumented OpenCL program.
 */
typedef struct kernscope_kernel kernscope_kernel;

/**
 * An instrumented OpenCL program.
 */
typedef struct kernscope_program kernscope_program;

/**
 * A snapshot of an event's state.
 */
typedef struct kernscope_event_info {
    /**
     * The queue or stream. NULL for a user event.
     */
    void *queue;
    void *context;
    /**
     * The closest `cl_command_type`, and the API's own name for the type, or NULL.
     */
    uint32_t command_type;
    const char *command_type_name;
    /**
     * The closest OpenCL status, negative for a command that failed, and the API's own name for it, or NULL.
     */
    int32_t status;
    const char *status_name;
    /**
     * The driver's reference count, or 0 if the driver has none.
     */
    uint32_t references;
    /**
     * The queued, submitted, started and ended timestamps, in nanoseconds. All are 0 if unavailable.
     */
    uint64_t times[4];
} kernscope_event_info;

/**
 * Writes the address of a translation unit's `ks_module_root` on the current device, and returns the runtime's status.
 */
typedef int (*kernscope_locate)(void **address);

/**
 * A source location in the application, as produced by `KERNSCOPE_HERE`.
 */
typedef struct kernscope_place {
    const char *function;
    const char *file;
    uint32_t line;
} kernscope_place;

/**
 * One value of a record.
 */
typedef struct kernscope_value {
    /**
     * The value's expression, as written in the kernel.
     */
    const char *name;
    /**
     * The whole value, formatted as in reports.
     */
    const char *text;
    /**
     * A scalar, or a vector's first lane, converted to both types. An unsigned value keeps its bits in `integer`.
     */
    int64_t integer;
    double real;
} kernscope_value;

/**
 * One occurrence of an error. Its strings are valid until `kernscope_clear`.
 */
typedef struct kernscope_record {
    /**
     * For a check or an assert, the condition.
     */
    const char *name;
    const char *file;
    uint32_t line;
    int is_warning;
    /**
     * The code passed to `KS_RAISE_CODE`, or the catalog's code, or 0.
     */
    int64_t code;
    /**
     * The exact number of occurrences of this error, including those with no stored record.
     */
    uint64_t count;
    /**
     * `kernel` is NULL and `launch` is 0 if the launch is unknown.
     */
    const char *kernel;
    uint64_t launch;
    uint64_t work_item[3];
    uint32_t value_count;
    struct kernscope_value values[12];
} kernscope_record;

#if !defined(KS_DISABLED_)

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Returns the error message of this thread's last failed call. It is valid until the thread's next failure.
 */
const char *kernscope_last_error(void);

/**
 * Selects what later launches trace, like `--trace` and `--item`. NULL `stages` selects no stage, and NULL `items`
 * selects all items.
 */
int kernscope_select(const char *stages, const char *items);

/**
 * Enables or disables `KS_ASSERT` for later launches.
 */
int kernscope_set_asserts(int enabled);

/**
 * Sets the automatic checks of the OpenCL programs that are built later, like `--check`.
 */
int kernscope_set_checks(const char *list);

/**
 * Returns the value of `KS_SHOW(stage, item)` in a kernel launched now.
 */
int kernscope_shows(const char *stage, uint64_t item);

/**
 * Returns the maximum number of records per error that a launch stores. Counts are exact regardless of this limit.
 */
uint32_t kernscope_capacity(void);

/**
 * Returns the current GPU's channel, and starts it if necessary. `KS_START()` and `KS_LAUNCH` call this.
 */
const struct kernscope_channel *kernscope_gpu(void);

/**
 * Binds the current GPU's channel to a module built by NVRTC or with `-DKERNSCOPE_MODULE`. `root` is the address that
 * `cuModuleGetGlobal` returns for the module's `ks_module_root`.
 */
int kernscope_gpu_bind(uint64_t root);

/**
 * Writes the status of `event`, any `cudaEvent_t` or `hipEvent_t`, to `info`. If `event` is NULL, it writes the
 * stream, status and timestamps of this thread's last `KS_LAUNCH`.
 */
int kernscope_gpu_event_info(void *event, struct kernscope_event_info *info);

/**
 * Internal to `kernscope.h`. Registers a loaded translation unit.
 */
void kernscope_gpu_register_unit(int vendor, kernscope_locate locator);

/**
 * Internal to `kernscope.h`. Unregisters a translation unit before it is unloaded.
 */
void kernscope_gpu_unregister_unit(kernscope_locate locator);

/**
 * Internal to `kernscope.h`, which calls it before a device reset. Returns whether the device has a channel.
 */
int kernscope_gpu_prepare_reset(void);

/**
 * Internal to `KS_LAUNCH`. `shape` is the three grid dimensions, then the three block dimensions.
 */
void *kernscope_gpu_begin_launch(const char *name,
                                 void *stream,
                                 const uint32_t *shape,
                                 struct kernscope_place location);

/**
 * Internal to `KS_LAUNCH`. `earlier_status` and `status` are the thread's last error before and after the launch.
 */
void kernscope_gpu_end_launch(void *guard, int earlier_status, int status);

/**
 * Returns the channel shared by all host threads. After the first call, their errors are no longer printed as they
 * occur.
 */
const struct kernscope_channel *kernscope_host(void);

/**
 * Begins a phase, the host equivalent of a kernel launch. Until the next phase, reports from all threads are recorded
 * under `name`. Phases order an item's trace across the threads that process the item.
 */
int kernscope_host_phase(const char *name, struct kernscope_place location);

/**
 * Internal to the instrumentation macros.
 */
const void *kernscope_host_root(void);

/**
 * Internal to the instrumentation macros.
 */
int kernscope_host_report(const char *text,
                          const char *function,
                          uint32_t shape,
                          uint64_t key,
                          const uint32_t *payload);

/**
 * Internal to the instrumentation macros.
 */
int kernscope_host_has_error(int include_current_phase);

/**
 * Internal to the instrumentation macros. The site at `file` and `line` tests for NaN or infinity, which the compiler has assumed away.
 */
void kernscope_declare_removed_test(const char *file,
                                    uint32_t line);

/**
 * Opens a channel for `queue`, a `cl_command_queue`. `buffer` is a `cl_mem` to store the channel in, or NULL.
 */
struct kernscope_channel *kernscope_opencl_open(void *queue, void *buffer);

/**
 * Frees a channel from `kernscope_opencl_open`. Errors that were never waited for are printed.
 */
void kernscope_opencl_close(struct kernscope_channel *channel);

/**
 * Builds `source` with instrumentation in `context`, a `cl_context`. `name` identifies the source in reports.
 */
struct kernscope_program *kernscope_opencl_build(void *context,
                                                 const char *name,
                                                 const char *source,
                                                 const char *options);

/**
 * Frees `program`. Its kernels remain valid.
 */
void kernscope_opencl_free_program(struct kernscope_program *program);

/**
 * Creates the kernel `name` of `program`.
 */
struct kernscope_kernel *kernscope_opencl_kernel(const struct kernscope_program *program, const char *name);

/**
 * Returns the `cl_kernel`, for `clSetKernelArg`. `kernel` retains ownership of it.
 */
void *kernscope_opencl_handle(const struct kernscope_kernel *kernel);

/**
 * Gives the `bounds` check the size in bytes of the buffer or local memory that is argument `index` of `kernel`. Call it
 * whenever that argument is set.
 */
int kernscope_opencl_set_argument_size(const struct kernscope_kernel *kernel,
                                       uint32_t index,
                                       size_t size);

/**
 * Frees a kernel from `kernscope_opencl_kernel`.
 */
void kernscope_opencl_free_kernel(struct kernscope_kernel *kernel);

/**
 * Like `clEnqueueNDRangeKernel`. `wait_list` is an array of `wait_count` `cl_event`s, and `event` is NULL or an output
 * pointer for a `cl_event`.
 */
int kernscope_opencl_launch(const struct kernscope_channel *channel,
                            const struct kernscope_kernel *kernel,
                            uint32_t dimensions,
                            const size_t *offset,
                            const size_t *global,
                            const size_t *local,
                            uint32_t wait_count,
                            const void *wait_list,
                            void *event);

/**
 * Writes the state of `event`, which can be any `cl_event`, to `info`. It requires no initialization.
 */
int kernscope_opencl_event_info(void *event, struct kernscope_event_info *info);

/**
 * For `kernscope.h` alone. After a `version` that is not the library's, every call fails.
 */
void kernscope_declare_protocol(uint32_t version);

/**
 * Waits for all launches so far, and adds their errors to `channel`. If the device has failed, this call fails, but
 * still adds the errors reported before the failure.
 */
int kernscope_wait(const struct kernscope_channel *channel);

/**
 * Like `kernscope_wait`, but only for completed launches. On a GPU it collects nothing while a `KS_LAUNCH` launch is
 * running, and waits for other launches if anything was reported.
 */
int kernscope_poll(const struct kernscope_channel *channel);

/**
 * Returns whether `channel` has an error that is not a warning, or errors may have been missed. Also true if `channel`
 * is NULL.
 */
int kernscope_any(const struct kernscope_channel *channel);

/**
 * Returns the exact number of errors and warnings, including those with no stored record.
 */
uint64_t kernscope_count(const struct kernscope_channel *channel);

/**
 * Returns the largest value that `KS_RAISE_MAX` was given for the error `name`, sampled or not, or 0 if there is none.
 */
uint64_t kernscope_get_maximum(const struct kernscope_channel *channel, const char *name);

/**
 * Returns the number of stored records.
 */
size_t kernscope_records(const struct kernscope_channel *channel);

/**
 * Writes the record at `index` to `record`. Records are ordered by error kind, then launch, then work item.
 */
int kernscope_get_record(const struct kernscope_channel *channel, size_t index, struct kernscope_record *record);

/**
 * Prints the errors on stderr, as `kernscope report` would.
 */
void kernscope_print(const struct kernscope_channel *channel);

/**
 * Marks the errors called `name` in `channel` as handled: the report lists them, and they do not fail `kernscope run`.
 * Call it before `kernscope_clear`. Returns how many were not marked before.
 */
uint64_t kernscope_mark_handled(const struct kernscope_channel *channel, const char *name);

/**
 * Discards the errors in `channel`, and resets `KS_HAS_ERROR` to false.
 */
int kernscope_clear(const struct kernscope_channel *channel);

/**
 * Reports an error from host code, with up to 12 named values. Later launches see it in `KS_HAS_ERROR`.
 */
int kernscope_raise(const struct kernscope_channel *channel,
                    const char *name,
                    size_t value_count,
                    const char *const *names,
                    const int64_t *values,
                    struct kernscope_place location);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#else

#define KS_DISABLED_MACROS_TEXT_ \
    "#define KS_FIRST_(first, ...) first\n" \
    "#if defined(__cplusplus) && !defined(__OPENCL_CPP_VERSION__)\n" \
    "template <class ks_type>\n" \
    "#if defined(__CUDACC__) || defined(__HIPCC__)\n" \
    "__host__ __device__\n" \
    "#endif\n" \
    "constexpr const ks_type &\n" \
    "ks_forward_value(const ks_type &ks_value) {\n" \
    "return ks_value;\n" \
    "}\n" \
    "#define KS_FORWARD_VALUE_(value) ks_forward_value(value)\n" \
    "#else\n" \
    "#define KS_FORWARD_VALUE_(value) __extension__({ __auto_type ks_forwarded = ((void)0, (value)); ks_forwarded; })\n" \
    "#endif\n" \
    "#define KS_RAISE(...) ((void)0)\n" \
    "#define KS_RAISE_CODE(...) ((void)0)\n" \
    "#define KS_RAISE_MAX(...) ((void)0)\n" \
    "#define KS_CHECK(...) KS_FORWARD_VALUE_(KS_FIRST_(__VA_ARGS__, 0))\n" \
    "#define KS_ASSERT(...) ((void)0)\n" \
    "#define KS_HAS_ERROR() (0)\n" \
    "#define KS_HAS_ERROR_NOW() (0)\n" \
    "#define KS_TRACE(...) ((void)0)\n" \
    "#define KS_SHOW(...) (0)\n"

/* What the C interface does with instrumentation disabled, where a constant is not enough. */
#define KS_DISABLED_INLINE_ static inline __attribute__((unused))

/* NULL would mean failure. */
KS_DISABLED_INLINE_ const kernscope_channel *ks_get_empty_channel(void) {
    static const char ks_placeholder = 0;
    return (const kernscope_channel *)(const void *)&ks_placeholder;
}

/* Weak references, so that only a program that uses OpenCL needs its headers and its library. A channel is then a
 * cl_command_queue, a program a cl_program, and a kernel a cl_kernel. */
static int ks_cl_retain_queue(void *) __attribute__((weakref("clRetainCommandQueue")));
static int ks_cl_release_queue(void *) __attribute__((weakref("clReleaseCommandQueue")));
static int ks_cl_finish(void *) __attribute__((weakref("clFinish")));
static void *ks_cl_create_program(void *, uint32_t, const char **, const size_t *, int *)
    __attribute__((weakref("clCreateProgramWithSource")));
static int ks_cl_build_program(void *, uint32_t, const void *, const char *, void (*)(void *, void *), void *)
    __attribute__((weakref("clBuildProgram")));
static int ks_cl_release_program(void *) __attribute__((weakref("clReleaseProgram")));
static void *ks_cl_create_kernel(void *, const char *, int *) __attribute__((weakref("clCreateKernel")));
static int ks_cl_release_kernel(void *) __attribute__((weakref("clReleaseKernel")));
static int ks_cl_enqueue_kernel(void *, void *, uint32_t, const size_t *, const size_t *, const size_t *, uint32_t,
                                const void *, void *) __attribute__((weakref("clEnqueueNDRangeKernel")));

KS_DISABLED_INLINE_ void *ks_get_opencl_handle(const void *ks_object) { return (void *)(uintptr_t)ks_object; }

/* Returns 0, or -1 if ks_function is not linked, ks_object is NULL or the call fails. */
KS_DISABLED_INLINE_ int ks_call_opencl(int (*ks_function)(void *), const void *ks_object) {
    return ks_function && ks_object && ks_function(ks_get_opencl_handle(ks_object)) == 0 ? 0 : -1;
}

/* Under Kernscope a source may include kernscope.h without having the file. */
KS_DISABLED_INLINE_ void ks_erase_includes(char *ks_source) {
    const char *ks_directives[] = {"#include \"kernscope.h\"", "#include <kernscope.h>"};
    int ks_index;
    for (ks_index = 0; ks_index < 2; ks_index++) {
        char *ks_match = ks_source;
        while ((ks_match = __builtin_strstr(ks_match, ks_directives[ks_index])) != NULL)
            __builtin_memset(ks_match, ' ', __builtin_strlen(ks_directives[ks_index]));
    }
}

KS_DISABLED_INLINE_ kernscope_program *ks_build_program(void *ks_context, const char *ks_source,
                                                        const char *ks_options) {
    if (!ks_cl_create_program || !ks_source) return NULL;
    char *ks_copy = (char *)__builtin_malloc(__builtin_strlen(ks_source) + 1);
    if (!ks_copy) return NULL;
    ks_erase_includes(__builtin_strcpy(ks_copy, ks_source));

    const char *ks_parts[] = {KS_DISABLED_MACROS_TEXT_, "#line 1\n", ks_copy};
    void *ks_program = ks_cl_create_program(ks_context, 3, ks_parts, NULL, NULL);
    __builtin_free(ks_copy);
    if (!ks_program || ks_cl_build_program(ks_program, 0, NULL, ks_options, NULL, NULL) == 0)
        return (kernscope_program *)ks_program;

    ks_cl_release_program(ks_program);
    return NULL;
}

KS_DISABLED_INLINE_ const char *kernscope_last_error(void) {
    return "instrumentation is disabled; define KERNSCOPE to learn more";
}
KS_DISABLED_INLINE_ int kernscope_select(const char *stages, const char *items) {
    (void)stages; (void)items;
    return 0;
}
KS_DISABLED_INLINE_ int kernscope_set_asserts(int enabled) {
    (void)enabled;
    return 0;
}
KS_DISABLED_INLINE_ int kernscope_set_checks(const char *list) {
    (void)list;
    return 0;
}
KS_DISABLED_INLINE_ int kernscope_shows(const char *stage, uint64_t item) {
    (void)stage; (void)item;
    return 0;
}
KS_DISABLED_INLINE_ uint32_t kernscope_capacity(void) {
    return 0;
}
KS_DISABLED_INLINE_ const struct kernscope_channel *kernscope_gpu(void) {
    return ks_get_empty_channel();
}
KS_DISABLED_INLINE_ int kernscope_gpu_bind(uint64_t root) {
    (void)root;
    return 0;
}
KS_DISABLED_INLINE_ int kernscope_gpu_event_info(void *event, struct kernscope_event_info *info) {
    (void)event; (void)info;
    return -1;
}
KS_DISABLED_INLINE_ void kernscope_gpu_register_unit(int vendor, kernscope_locate locator) {
    (void)vendor; (void)locator;
}
KS_DISABLED_INLINE_ void kernscope_gpu_unregister_unit(kernscope_locate locator) {
    (void)locator;
}
KS_DISABLED_INLINE_ int kernscope_gpu_prepare_reset(void) {
    return 0;
}
KS_DISABLED_INLINE_ void *kernscope_gpu_begin_launch(const char *name, void *stream, const uint32_t *shape, struct kernscope_place location) {
    (void)name; (void)stream; (void)shape; (void)location;
    return NULL;
}
KS_DISABLED_INLINE_ void kernscope_gpu_end_launch(void *guard, int earlier_status, int status) {
    (void)guard; (void)earlier_status; (void)status;
}
KS_DISABLED_INLINE_ const struct kernscope_channel *kernscope_host(void) {
    return ks_get_empty_channel();
}
KS_DISABLED_INLINE_ int kernscope_host_phase(const char *name, struct kernscope_place location) {
    (void)name; (void)location;
    return 0;
}
KS_DISABLED_INLINE_ const void *kernscope_host_root(void) {
    return NULL;
}
KS_DISABLED_INLINE_ int kernscope_host_report(const char *text, const char *function, uint32_t shape, uint64_t key, const uint32_t *payload) {
    (void)text; (void)function; (void)shape; (void)key; (void)payload;
    return 0;
}
KS_DISABLED_INLINE_ int kernscope_host_has_error(int include_current_phase) {
    (void)include_current_phase;
    return 0;
}
KS_DISABLED_INLINE_ void kernscope_declare_removed_test(const char *file, uint32_t line) {
    (void)file; (void)line;
}
KS_DISABLED_INLINE_ struct kernscope_channel *kernscope_opencl_open(void *queue, void *buffer) {
    (void)queue; (void)buffer;
    return ks_call_opencl(ks_cl_retain_queue, queue) ? NULL : (kernscope_channel *)queue;
}
KS_DISABLED_INLINE_ void kernscope_opencl_close(struct kernscope_channel *channel) {
    (void)channel;
    ks_call_opencl(ks_cl_release_queue, channel);
}
KS_DISABLED_INLINE_ struct kernscope_program *kernscope_opencl_build(void *context, const char *name, const char *source, const char *options) {
    (void)context; (void)name; (void)source; (void)options;
    return ks_build_program(context, source, options);
}
KS_DISABLED_INLINE_ void kernscope_opencl_free_program(struct kernscope_program *program) {
    (void)program;
    ks_call_opencl(ks_cl_release_program, program);
}
KS_DISABLED_INLINE_ struct kernscope_kernel *kernscope_opencl_kernel(const struct kernscope_program *program, const char *name) {
    (void)program; (void)name;
    return program ? (kernscope_kernel *)ks_cl_create_kernel(ks_get_opencl_handle(program), name, NULL) : NULL;
}
KS_DISABLED_INLINE_ void *kernscope_opencl_handle(const struct kernscope_kernel *kernel) {
    (void)kernel;
    return ks_get_opencl_handle(kernel);
}
KS_DISABLED_INLINE_ int kernscope_opencl_set_argument_size(const struct kernscope_kernel *kernel, uint32_t index, size_t size) {
    (void)kernel; (void)index; (void)size;
    return 0;
}
KS_DISABLED_INLINE_ void kernscope_opencl_free_kernel(struct kernscope_kernel *kernel) {
    (void)kernel;
    ks_call_opencl(ks_cl_release_kernel, kernel);
}
KS_DISABLED_INLINE_ int kernscope_opencl_launch(const struct kernscope_channel *channel, const struct kernscope_kernel *kernel, uint32_t dimensions, const size_t *offset, const size_t *global, const size_t *local, uint32_t wait_count, const void *wait_list, void *event) {
    (void)channel; (void)kernel; (void)dimensions; (void)offset; (void)global; (void)local; (void)wait_count; (void)wait_list; (void)event;
    if (!channel || !kernel) return -1;
    return ks_cl_enqueue_kernel(ks_get_opencl_handle(channel), ks_get_opencl_handle(kernel), dimensions, offset, global,
                                local, wait_count, wait_list, event) ? -1 : 0;
}
KS_DISABLED_INLINE_ int kernscope_opencl_event_info(void *event, struct kernscope_event_info *info) {
    (void)event; (void)info;
    return -1;
}
KS_DISABLED_INLINE_ void kernscope_declare_protocol(uint32_t version) {
    (void)version;
}
KS_DISABLED_INLINE_ int kernscope_wait(const struct kernscope_channel *channel) {
    (void)channel;
    return channel == ks_get_empty_channel() ? 0 : ks_call_opencl(ks_cl_finish, channel);
}
KS_DISABLED_INLINE_ int kernscope_poll(const struct kernscope_channel *channel) {
    (void)channel;
    return 0;
}
KS_DISABLED_INLINE_ int kernscope_any(const struct kernscope_channel *channel) {
    (void)channel;
    return 0;
}
KS_DISABLED_INLINE_ uint64_t kernscope_count(const struct kernscope_channel *channel) {
    (void)channel;
    return 0;
}
KS_DISABLED_INLINE_ uint64_t kernscope_get_maximum(const struct kernscope_channel *channel, const char *name) {
    (void)channel; (void)name;
    return 0;
}
KS_DISABLED_INLINE_ size_t kernscope_records(const struct kernscope_channel *channel) {
    (void)channel;
    return 0;
}
KS_DISABLED_INLINE_ int kernscope_get_record(const struct kernscope_channel *channel, size_t index, struct kernscope_record *record) {
    (void)channel; (void)index; (void)record;
    return -1;
}
KS_DISABLED_INLINE_ void kernscope_print(const struct kernscope_channel *channel) {
    (void)channel;
}
KS_DISABLED_INLINE_ uint64_t kernscope_mark_handled(const struct kernscope_channel *channel, const char *name) {
    (void)channel; (void)name;
    return 0;
}
KS_DISABLED_INLINE_ int kernscope_clear(const struct kernscope_channel *channel) {
    (void)channel;
    return 0;
}
KS_DISABLED_INLINE_ int kernscope_raise(const struct kernscope_channel *channel, const char *name, size_t value_count, const char *const *names, const int64_t *values, struct kernscope_place location) {
    (void)channel; (void)name; (void)value_count; (void)names; (void)values; (void)location;
    return 0;
}

#endif
