/* A host that runs the steps named by its arguments. Every kernel is `(global int *out, int n)`.
 * `@name` launches one, and the other steps are in `run_step`. Build options come from $BUILD_OPTIONS. */
#include "opencl_host.h"

enum { MAX_INPUTS = 16, OUT_BYTES = 1 << 16 };

static const char *strings[MAX_INPUTS], *header_names[MAX_INPUTS], *options;
static cl_program program, units[MAX_INPUTS], headers[MAX_INPUTS];
static cl_uint string_count, unit_count, header_count, dimensions = 1;
static size_t size[3] = {1, 1, 1}, group[3] = {1, 1, 1}, offset[3];
static int n, repeat_count = 1;
static cl_mem out;
static cl_event user_event, last_event;

static char *read_file(const char *path, size_t *length) {
    FILE *file = fopen(path, "rb");
    CHECK(!file || fseek(file, 0, SEEK_END));
    size_t bytes = ftell(file);
    char *text = calloc(1, bytes + 1);
    rewind(file);
    CHECK(fread(text, 1, bytes, file) != bytes || fclose(file));
    if (length) *length = bytes;
    return text;
}

static void replace_program(cl_program created) {
    if (program) CHECK(clReleaseProgram(program));
    program = created;
}

static cl_program create_program(void) {
    if (!string_count) strings[string_count++] = read_file("k.cl", NULL);
    cl_program created = clCreateProgramWithSource(context, string_count, strings, NULL, NULL);
    string_count = 0;
    return created;
}

static void check_compilation(cl_int status, cl_program compiled) {
    static char log[1 << 16];
    if (status == CL_SUCCESS) return;
    clGetProgramBuildInfo(compiled, device, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL);
    printf("%s\n", log);
    exit(92);
}

static void build_program(cl_program created) {
    replace_program(created);
    check_compilation(clBuildProgram(program, 1, &device, options, NULL, NULL), program);
}

/* Passes the length of k.cl, so that it may contain a NUL. */
static void build_sized_program(void) {
    size_t length;
    const char *text = read_file("k.cl", &length);
    build_program(clCreateProgramWithSource(context, 1, &text, &length, NULL));
}

static void compile_unit(void) {
    cl_program unit = units[unit_count++] = create_program();
    check_compilation(clCompileProgram(unit, 1, &device, options, header_count, header_count ? headers : NULL,
                                       header_count ? header_names : NULL, NULL, NULL),
                      unit);
}

static cl_program link_units(const char *link_options) {
    cl_int status;
    cl_program linked = clLinkProgram(context, 1, &device, link_options, unit_count, units, NULL, NULL, &status);
    CHECK(status);
    while (unit_count) CHECK(clReleaseProgram(units[--unit_count]));
    return linked;
}

static void save_binary(const char *path) {
    size_t bytes;
    CHECK(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL));
    unsigned char *binary = malloc(bytes);
    CHECK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
    FILE *file = fopen(path, "wb");
    CHECK(fwrite(binary, 1, bytes, file) != bytes || fclose(file));
}

static void load_binary(const char *path) {
    size_t bytes;
    const unsigned char *binary = (unsigned char *)read_file(path, &bytes);
    build_program(clCreateProgramWithBinary(context, 1, &device, &bytes, &binary, NULL, NULL));
}

static void launch(const char *name) {
    if (!program) build_program(create_program());
    cl_kernel kernel = clCreateKernel(program, name, NULL);
    CHECK(clSetKernelArg(kernel, 0, sizeof out, &out));
    CHECK(clSetKernelArg(kernel, 1, sizeof n, &n));
    for (; repeat_count > 0; repeat_count--) {
        if (last_event) CHECK(clReleaseEvent(last_event));
        CHECK(clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, size, group, 0, NULL, &last_event)); // @launch
    }
    repeat_count = 1;
    CHECK(clReleaseKernel(kernel));
}

static void print_output(int count) {
    static int values[OUT_BYTES / sizeof(int)];
    CHECK(clEnqueueReadBuffer(queue, out, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL));
    for (int index = 0; index < count; index++) printf("%d%c", values[index], index + 1 < count ? ' ' : '\n');
}

static void poll_last_event(void) {
    cl_int status;
    CHECK(clFlush(queue));
    do {
        usleep(1000);
        CHECK(clGetEventInfo(last_event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
    } while (status > CL_COMPLETE);
}

/* Launches and waits `count` times, and prints the number of completed rounds after each. */
static void run_rounds(const char *name, int count) {
    for (int done = 1; done <= count; done++) {
        launch(name);
        CHECK(clFinish(queue));
        printf("%d\n", done);
    }
}

static void handle_crash(int number) {
    static const char message[] = "handled\n";
    CHECK(write(1, message, sizeof message - 1) < 0);
    signal(number, SIG_DFL);
}

static void run_step(const char *step, const char *value) {
#define IS_STEP(name) !strcmp(step, name)
#define PARSE_SIZES(sizes) sscanf(value, "%zu,%zu,%zu", sizes, sizes + 1, sizes + 2)
    // clang-format off
    if (step[0] == '@') launch(step + 1);
    else if (IS_STEP("rounds")) run_rounds("k", atoi(value));
    else if (IS_STEP("add")) strings[string_count++] = read_file(value, NULL);
    else if (IS_STEP("header")) header_names[header_count] = value, headers[header_count++] = create_program();
    else if (IS_STEP("build")) build_program(create_program());
    else if (IS_STEP("sized")) build_sized_program();
    else if (IS_STEP("compile")) compile_unit();
    else if (IS_STEP("library")) units[0] = link_units("-create-library"), unit_count = 1;
    else if (IS_STEP("link")) replace_program(link_units(value ? value : ""));
    else if (IS_STEP("rebuild")) clBuildProgram(program, 1, &device, options, NULL, NULL);
    else if (IS_STEP("save")) save_binary(value);
    else if (IS_STEP("load")) load_binary(value);
    else if (IS_STEP("size")) dimensions = PARSE_SIZES(size);
    else if (IS_STEP("group")) PARSE_SIZES(group);
    else if (IS_STEP("offset")) PARSE_SIZES(offset);
    else if (IS_STEP("n")) n = atoi(value);
    else if (IS_STEP("times")) repeat_count = atoi(value);
    else if (IS_STEP("unordered")) clReleaseCommandQueue(queue), queue = create_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    else if (IS_STEP("gate")) user_event = clCreateUserEvent(context, NULL), CHECK(clEnqueueBarrierWithWaitList(queue, 1, &user_event, NULL));
    else if (IS_STEP("open")) CHECK(clSetUserEventStatus(user_event, CL_COMPLETE)), CHECK(clReleaseEvent(user_event));
    else if (IS_STEP("flush")) CHECK(clFlush(queue));
    else if (IS_STEP("finish")) CHECK(clFinish(queue));
    else if (IS_STEP("wait")) CHECK(clWaitForEvents(1, &last_event));
    else if (IS_STEP("poll")) poll_last_event();
    else if (IS_STEP("print")) print_output(atoi(value));
    else if (IS_STEP("pause")) getchar();
    else if (IS_STEP("signal")) raise(atoi(value));
    else if (IS_STEP("crash")) n = *(volatile int *)value;
    else if (IS_STEP("exit")) exit(atoi(value));
    else exit(91);
    // clang-format on
}

int main(int count, char **arguments) {
    if (count > 1 && !strcmp(arguments[1], "handler")) signal(SIGSEGV, handle_crash), count--, arguments++;
    open_device();
    options = getenv("BUILD_OPTIONS");
    out = create_zeroed_buffer(OUT_BYTES);
    for (int index = 1; index < count; index++) {
        char *value = strdup(arguments[index]), *step = strsep(&value, "=");
        run_step(step, value);
    }
    CHECK(clFinish(queue));
    if (last_event) CHECK(clReleaseEvent(last_event));
    while (header_count) CHECK(clReleaseProgram(headers[--header_count]));
    replace_program(NULL);
    CHECK(clReleaseMemObject(out));
    close_device();
    return 0;
}
