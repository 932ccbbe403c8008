/* Enough of libcuda.so.1 for `kernscope run` to preload its stand-in. It has no device. */
enum { CUDA_ERROR_NO_DEVICE = 100 };

int cuInit(unsigned flags) {
    (void)flags;
    return CUDA_ERROR_NO_DEVICE;
}
