#include "gpu/emulator/grid.h"

#include <string.h>

#include "base/processor.h"
#include "gpu/emulator/fiber.h"
#include "gpu/emulator/overlap.h"
#include "gpu/emulator/sanitizer.h"
#include "gpu/emulator/threads.h"

#define MOST_WARPS (GRID_MOST_THREADS / WARP_LANES)
#define BARRIERS 16
#define MOST_COPIES 256
#define SHARED_GUARD_SIZE 4096
// A NaN in every format of floats.
#define POISON 0xFF

typedef struct {
    void *to;
    const void *from;
    uint32_t size;
    uint32_t group;
} Copy;

typedef struct {
    Fiber fiber;
    uint32_t copy_count;
    uint32_t groups;
} Thread;

// The masks have a bit a lane.
typedef struct {
    uint32_t alive;
    uint32_t ready;
    uint32_t meeting;
    uint32_t awaited; // Its inputs, or it has met a thread that has.
    uint32_t asleep;
    uint32_t masks[WARP_LANES];
    Combine *combines[WARP_LANES];
    void *operands[WARP_LANES];
} Warp;

typedef struct {
    uint32_t waiting[MOST_WARPS];
    uint32_t arrived;
    uint32_t expected; // 0 for all.
    bool awaited;
    uint32_t votes;
    uint32_t last_votes;
} Barrier;

Coordinates threadIdx;
Coordinates blockIdx;
Coordinates blockDim;
Coordinates gridDim;
_Alignas(1024) uint8_t dynamic_shared[GRID_MOST_SHARED + SHARED_GUARD_SIZE];

static Fiber host;
static Thread threads[GRID_MOST_THREADS];
static uint32_t started_threads;
static Copy copies[GRID_MOST_THREADS][MOST_COPIES];
static Warp warps[MOST_WARPS];
static Barrier barriers[BARRIERS];

static struct {
    Kernel *kernel;
    const void *argument;
    bool backwards;
    uint32_t warp_count;
    uint32_t alive;
    bool awaited_inputs;
    bool released_early;
    const char *failure;
} block;

static bool has_awaited(void) {
    return warps[threadIdx.x / WARP_LANES].awaited >> threadIdx.x % WARP_LANES & 1;
}

static uint32_t first_of(uint32_t lanes) {
    return (uint32_t)(block.backwards ? 31 - __builtin_clz(lanes) : __builtin_ctz(lanes));
}

// NULL if no thread can run.
static Fiber *take_ready_thread(void) {
    uint32_t warp = threadIdx.x / WARP_LANES;
    for (uint32_t i = 0; !warps[warp].ready; i++) {
        if (i == block.warp_count) {
            return NULL;
        }
        warp = block.backwards ? block.warp_count - 1 - i : i;
    }
    uint32_t lane = first_of(warps[warp].ready);
    warps[warp].ready &= ~(1U << lane);
    threadIdx.x = warp * WARP_LANES + lane;
    return &threads[threadIdx.x].fiber;
}

static void let_others_run(void) {
    Fiber *self = &threads[threadIdx.x].fiber;
    Fiber *next = take_ready_thread();
    if (next != self) {
        fiber_switch(self, next ? next : &host);
    }
}

void thread_fail(const char *cause) {
    block.failure = cause;
    fiber_switch(&threads[threadIdx.x].fiber, &host);
    __builtin_unreachable();
}

static void open_if_complete(Barrier *barrier) {
    if (barrier->arrived == 0 ||
        barrier->arrived < (barrier->expected ? barrier->expected : block.alive)) {
        return;
    }
    for (uint32_t i = 0; i < block.warp_count; i++) {
        warps[i].ready |= barrier->waiting[i];
        warps[i].awaited |= barrier->awaited ? barrier->waiting[i] : 0;
    }
    *barrier = (Barrier){.last_votes = barrier->votes};
}

uint32_t thread_barrier(uint32_t name, uint32_t count, bool vote) {
    if (name >= BARRIERS || count % WARP_LANES != 0) {
        thread_fail("a barrier has a bad name or count");
    }
    Barrier *barrier = &barriers[name];
    barrier->waiting[threadIdx.x / WARP_LANES] |= 1U << threadIdx.x % WARP_LANES;
    barrier->arrived++;
    barrier->expected = count;
    barrier->votes += vote;
    barrier->awaited |= has_awaited();
    open_if_complete(barrier);
    let_others_run();
    return barrier->last_votes;
}

static void combine_if_complete(Warp *warp, uint32_t lane) {
    uint32_t lanes = warp->masks[lane] & warp->alive;
    if ((warp->meeting & lanes) != lanes) {
        return;
    }
    void *operands[WARP_LANES];
    for (uint32_t i = 0; i < WARP_LANES; i++) {
        bool takes_part = lanes >> i & 1;
        if (takes_part && warp->masks[i] != warp->masks[lane]) {
            return;
        }
        if (takes_part && warp->combines[i] != warp->combines[lane]) {
            thread_fail("the lanes of a warp met in different operations");
        }
        operands[i] = takes_part ? warp->operands[i] : NULL;
    }
    warp->combines[lane](operands);
    warp->meeting &= ~lanes;
    warp->ready |= lanes;
    warp->awaited |= warp->awaited & lanes ? lanes : 0;
}

void thread_meet_warp(uint32_t mask, Combine *combine, void *operand) {
    Warp *warp = &warps[threadIdx.x / WARP_LANES];
    uint32_t lane = threadIdx.x % WARP_LANES;
    if (!(mask >> lane & 1)) {
        thread_fail("a lane is not in its own mask");
    }
    warp->masks[lane] = mask;
    warp->combines[lane] = combine;
    warp->operands[lane] = operand;
    warp->meeting |= 1U << lane;
    combine_if_complete(warp, lane);
    let_others_run();
}

void thread_sleep(void) {
    warps[threadIdx.x / WARP_LANES].asleep |= 1U << threadIdx.x % WARP_LANES;
    let_others_run();
}

void thread_wake_sleepers(void) {
    for (Warp *warp = warps; warp < warps + block.warp_count; warp++) {
        warp->ready |= warp->asleep;
        warp->awaited |= has_awaited() ? warp->alive : 0;
        warp->asleep = 0;
    }
}

void thread_await_inputs(void) {
    block.awaited_inputs = true;
    warps[threadIdx.x / WARP_LANES].awaited |= 1U << threadIdx.x % WARP_LANES;
}

void thread_release_next(void) {
    block.released_early |= !has_awaited();
}

void thread_access(const void *memory, size_t size, bool writes) {
    const char *race = overlap_access(memory, size, writes, has_awaited());
    if (race) {
        thread_fail(race);
    }
}

void thread_copy_async(void *shared, const void *global, size_t size) {
    Thread *thread = &threads[threadIdx.x];
    if (((uintptr_t)shared | (uintptr_t)global) & (size - 1)) {
        thread_fail("an asynchronous copy is misaligned");
    }
    if (thread->copy_count == MOST_COPIES) {
        thread_fail("a thread has too many copies under way");
    }
    thread_access(global, size, false);
    memset(shared, POISON, size);
    copies[threadIdx.x][thread->copy_count++] =
        (Copy){shared, global, (uint32_t)size, thread->groups};
}

void thread_commit_copies(void) {
    threads[threadIdx.x].groups++;
}

void thread_await_copies(uint32_t newest_left) {
    Thread *thread = &threads[threadIdx.x];
    Copy *own = copies[threadIdx.x];
    uint32_t done = 0;
    for (; done < thread->copy_count && own[done].group + newest_left < thread->groups; done++) {
        if (own[done].from) {
            memcpy(own[done].to, own[done].from, own[done].size);
        } else {
            memset(own[done].to, 0, own[done].size);
        }
    }
    thread->copy_count -= done;
    memmove(own, own + done, thread->copy_count * sizeof *own);
}

// Nobody waits for a thread that has ended.
static void end_thread(void) {
    Warp *warp = &warps[threadIdx.x / WARP_LANES];
    warp->alive &= ~(1U << threadIdx.x % WARP_LANES);
    block.alive--;
    for (uint32_t lanes = warp->meeting; lanes; lanes &= (lanes - 1) & warp->meeting) {
        combine_if_complete(warp, (uint32_t)__builtin_ctz(lanes));
    }
    open_if_complete(&barriers[0]);
}

// A fiber serves its thread of every block.
static void serve_blocks(void) {
    for (;;) {
        threads[threadIdx.x].copy_count = 0;
        threads[threadIdx.x].groups = 0;
        block.kernel(block.argument);
        end_thread();
        let_others_run();
    }
}

static const char *run_block(Grid grid) {
    memset(dynamic_shared, POISON, grid.shared_size);
    for (uint32_t i = 0; i < block.warp_count; i++) {
        uint32_t lanes = grid.threads - i * WARP_LANES;
        warps[i].alive = lanes >= WARP_LANES ? ~0U : (1U << lanes) - 1;
        warps[i].ready = warps[i].alive;
        warps[i].awaited = 0;
    }
    block.alive = grid.threads;
    block.awaited_inputs = false;
    block.released_early = false;
    threadIdx.x = block.backwards ? grid.threads - 1 : 0;
    fiber_switch(&host, take_ready_thread());
    if (block.failure) {
        return block.failure;
    }
    if (block.alive > 0) {
        return "its threads wait for each other for ever";
    }
    if (!block.released_early) {
        overlap_settle();
    }
    return block.awaited_inputs ? NULL : "a block never called await_inputs()";
}

static const char *run_blocks(Grid grid) {
    size_t count = (size_t)gridDim.x * gridDim.y * gridDim.z;
    const char *failure = NULL;
    for (size_t i = 0; i < count && !failure; i++) {
        size_t index = block.backwards ? count - 1 - i : i;
        blockIdx.x = (uint32_t)(index % gridDim.x);
        blockIdx.y = (uint32_t)(index / gridDim.x % gridDim.y);
        blockIdx.z = (uint32_t)(index / gridDim.x / gridDim.y);
        failure = run_block(grid);
    }
    return failure;
}

static const char *run_guarded(Grid grid) {
    uint8_t *guard = dynamic_shared + grid.shared_size;
    size_t rest = sizeof dynamic_shared - grid.shared_size;
    // It differs from the poison that a copy leaves, and is a NaN too.
    uint8_t pattern[SHARED_GUARD_SIZE];
    for (size_t i = 0; i < sizeof pattern; i++) {
        pattern[i] = i % 2 ? 0x7F : POISON;
    }
    memcpy(guard, pattern, sizeof pattern);
    FORBID_MEMORY(guard, rest);
    const char *failure = run_blocks(grid);
    ALLOW_MEMORY(guard, rest);
    if (!failure && memcmp(guard, pattern, sizeof pattern) != 0) {
        return "it wrote past its shared memory";
    }
    return failure;
}

const char *grid_run(Kernel *kernel, const void *argument, Grid grid, bool backwards) {
    for (; started_threads < grid.threads; started_threads++) {
        if (!fiber_start(&threads[started_threads].fiber, serve_blocks)) {
            return "there is no memory for its threads";
        }
    }
    gridDim = (Coordinates){grid.blocks[0], grid.blocks[1], grid.blocks[2]};
    blockDim = (Coordinates){grid.threads, 1, 1};
    block.kernel = kernel;
    block.argument = argument;
    block.backwards = backwards;
    block.warp_count = (grid.threads + WARP_LANES - 1) / WARP_LANES;
    block.failure = NULL;
    // A kernel may change the mode.
    FloatMode mode = processor_swap_float_mode(FLOAT_MODE_KERNELS);
    processor_swap_float_mode(mode);
    const char *failure = run_guarded(grid);
    processor_swap_float_mode(mode);
    if (failure) {
        started_threads = 0;
        memset(warps, 0, sizeof warps);
        memset(barriers, 0, sizeof barriers);
    }
    return failure;
}
