// Where HIP differs from CUDA. The argument names a scenario, and the program prints its last error.
#include <kernscope.h>

#include <cstdio>
#include <string>

__global__ void tagged(int tag) { KS_RAISE(Tagged, tag); }

// The launches have equal dispatch ids, each in its own queue.
static void run_streams() {
    KS_START();
    for (int tag = 0; tag < 3; tag++) {
        hipStream_t stream;
        (void)hipStreamCreate(&stream);
        tagged<<<1, 100, 0, stream>>>(tag);
    }
}

// At exit, all devices but one are not current.
static void run_on_every_device() {
    int device_count = 0;
    (void)hipGetDeviceCount(&device_count);
    for (int device = 0; device < device_count; device++) {
        (void)hipSetDevice(device);
        KS_LAUNCH(tagged, 1, 100, 0, 0, device);
    }
}

static void run_reset_without_restart() {
    KS_LAUNCH(tagged, 1, 100, 0, 0, 0);
    (void)hipDeviceReset();
    tagged<<<1, 100>>>(1);
}

// This hides the reset from kernscope.h, as a file without that header would.
#undef hipDeviceReset
static void run_hidden_reset() {
    KS_LAUNCH(tagged, 1, 100, 0, 0, 0);
    (void)hipDeviceSynchronize();
    (void)hipDeviceReset();
    tagged<<<1, 100>>>(1);
}

int main(int, char **arguments) {
    const std::string scenario = arguments[1];
    if (scenario == "streams") run_streams();
    if (scenario == "every_device") run_on_every_device();
    if (scenario == "reset_without_restart") run_reset_without_restart();
    if (scenario == "hidden_reset") run_hidden_reset();
    (void)hipDeviceSynchronize();
    std::printf("%d\n", (int)hipGetLastError());
}
