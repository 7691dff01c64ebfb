// A driver that runs the real kernels on the CPU. Like a busy card, it does its work as late as it
// may, so that host code which does not wait reads stale data here too.
#include "backend/cuda/driver.h"

#include <pthread.h>
#include <string.h>

#include "base/checked.h"
#include "gpu/emulator/launch.h"
#include "gpu/emulator/memory.h"
#include "gpu/emulator/overlap.h"
#include "gpu/emulator/sanitizer.h"
#include "gpu/emulator/settings.h"

#define MOST_QUEUED_BYTES (4 * MIB)

// After so many commands of a stream.
typedef struct {
    Stream stream;
    uint64_t commands;
} Mark;

typedef struct Command {
    enum {
        COMMAND_COPY,
        COMMAND_ZERO,
        COMMAND_LAUNCH,
        COMMAND_FOLLOW,
    } kind;
    void *to;
    const void *from;
    size_t size;
    Mark mark;
    struct Command *next;
} Command;

typedef struct {
    Command *first;
    Command *last;
    uint64_t queued;
    uint64_t done;
} Queue;

struct Driver {
    Card card;
    bool overlaps; // On any card, so that every test checks for races.
    Queue queues[STREAM_COUNT];
    Mark marks[DRIVER_MARKS];
    size_t queued_bytes;
    size_t allocatable; // By all drivers together.
    size_t launches;
    size_t most_launches;
    uint64_t waits;
    Error failure;
};

struct Graph {
    size_t size;
    uint64_t launches[];
};

// All drivers share one memory and one set of fibers.
static pthread_mutex_t machine = PTHREAD_MUTEX_INITIALIZER;

static bool works(const Driver *driver) {
    return driver->failure.code == ERROR_NONE;
}

void driver_fail(Driver *driver, const char *cause) {
    if (works(driver)) {
        error_format(&driver->failure, ERROR_DEVICE, "the GPU (cuda:%d, %s) failed: %s",
                     driver->card.index, driver->card.name, cause);
    }
}

static void run_launches(Driver *driver, const Launch *first, size_t size) {
    const Launch *end = (const Launch *)((const char *)first + size);
    for (const Launch *launch = first; launch < end && works(driver);
         launch = launch_after(launch)) {
        overlap_start_kernel(driver->overlaps && launch != first);
        Error error;
        // Half of all launches run backwards, in a pattern that has no short period.
        bool backwards = __builtin_parityll(driver->launches);
        if (driver->launches++ == driver->most_launches) {
            driver_fail(driver, "unspecified launch failure");
        } else if (!launch_run(launch, &driver->card, backwards, &error)) {
            driver_fail(driver, error.message);
        }
    }
}

static void run_command(Driver *driver, const Command *command) {
    if (memory_kind(command->to, command->size) == MEMORY_DEVICE) {
        ALLOW_MEMORY(command->to, command->size);
    }
    if (command->kind == COMMAND_COPY) {
        memcpy(command->to, command->from, command->size);
    } else if (command->kind == COMMAND_ZERO) {
        memset(command->to, 0, command->size);
    } else if (command->kind == COMMAND_LAUNCH) {
        run_launches(driver, command->from, command->size);
    }
}

static bool reached(const Driver *driver, Mark mark) {
    return driver->queues[mark.stream].done >= mark.commands;
}

// False if the stream is empty, or must follow the other.
static bool advance(Driver *driver, Stream stream) {
    Queue *queue = &driver->queues[stream];
    Command *command = queue->first;
    if (!command || !reached(driver, command->mark)) {
        return false;
    }
    if (works(driver)) {
        run_command(driver, command);
    }
    queue->first = command->next;
    queue->done++;
    free(command);
    return true;
}

// The streams take turns at running as far ahead of each other as the marks allow.
static void await(Driver *driver, Mark mark) {
    if (reached(driver, mark)) {
        return;
    }
    bool uploads_lead = __builtin_parityll(driver->waits++);
    pthread_mutex_lock(&machine);
    memory_set_open(true);
    while (!reached(driver, mark)) {
        if (!advance(driver, uploads_lead ? STREAM_UPLOAD : STREAM_COMPUTE)) {
            advance(driver, uploads_lead ? STREAM_COMPUTE : STREAM_UPLOAD);
        }
    }
    memory_set_open(false);
    pthread_mutex_unlock(&machine);
}

static Mark end_of(const Driver *driver, Stream stream) {
    return (Mark){stream, driver->queues[stream].queued};
}

static void await_all(Driver *driver) {
    await(driver, end_of(driver, STREAM_COMPUTE));
    await(driver, end_of(driver, STREAM_UPLOAD));
    driver->queued_bytes = 0;
}

// With `keeps_source`, a copy of what `from` points to follows the command.
static void enqueue(Driver *driver, Stream stream, Command model, bool keeps_source) {
    if (driver->queued_bytes > MOST_QUEUED_BYTES) {
        await_all(driver);
    }
    size_t size = sizeof model + (keeps_source ? model.size : 0);
    Command *command = works(driver) ? malloc(size) : NULL;
    if (!command) {
        driver_fail(driver, "the emulator is out of memory");
        return;
    }
    *command = model;
    if (keeps_source) {
        command->from = memcpy(command + 1, model.from, model.size);
    }
    Queue *queue = &driver->queues[stream];
    *(queue->first ? &queue->last->next : &queue->first) = command;
    queue->last = command;
    queue->queued++;
    driver->queued_bytes += size;
}

Driver *driver_open(Budget *budget, const Card *card, bool overlaps, Error *error) {
    Driver *driver = budget_alloc(budget, sizeof *driver, error);
    if (driver) {
        size_t free_size = emulated_number(EMULATED_FREE_MIB, card->total_size / MIB) * MIB;
        driver->card = *card;
        driver->overlaps = overlaps;
        driver->allocatable = free_size - size_min(card_context_size(card), free_size);
        driver->most_launches = emulated_number(EMULATED_FAIL_AFTER, SIZE_MAX);
    }
    return driver;
}

void driver_close(Driver *driver) {
    await_all(driver);
    budget_free(driver);
}

void *driver_alloc(Driver *driver, size_t size, Error *error) {
    if (!works(driver)) {
        *error = driver->failure;
        return NULL;
    }
    pthread_mutex_lock(&machine);
    bool fits = size_add(memory_allocated(), size) <= driver->allocatable;
    void *memory = fits ? memory_alloc(size) : NULL;
    pthread_mutex_unlock(&machine);
    if (!memory) {
        error_format(error, ERROR_MEMORY,
                     "the %s refused %zu MiB; another program may have taken its memory",
                     driver->card.name, size / MIB);
    }
    return memory;
}

void driver_free(Driver *driver, void *memory) {
    await_all(driver);
    pthread_mutex_lock(&machine);
    if (memory && !memory_free(memory)) {
        driver_fail(driver, "memory was freed that is not allocated");
    }
    pthread_mutex_unlock(&machine);
}

void *driver_pin(Driver *driver, void *memory, size_t size) {
    pthread_mutex_lock(&machine);
    bool pinned = works(driver) && memory_pin(memory, size);
    pthread_mutex_unlock(&machine);
    return pinned ? memory : NULL;
}

void driver_unpin(Driver *driver, void *memory) {
    await_all(driver);
    pthread_mutex_lock(&machine);
    memory_unpin(memory);
    pthread_mutex_unlock(&machine);
}

static MemoryKind kind_of(const void *memory, size_t size) {
    pthread_mutex_lock(&machine);
    MemoryKind kind = memory ? memory_kind(memory, size) : MEMORY_INVALID;
    pthread_mutex_unlock(&machine);
    return kind;
}

void driver_copy(Driver *driver, Stream stream, void *to, const void *from, size_t size) {
    if (size == 0) {
        return;
    }
    MemoryKind target = kind_of(to, size);
    MemoryKind source = kind_of(from, size);
    if (target == MEMORY_INVALID || source == MEMORY_INVALID) {
        driver_fail(driver, "a copy goes beyond its allocation");
    }
    Command copy = {.kind = COMMAND_COPY, .to = to, .from = from, .size = size};
    enqueue(driver, stream, copy, source == MEMORY_PAGEABLE);
    if (target == MEMORY_PAGEABLE) {
        await(driver, end_of(driver, stream));
    }
}

void driver_zero(Driver *driver, void *memory, size_t size) {
    if (kind_of(memory, size) != MEMORY_DEVICE) {
        driver_fail(driver, "memory was zeroed that is not the card's");
    }
    Command zero = {.kind = COMMAND_ZERO, .to = memory, .size = size};
    enqueue(driver, STREAM_COMPUTE, zero, false);
}

static size_t size_of_list(const Launch *first, size_t count) {
    const Launch *end = first;
    for (size_t i = 0; i < count; i++) {
        end = launch_after(end);
    }
    return (size_t)((const char *)end - (const char *)first);
}

static void enqueue_launches(Driver *driver, const void *first, size_t size) {
    Command launches = {.kind = COMMAND_LAUNCH, .from = first, .size = size};
    enqueue(driver, STREAM_COMPUTE, launches, true);
}

void driver_launch(Driver *driver, const Launch *first, size_t count) {
    enqueue_launches(driver, first, size_of_list(first, count));
}

Graph *driver_capture(Driver *driver, const Launch *first, size_t count) {
    size_t size = size_of_list(first, count);
    Graph *graph = works(driver) ? malloc(sizeof *graph + size) : NULL;
    if (graph) {
        graph->size = size;
        memcpy(graph->launches, first, size);
    }
    return graph;
}

void driver_replay(Driver *driver, Graph *graph) {
    enqueue_launches(driver, graph->launches, graph->size);
}

void driver_free_graph(Driver *driver, Graph *graph) {
    (void)driver;
    free(graph);
}

void driver_set_mark(Driver *driver, Stream stream, size_t mark) {
    driver->marks[mark] = end_of(driver, stream);
}

void driver_follow_mark(Driver *driver, Stream stream, size_t mark) {
    enqueue(driver, stream, (Command){.kind = COMMAND_FOLLOW, .mark = driver->marks[mark]}, false);
}

void driver_await_mark(Driver *driver, size_t mark) {
    await(driver, driver->marks[mark]);
}

bool driver_finish(Driver *driver, Error *error) {
    await_all(driver);
    if (!works(driver)) {
        *error = driver->failure;
    }
    return works(driver);
}
