/* Compiles the source in argv[2] with the options that follow, and prints the PTX. argv[1] is the NVRTC to open, unless
 * the program is built with -DLINKED. With no argument, it prints whether the process has an NVRTC. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef LINKED
#define CALL(function, ...) function(__VA_ARGS__)
#else
#define CALL(function, ...) ((__typeof__(function) *)dlsym(library, #function))(__VA_ARGS__)
#endif

int main(int argc, const char **argv) {
    if (argc < 3) {
        int has_nvrtc = dlsym(RTLD_DEFAULT, "nvrtcCreateProgram") || dlopen("libnvrtc.so.13", RTLD_LAZY | RTLD_NOLOAD);
        puts(has_nvrtc ? "present" : "absent");
        return 0;
    }
#ifndef LINKED
    void *library = dlopen(argv[1], RTLD_LAZY);
    if (!library) return 90;
#endif

    nvrtcProgram program;
    size_t size;
    if (CALL(nvrtcCreateProgram, &program, argv[2], "kernel.cu", 0, NULL, NULL)) return 91;
    nvrtcResult status = CALL(nvrtcCompileProgram, program, argc - 3, argv + 3);
    if (status ? CALL(nvrtcGetProgramLogSize, program, &size) : CALL(nvrtcGetPTXSize, program, &size)) return 92;

    char *text = malloc(size);
    if (status ? CALL(nvrtcGetProgramLog, program, text) : CALL(nvrtcGetPTX, program, text)) return 93;
    fputs(text, stdout);
    free(text);
    return CALL(nvrtcDestroyProgram, &program) || status;
}
