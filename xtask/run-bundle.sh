#!/bin/sh
# Tests and times every back end on an NVIDIA GPU. With `cpu`, it runs the parts that need none, briefly.
# With `tests` or `bench`, it runs that half.
cd "$(dirname "$0")" || exit
export KERNSCOPE_BUNDLE="$PWD" LD_LIBRARY_PATH="$PWD/lib:$LD_LIBRARY_PATH"
status=0
try() { "$@" || status=1; }

if [ "$1" = cpu ]; then
    try ./backends aligner::
    try ./kernscope-bench --quick
    exit $status
fi

# Containers often have the drivers, but not the files that name them.
mkdir -p vendors
echo libnvidia-opencl.so.1 >vendors/nvidia.icd
export OCL_ICD_VENDORS="$PWD/vendors" BENCH_ON_GPU=1
for driver in /usr/local/nvidia/share/vulkan/icd.d/nvidia_icd.json /usr/share/vulkan/icd.d/nvidia_icd.json; do
    [ -f $driver ] && export VK_DRIVER_FILES=$driver
done

# A part that hangs or overruns is stopped, so that the whole ends within 5 minutes.
nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
if [ "$1" != bench ]; then
    try timeout 10 ./kernscope doctor
    try timeout 100 ./backends --include-ignored --test-threads 6 \
        --skip simulated --skip compilers --skip cmake --skip protocol --skip manual --skip python
fi
if [ "$1" != tests ]; then
    try timeout 85 ./kernscope-bench cuda
    try timeout 30 ./kernscope-bench stand-in --only launches
    for part in opencl library wgpu; do
        try timeout 35 ./kernscope-bench $part
    done
fi
exit $status
