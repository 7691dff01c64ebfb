// Runs work on a real card.
#include "backend/cuda/driver.h"

#include <cuda_runtime_api.h>

#include "base/checked.h"

struct Driver {
    Card card;
    bool overlaps;
    cudaStream_t streams[STREAM_COUNT];
    cudaEvent_t marks[DRIVER_MARKS];
    Error failure;
};

// The runtime knows a kernel by the address of the host function that nvcc makes for it.
#define DECLARE(name, Argument) void apus_##name(Argument argument);
ALL_KERNELS(DECLARE)

static const void *kernel_address(size_t kernel) {
#define ADDRESS(name, Argument) (const void *)apus_##name,
    static const void *const addresses[KERNEL_COUNT] = {ALL_KERNELS(ADDRESS)};
    return addresses[kernel];
}

void driver_fail(Driver *driver, const char *cause) {
    if (driver->failure.code == ERROR_NONE) {
        error_format(&driver->failure, ERROR_DEVICE, "the GPU (cuda:%d, %s) failed: %s",
                     driver->card.index, driver->card.name, cause);
    }
}

static bool check(Driver *driver, cudaError_t status) {
    if (status != cudaSuccess) {
        driver_fail(driver, cudaGetErrorString(status));
    }
    return status == cudaSuccess;
}

// The current card is the thread's, and a model may move between threads.
static bool enter(Driver *driver) {
    return check(driver, cudaSetDevice(driver->card.index)) && driver->failure.code == ERROR_NONE;
}

// This also loads the kernel. All ask for the same split between cache and shared memory, since a
// multiprocessor must be idle to change it.
static bool prepare_kernel(Driver *driver, const void *kernel) {
    struct cudaFuncAttributes attributes;
    return check(driver, cudaFuncGetAttributes(&attributes, kernel)) &&
           check(driver, cudaFuncSetAttribute(
                             kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             (int)(driver->card.shared_size - attributes.sharedSizeBytes))) &&
           check(driver,
                 cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                      cudaSharedmemCarveoutMaxShared));
}

static bool prepare(Driver *driver) {
    bool ok = enter(driver);
    for (size_t i = 0; ok && i < STREAM_COUNT; i++) {
        ok = check(driver, cudaStreamCreateWithFlags(&driver->streams[i], cudaStreamNonBlocking));
    }
    for (size_t i = 0; ok && i < DRIVER_MARKS; i++) {
        ok = check(driver, cudaEventCreateWithFlags(&driver->marks[i], cudaEventDisableTiming));
    }
    for (size_t i = 0; ok && i < KERNEL_COUNT; i++) {
        ok = prepare_kernel(driver, kernel_address(i));
    }
    return ok;
}

Driver *driver_open(Budget *budget, const Card *card, bool overlaps, Error *error) {
    Driver *driver = budget_alloc(budget, sizeof *driver, error);
    if (!driver) {
        return NULL;
    }
    driver->card = *card;
    driver->overlaps = overlaps && card->overlaps;
    if (!prepare(driver)) {
        *error = driver->failure;
        driver_close(driver);
        return NULL;
    }
    return driver;
}

void driver_close(Driver *driver) {
    enter(driver);
    for (size_t i = 0; i < DRIVER_MARKS && driver->marks[i]; i++) {
        cudaEventDestroy(driver->marks[i]);
    }
    for (size_t i = 0; i < STREAM_COUNT && driver->streams[i]; i++) {
        cudaStreamDestroy(driver->streams[i]);
    }
    budget_free(driver);
}

void *driver_alloc(Driver *driver, size_t size, Error *error) {
    void *memory = NULL;
    cudaError_t status = enter(driver) ? cudaMalloc(&memory, size) : cudaErrorUnknown;
    if (status == cudaErrorMemoryAllocation) {
        error_format(error, ERROR_MEMORY,
                     "the %s refused %zu MiB; another program may have taken its memory",
                     driver->card.name, size / MIB);
        return NULL;
    }
    if (!check(driver, status)) {
        *error = driver->failure;
        return NULL;
    }
    return memory;
}

void driver_free(Driver *driver, void *memory) {
    enter(driver);
    check(driver, cudaFree(memory));
}

void *driver_pin(Driver *driver, void *memory, size_t size) {
    if (!enter(driver) || cudaHostRegister(memory, size, cudaHostRegisterMapped) != cudaSuccess) {
        return NULL;
    }
    void *mapped = NULL;
    if (cudaHostGetDevicePointer(&mapped, memory, 0) != cudaSuccess) {
        cudaHostUnregister(memory);
        return NULL;
    }
    return mapped;
}

void driver_unpin(Driver *driver, void *memory) {
    enter(driver);
    cudaHostUnregister(memory);
}

void driver_copy(Driver *driver, Stream stream, void *to, const void *from, size_t size) {
    if (enter(driver)) {
        check(driver, cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, driver->streams[stream]));
    }
}

void driver_zero(Driver *driver, void *memory, size_t size) {
    if (enter(driver)) {
        check(driver, cudaMemsetAsync(memory, 0, size, driver->streams[STREAM_COMPUTE]));
    }
}

static bool launch_one(Driver *driver, const Launch *launch, bool overlaps) {
    cudaLaunchAttribute overlap = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                   .val.programmaticStreamSerializationAllowed = 1};
    Grid grid = launch->grid;
    cudaLaunchConfig_t config = {.gridDim = {grid.blocks[0], grid.blocks[1], grid.blocks[2]},
                                 .blockDim = {grid.threads, 1, 1},
                                 .dynamicSmemBytes = grid.shared_size,
                                 .stream = driver->streams[STREAM_COMPUTE],
                                 .attrs = &overlap,
                                 .numAttrs = overlaps};
    void *argument = (void *)(launch + 1);
    return check(driver, cudaLaunchKernelExC(&config, kernel_address(launch->kernel), &argument));
}

// The first waits for all that came before, which may have written tables or weights.
void driver_launch(Driver *driver, const Launch *first, size_t count) {
    bool ok = enter(driver);
    const Launch *launch = first;
    for (size_t i = 0; ok && i < count; i++) {
        ok = launch_one(driver, launch, driver->overlaps && i > 0);
        launch = launch_after(launch);
    }
}

Graph *driver_capture(Driver *driver, const Launch *first, size_t count) {
    cudaStream_t stream = driver->streams[STREAM_COMPUTE];
    if (!enter(driver) ||
        !check(driver, cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal))) {
        return NULL;
    }
    driver_launch(driver, first, count);
    cudaGraph_t captured;
    if (!check(driver, cudaStreamEndCapture(stream, &captured))) {
        return NULL;
    }
    // The launches can still run one by one if there is no memory for their graph.
    cudaGraphExec_t graph = NULL;
    cudaError_t status = cudaGraphInstantiateWithFlags(&graph, captured, 0);
    cudaGraphDestroy(captured);
    return status != cudaErrorMemoryAllocation && check(driver, status) ? (Graph *)graph : NULL;
}

void driver_replay(Driver *driver, Graph *graph) {
    if (enter(driver)) {
        check(driver, cudaGraphLaunch((cudaGraphExec_t)graph, driver->streams[STREAM_COMPUTE]));
    }
}

void driver_free_graph(Driver *driver, Graph *graph) {
    enter(driver);
    cudaGraphExecDestroy((cudaGraphExec_t)graph);
}

void driver_set_mark(Driver *driver, Stream stream, size_t mark) {
    if (enter(driver)) {
        check(driver, cudaEventRecord(driver->marks[mark], driver->streams[stream]));
    }
}

void driver_follow_mark(Driver *driver, Stream stream, size_t mark) {
    if (enter(driver)) {
        check(driver, cudaStreamWaitEvent(driver->streams[stream], driver->marks[mark], 0));
    }
}

void driver_await_mark(Driver *driver, size_t mark) {
    if (enter(driver)) {
        check(driver, cudaEventSynchronize(driver->marks[mark]));
    }
}

// Waits after a failure too, so that no copy outlives its memory.
bool driver_finish(Driver *driver, Error *error) {
    enter(driver);
    for (size_t i = 0; i < STREAM_COUNT; i++) {
        check(driver, cudaStreamSynchronize(driver->streams[i]));
    }
    if (driver->failure.code != ERROR_NONE) {
        *error = driver->failure;
    }
    return driver->failure.code == ERROR_NONE;
}
