/* Writes parts of memory in each way, and has a kernel read all of it. Memory has LENGTH elements. */
#include "opencl_host.h"

enum { LENGTH = 1024, INT = sizeof(int) };

static const char *source =
    "typedef struct { char tag; int value; } padded;\n"
    "kernel void store(global int *data, int count) { if (get_global_id(0) < count) data[get_global_id(0)] = 1; }\n"
    "kernel void load(global const int *data, global int *out) { out[get_global_id(0)] = data[get_global_id(0)]; }\n"
    "kernel void store_members(global padded *data) { data->tag = 1, data->value = 2; }\n"
    "kernel void copy_struct(global padded *data) { data[1] = data[0]; }\n"
    "kernel void load_local(local int *tile, global int *out) {\n"
    "    if (get_global_id(0) % 2) tile[0] = 1;\n"
    "    out[get_global_id(0)] = tile[0];\n"
    "}\n";
static int host_data[LENGTH];

static cl_mem create_buffer(void) { return clCreateBuffer(context, CL_MEM_READ_WRITE, LENGTH * INT, NULL, NULL); }

static cl_kernel create_buffer_kernel(const char *text, const char *name, cl_mem data) {
    cl_kernel kernel = create_kernel(text, name);
    CHECK(clSetKernelArg(kernel, 0, sizeof data, &data));
    return kernel;
}

static void launch_and_release(cl_kernel kernel, size_t item_count) {
    CHECK(LAUNCH(queue, kernel, item_count, 0, NULL, NULL));
    CHECK(clReleaseKernel(kernel));
}

static void store_elements(cl_kernel kernel, int count) {
    CHECK(clSetKernelArg(kernel, 1, INT, &count));
    launch_and_release(kernel, count);
}

static void load_elements(cl_kernel kernel, size_t count) {
    cl_mem out = create_buffer();
    CHECK(clSetKernelArg(kernel, 1, sizeof out, &out));
    launch_and_release(kernel, count);
    CHECK(clFinish(queue));
    CHECK(clReleaseMemObject(out));
}

static void load_buffer(cl_mem data, size_t count) { load_elements(create_buffer_kernel(source, "load", data), count); }

static void map_elements(cl_mem data, cl_map_flags flags, size_t first, size_t count) {
    void *mapped = clEnqueueMapBuffer(queue, data, CL_TRUE, flags, first * INT, count * INT, 0, NULL, NULL, NULL);
    CHECK(clEnqueueUnmapMemObject(queue, data, mapped, 0, NULL, NULL));
}

/* Writes the elements from 100 to 1020. */
static void write_from_host(cl_mem data) {
    size_t origin[3] = {400 * INT}, zero[3] = {0}, region[3] = {50 * INT, 2, 1};
    cl_mem zeros = create_zeroed_buffer(LENGTH * INT);
    CHECK(clEnqueueWriteBuffer(queue, data, CL_FALSE, 100 * INT, 100 * INT, host_data, 0, NULL, NULL));
    CHECK(clEnqueueFillBuffer(queue, data, host_data, INT, 200 * INT, 100 * INT, 0, NULL, NULL));
    CHECK(clEnqueueCopyBuffer(queue, zeros, data, 0, 300 * INT, 100 * INT, 0, NULL, NULL));
    CHECK(clEnqueueWriteBufferRect(queue, data, CL_FALSE, origin, zero, region, 0, 0, 0, 0, host_data, 0, NULL, NULL));
    map_elements(data, CL_MAP_WRITE, 500, 521);
    map_elements(data, CL_MAP_READ, 1021, 3);
}

static void run_host_first(void) {
    cl_mem data = create_buffer();
    write_from_host(data);
    store_elements(create_buffer_kernel(source, "store", data), 100);
    load_buffer(data, LENGTH);
}

static void run_kernel_first(void) {
    cl_mem data = create_buffer();
    store_elements(create_buffer_kernel(source, "store", data), 100);
    write_from_host(data);
    load_buffer(data, LENGTH);
}

/* The write must not hide the read that is enqueued before it, and has yet to run. */
static void run_late_write(void) {
    cl_mem data = create_buffer(), out = create_buffer();
    cl_event gate = clCreateUserEvent(context, NULL);
    cl_kernel kernel = create_buffer_kernel(source, "load", data);
    CHECK(clSetKernelArg(kernel, 1, sizeof out, &out));
    CHECK(LAUNCH(queue, kernel, 3, 1, &gate, NULL));
    CHECK(clEnqueueWriteBuffer(queue, data, CL_FALSE, 0, LENGTH * INT, host_data, 0, NULL, NULL));
    CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
    load_buffer(data, LENGTH);
}

/* The launch is enqueued first, but runs after a write on another queue. */
static void run_other_queue(void) {
    cl_mem data = create_buffer(), out = create_buffer();
    cl_event gate = clCreateUserEvent(context, NULL);
    cl_kernel kernel = create_buffer_kernel(source, "load", data);
    cl_command_queue other = create_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    CHECK(clSetKernelArg(kernel, 1, sizeof out, &out));
    CHECK(LAUNCH(queue, kernel, LENGTH, 1, &gate, NULL));
    CHECK(clEnqueueWriteBuffer(other, data, CL_TRUE, 0, 1021 * INT, host_data, 0, NULL, NULL));
    CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
    CHECK(clFinish(queue));
}

static void run_sub_buffer(void) {
    cl_mem whole = create_buffer();
    cl_buffer_region region = {256 * INT, 768 * INT};
    cl_mem part = clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, NULL);
    store_elements(create_buffer_kernel(source, "store", whole), 256);
    store_elements(create_buffer_kernel(source, "store", part), 700);
    CHECK(clEnqueueWriteBuffer(queue, part, CL_FALSE, 700 * INT, 65 * INT, host_data, 0, NULL, NULL));
    load_buffer(part, 765);
    load_buffer(whole, LENGTH);
}

static cl_kernel create_svm_kernel(const char *name, void *pointer) {
    cl_kernel kernel = create_kernel(source, name);
    CHECK(clSetKernelArgSVMPointer(kernel, 0, pointer));
    return kernel;
}

static void run_svm(void) {
    int *data = clSVMAlloc(context, CL_MEM_READ_WRITE, LENGTH * INT, 0);
    CHECK(clEnqueueSVMMemcpy(queue, CL_FALSE, data, host_data, 100 * INT, 0, NULL, NULL));
    store_elements(create_svm_kernel("store", data + 100), 100);
    CHECK(clEnqueueSVMMemFill(queue, data + 200, host_data, INT, 100 * INT, 0, NULL, NULL));
    CHECK(clEnqueueReadBuffer(queue, create_zeroed_buffer(400), CL_TRUE, 0, 100 * INT, data + 300, 0, NULL, NULL));
    CHECK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_WRITE, data + 400, 621 * INT, 0, NULL, NULL));
    CHECK(clEnqueueSVMUnmap(queue, data + 400, 0, NULL, NULL));
    load_elements(create_svm_kernel("load", data), LENGTH);
}

static void run_unseen_svm_writes(void) {
    int *fine = clSVMAlloc(context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, INT, 0);
    *fine = 1;
    load_elements(create_svm_kernel("load", fine), 1);

    int *data = clSVMAlloc(context, CL_MEM_READ_WRITE, INT, 0);
    cl_mem table = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof data, &data, NULL);
    const char *indirect = "kernel void store(global size_t *table) { *(global int *)table[0] = 1; }";
    cl_kernel kernel = create_buffer_kernel(indirect, "store", table);
    CHECK(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof data, &data));
    launch_and_release(kernel, 1);
    load_elements(create_svm_kernel("load", data), 1);
}

static void run_padding(void) {
    cl_mem data = create_buffer();
    launch_and_release(create_buffer_kernel(source, "store_members", data), 1);
    launch_and_release(create_buffer_kernel(source, "copy_struct", data), 1);
    load_buffer(data, 7);
}

static void run_unchecked_kernel(void) {
    const char *unchecked = "kernel void store(global int *data, int n) { data[1] = __builtin_astype(n, int); }";
    cl_mem data = create_buffer();
    store_elements(create_buffer_kernel(source, "store", data), 1);
    store_elements(create_buffer_kernel(unchecked, "store", data), 1);
    load_buffer(data, 2);
}

static void run_local_argument(void) {
    cl_kernel kernel = create_kernel(source, "load_local");
    CHECK(clSetKernelArg(kernel, 0, INT, NULL));
    load_elements(kernel, 6);
}

DEFINE_MAIN(SCENARIO(host_first), SCENARIO(kernel_first), SCENARIO(late_write), SCENARIO(other_queue),
            SCENARIO(sub_buffer), SCENARIO(svm), SCENARIO(unseen_svm_writes), SCENARIO(padding),
            SCENARIO(unchecked_kernel), SCENARIO(local_argument))
