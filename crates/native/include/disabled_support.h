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
