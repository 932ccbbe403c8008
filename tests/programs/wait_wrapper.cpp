// A library that a user preloads to wrap a function of the driver.
#include <dlfcn.h>

#include <cstdio>

extern "C" int cuCtxSynchronize() {
    std::puts("wrapped");
    return ((int (*)())dlsym(RTLD_NEXT, "cuCtxSynchronize"))();
}
