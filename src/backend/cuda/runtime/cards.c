// Finds the cards through the CUDA runtime, which is linked statically and loads the driver itself.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/driver.h"
#include "base/checked.h"
#include "base/system.h"

static bool explain_no_cards(cudaError_t status, Error *error) {
    int version = 0;
    cudaDriverGetVersion(&version);
    if (version == 0) {
        return error_set(error, ERROR_DEVICE, "%s",
                         system_has_nvidia_card()
                             ? "there is an NVIDIA card, but its driver is not installed"
                             : "there is no NVIDIA card or driver");
    }
    if (status == cudaErrorInsufficientDriver) {
        return error_set(error, ERROR_DEVICE,
                         "the NVIDIA driver is for CUDA %d.%d, and this build needs %d.0: update "
                         "the driver, or build with an older toolkit",
                         version / 1000, version % 1000 / 10, CUDART_VERSION / 1000);
    }
    return error_set(error, ERROR_DEVICE, "the NVIDIA driver offers no card: %s",
                     cudaGetErrorString(status));
}

bool driver_count_cards(int *count, Error *error) {
    // The driver would say the same, but only after it had taken memory that no plan counts.
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && (!*visible || strcmp(visible, "-1") == 0)) {
        return error_set(error, ERROR_DEVICE, "CUDA_VISIBLE_DEVICES hides every NVIDIA card");
    }
    cudaError_t status = cudaGetDeviceCount(count);
    if (status == cudaSuccess && *count == 0) {
        status = cudaErrorNoDevice;
    }
    return status == cudaSuccess || explain_no_cards(status, error);
}

// The runtime cannot give a context back unless it destroys it for the whole process.
size_t driver_peek_free(int index) {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!library) {
        return 0;
    }
#define FIND(name) ((__typeof__(name) *)dlsym(library, #name))
    CUdevice device;
    CUcontext context;
    size_t free_size = 0;
    size_t total_size;
    if (FIND(cuDeviceGet)(&device, index) == CUDA_SUCCESS &&
        FIND(cuDevicePrimaryCtxRetain)(&context, device) == CUDA_SUCCESS) {
        if (FIND(cuCtxPushCurrent_v2)(context) == CUDA_SUCCESS) {
            FIND(cuMemGetInfo_v2)(&free_size, &total_size);
            FIND(cuCtxPopCurrent_v2)(&context);
        }
        FIND(cuDevicePrimaryCtxRelease_v2)(device);
    }
#undef FIND
    dlclose(library);
    return free_size;
}

// Asking makes a context.
static cudaError_t measure_free(Card *card) {
    size_t free_size = 0;
    size_t total_size;
    cudaError_t status = cudaSetDevice(card->index);
    if (status == cudaSuccess) {
        status = cudaMemGetInfo(&free_size, &total_size);
    }
    if (status == cudaSuccess) {
        // The context has yet to grow by our code and graphs.
        size_t context = card_context_size(card) - 128 * MIB;
        card->free_size = size_min(free_size + context, card->total_size);
    }
    return status;
}

void apus_attend_hopper_64(AttendTask task);

// All kernels are compiled for the same cards, so one speaks for the rest.
static cudaError_t inspect_code(Card *card) {
    struct cudaFuncAttributes kernel;
    cudaError_t status = cudaFuncGetAttributes(&kernel, (const void *)apus_attend_hopper_64);
    if (status == cudaSuccess) {
        card->overlaps = kernel.ptxVersion >= CARD_HOPPER_CAPABILITY;
        card->has_warpgroups = kernel.maxThreadsPerBlock == HOPPER_THREADS;
    }
    return status;
}

static bool examine(Card *card, Error *error) {
    cudaError_t status = measure_free(card);
    if (status == cudaSuccess) {
        status = inspect_code(card);
    }
    switch (status) {
    case cudaSuccess:
    case cudaErrorMemoryAllocation: // It is too full for a context, which the plan will say.
        return true;
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorUnsupportedPtxVersion:
        return error_set(error, ERROR_DEVICE,
                         "this build has no code that the driver can run on the %s: build with "
                         "-DCMAKE_CUDA_ARCHITECTURES=%d",
                         card->name, card->capability);
    default:
        return error_set(error, ERROR_DEVICE, "cuda:%d cannot be used: %s", card->index,
                         cudaGetErrorString(status));
    }
}

bool driver_describe(int index, Card *card, Error *error) {
    struct cudaDeviceProp properties;
    cudaError_t status = cudaGetDeviceProperties(&properties, index);
    if (status != cudaSuccess) {
        return error_set(error, ERROR_DEVICE, "cuda:%d cannot be described: %s", index,
                         cudaGetErrorString(status));
    }
    size_t multiprocessors = (size_t)properties.multiProcessorCount;
    *card = (Card){
        .index = index,
        .capability = 10 * properties.major + properties.minor,
        .multiprocessors = multiprocessors,
        .resident_threads = multiprocessors * (size_t)properties.maxThreadsPerMultiProcessor,
        .shared_size = properties.sharedMemPerBlockOptin,
        .total_size = properties.totalGlobalMem,
    };
    snprintf(card->name, sizeof card->name, "%s", properties.name);
    return card->capability < CARD_OLDEST_CAPABILITY || examine(card, error);
}
