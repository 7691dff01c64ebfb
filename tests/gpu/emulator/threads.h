// What the running CUDA thread can ask of the emulator. Read both as C and as C++.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    uint32_t x;
    uint32_t y;
    uint32_t z;
} Coordinates;

extern Coordinates threadIdx;
extern Coordinates blockIdx;
extern Coordinates blockDim;
extern Coordinates gridDim;

// Ends the launch, which the driver reports as a failure of the card.
__attribute__((noreturn)) void thread_fail(const char *cause);

// Waits for `count` threads, or for all that still run if it is 0. Gives the number of their votes.
uint32_t thread_barrier(uint32_t name, uint32_t count, bool vote);

// Waits for the lanes of `mask`. Then `combine` runs once, on the operands of all 32 lanes, which
// are NULL for those that are not named or have ended.
typedef void Combine(void *const *operands);
void thread_meet_warp(uint32_t mask, Combine *combine, void *operand);

// For a thread that polls shared memory: it runs again only after another has woken the sleepers.
void thread_sleep(void);
void thread_wake_sleepers(void);

void thread_await_inputs(void);
void thread_release_next(void);
// Fails if the access races with an earlier kernel.
void thread_access(const void *memory, size_t size, bool writes);

// Until a copy is awaited, its target holds poison. A NULL source gives zeros.
void thread_copy_async(void *shared, const void *global, size_t size);
void thread_commit_copies(void);
void thread_await_copies(uint32_t newest_left);

// Poisoned at the start of each block.
extern uint8_t dynamic_shared[];

#ifdef __cplusplus
}
#endif
