/* The entry points of a loader layer. The includer defines `install_hooks`, which fills in the dispatch table. */
#pragma once
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <string.h>

static cl_icd_dispatch next_layer;
static void install_hooks(cl_icd_dispatch *dispatch);

cl_int clGetLayerInfo(cl_layer_info name, size_t capacity, void *value, size_t *size) {
    cl_layer_api_version version = CL_LAYER_API_VERSION_100;
    if (name != CL_LAYER_API_VERSION || (value && capacity < sizeof version)) return CL_INVALID_VALUE;
    if (value) memcpy(value, &version, sizeof version);
    if (size) *size = sizeof version;
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint entry_count, const cl_icd_dispatch *target, cl_uint *layer_entry_count,
                   const cl_icd_dispatch **table) {
    static cl_icd_dispatch dispatch;
    cl_uint known_count = sizeof dispatch / sizeof(void *);
    *layer_entry_count = entry_count < known_count ? entry_count : known_count;
    memcpy(&next_layer, target, *layer_entry_count * sizeof(void *));
    dispatch = next_layer;
    install_hooks(&dispatch);
    *table = &dispatch;
    return CL_SUCCESS;
}

/* Newer loaders require these two as well. */
cl_int clInitLayerWithProperties(cl_uint entry_count, const cl_icd_dispatch *target, cl_uint *layer_entry_count,
                                 const cl_icd_dispatch **table, const void *properties) {
    (void)properties;
    return clInitLayer(entry_count, target, layer_entry_count, table);
}

cl_int clDeinitLayer(void) { return CL_SUCCESS; }
