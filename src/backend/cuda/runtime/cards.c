// Finds the cards through the CUDA runtime, which is linked statically and loads the driver itself.
#include <cuda_runtime_api.h>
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

// Asking makes a context. A card that is too full for one has nothing free.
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
    return status == cudaErrorMemoryAllocation ? cudaSuccess : status;
}

bool driver_describe(int index, Card *card, Error *error) {
    struct cudaDeviceProp properties;
    cudaError_t status = cudaGetDeviceProperties(&properties, index);
    if (status == cudaSuccess) {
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
        status = card->capability < CARD_OLDEST_CAPABILITY ? cudaSuccess : measure_free(card);
    }
    return status == cudaSuccess || error_set(error, ERROR_DEVICE, "cuda:%d cannot be used: %s",
                                              index, cudaGetErrorString(status));
}
