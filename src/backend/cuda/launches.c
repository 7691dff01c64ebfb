#define XXH_INLINE_ALL
#include <xxhash.h>

#include "backend/cuda/device.h"

// A longer step runs in several parts.
#define QUEUE_SIZE (512 * KIB)
// Graphs take the driver's memory, on both sides, for each launch.
#define MOST_CAPTURED_LAUNCHES 12288
// A graph of fewer launches saves nothing.
#define FEWEST_CAPTURED_LAUNCHES 3

bool launches_init(Cuda *cuda, Error *error) {
    cuda->queue.bytes = budget_alloc(cuda->options.host_budget, QUEUE_SIZE, error);
    return cuda->queue.bytes != NULL;
}

static void forget(Cuda *cuda, KnownList *list) {
    if (list->graph) {
        driver_free_graph(cuda->driver, list->graph);
        cuda->queue.captured_launches -= list->launches;
    }
    *list = (KnownList){0};
}

void launches_free(Cuda *cuda) {
    for (size_t i = 0; i < KNOWN_LISTS; i++) {
        forget(cuda, &cuda->queue.known[i]);
    }
    budget_free(cuda->queue.bytes);
}

void launches_add(Cuda *cuda, KernelName kernel, Grid grid, const void *argument, size_t size) {
    LaunchQueue *queue = &cuda->queue;
    if (cuda->rehearses || grid.blocks[0] == 0 || grid.blocks[1] == 0 || grid.blocks[2] == 0) {
        return;
    }
    Launch launch = {grid, kernel, sizeof launch + size_round_up(size, 8)};
    if (queue->size + launch.size > QUEUE_SIZE) {
        launches_run(cuda);
    }
    uint8_t *start = queue->bytes + queue->size;
    memset(start + launch.size - 8, 0, 8);
    memcpy(start, &launch, sizeof launch);
    memcpy(start + sizeof launch, argument, size);
    queue->size += launch.size;
    queue->last_size = launch.size;
    queue->count++;
}

const void *launches_last(const Cuda *cuda, KernelName kernel) {
    const LaunchQueue *queue = &cuda->queue;
    if (queue->count == 0 || queue->last_size == 0) {
        return NULL;
    }
    const Launch *last = (const Launch *)(queue->bytes + queue->size - queue->last_size);
    return last->kernel == kernel ? last + 1 : NULL;
}

void launches_drop_last(Cuda *cuda) {
    LaunchQueue *queue = &cuda->queue;
    queue->size -= queue->last_size;
    queue->last_size = 0;
    queue->count--;
}

static KnownList *find_list(LaunchQueue *queue, XXH128_hash_t hash) {
    for (KnownList *list = queue->known; list < queue->known + KNOWN_LISTS; list++) {
        if (list->hash[0] == hash.low64 && list->hash[1] == hash.high64) {
            return list;
        }
    }
    return NULL;
}

static KnownList *oldest_list(LaunchQueue *queue, bool with_graph) {
    KnownList *oldest = NULL;
    for (KnownList *list = queue->known; list < queue->known + KNOWN_LISTS; list++) {
        if ((list->graph || !with_graph) && (!oldest || list->last_run < oldest->last_run)) {
            oldest = list;
        }
    }
    return oldest;
}

static void capture(Cuda *cuda, KnownList *list) {
    LaunchQueue *queue = &cuda->queue;
    while (queue->captured_launches > 0 &&
           queue->captured_launches + list->launches > MOST_CAPTURED_LAUNCHES) {
        forget(cuda, oldest_list(queue, true));
    }
    list->graph = driver_capture(cuda->driver, (const Launch *)queue->bytes, queue->count);
    queue->captured_launches += list->graph ? list->launches : 0;
}

// NULL if the recorded list is new.
static Graph *graph_of_queue(Cuda *cuda) {
    LaunchQueue *queue = &cuda->queue;
    XXH128_hash_t hash = XXH3_128bits(queue->bytes, queue->size);
    KnownList *list = find_list(queue, hash);
    if (!list) {
        list = oldest_list(queue, false);
        forget(cuda, list);
        *list = (KnownList){{hash.low64, hash.high64}, .launches = queue->count};
    } else if (!list->graph) {
        capture(cuda, list);
    }
    list->last_run = ++queue->runs;
    return list->graph;
}

void launches_run(Cuda *cuda) {
    LaunchQueue *queue = &cuda->queue;
    if (queue->count == 0) {
        return;
    }
    step_tables_upload(cuda);
    Graph *graph = queue->count >= FEWEST_CAPTURED_LAUNCHES ? graph_of_queue(cuda) : NULL;
    if (graph) {
        driver_replay(cuda->driver, graph);
    } else {
        driver_launch(cuda->driver, (const Launch *)queue->bytes, queue->count);
    }
    queue->size = 0;
    queue->count = 0;
    queue->batch++;
}

LaunchPoint launches_point(Cuda *cuda) {
    cuda->queue.last_size = 0;
    return (LaunchPoint){cuda->queue.batch, cuda->queue.size, cuda->queue.count};
}

void launches_run_except(Cuda *cuda, LaunchPoint from, LaunchPoint to) {
    LaunchQueue *queue = &cuda->queue;
    size_t size = to.size - from.size;
    if (from.batch != queue->batch || queue->size + size > QUEUE_SIZE) {
        launches_run(cuda);
        return;
    }
    uint8_t *aside = queue->bytes + QUEUE_SIZE - size;
    memcpy(aside, queue->bytes + from.size, size);
    memmove(queue->bytes + from.size, queue->bytes + to.size, queue->size - to.size);
    queue->size -= size;
    queue->count -= to.count - from.count;
    launches_run(cuda);
    memmove(queue->bytes, aside, size);
    queue->size = size;
    queue->count = to.count - from.count;
    queue->last_size = 0;
}
