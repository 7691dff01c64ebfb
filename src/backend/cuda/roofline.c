// Measures how fast the card reads its memory and multiplies.
#include "backend/cuda/device.h"
#include "base/system.h"

#define BLOCKS_A_MULTIPROCESSOR 4
#define MMA_OPERATIONS (2.0 * 16 * 8 * 16)
// Long enough to dwarf the cost of a launch and of the wait for it.
#define SHORTEST_SECONDS 0.02
#define PRODUCT_ROUNDS 256

// Runs a second of the kernel, which is launched ever more times.
static bool time_probe(Cuda *cuda, KernelName kernel, Grid grid, ProbeTask task, double *rate,
                       Error *error) {
    double seconds = 0;
    for (size_t runs = 1; seconds < SHORTEST_SECONDS; runs *= 2) {
        double start = system_seconds();
        for (size_t i = 0; i < runs; i++) {
            launches_add(cuda, kernel, grid, &task, sizeof task);
        }
        if (!cuda->base.finish(&cuda->base, error)) {
            return false;
        }
        seconds = system_seconds() - start;
        *rate = (double)runs / seconds;
    }
    return true;
}

// It reads the weights, or whatever else is largest, and so takes no memory beyond the plan.
// Every product runs in BF16, whatever its weights.
bool cuda_measure(Backend *backend, Roofline *roofline, Error *error) {
    Cuda *cuda = cuda_of(backend);
    if (!cuda->driver) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "a card that is only planned for cannot be timed");
    }
    size_t blocks = BLOCKS_A_MULTIPROCESSOR * cuda->options.card.multiprocessors;
    Grid grid = grid_of(blocks, 1, PROBE_THREADS);
    size_t size;
    const void *memory = slabs_largest(&cuda->slabs, &size);
    double reads = 0;
    double products = 0;
    if (!time_probe(cuda, KERNEL_probe_memory, grid, (ProbeTask){memory, size / 16, NULL}, &reads,
                    error) ||
        !time_probe(cuda, KERNEL_probe_tensor_cores, grid, (ProbeTask){.count = PRODUCT_ROUNDS},
                    &products, error)) {
        return false;
    }
    size_t mmas = blocks * (PROBE_THREADS / WARP_LANES) * PROBE_CHAINS * PRODUCT_ROUNDS;
    double operations = products * (double)mmas * MMA_OPERATIONS;
    *roofline = (Roofline){reads * (double)size, operations, operations, operations};
    return true;
}
