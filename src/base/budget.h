// The memory budget. Every allocation is counted against a ceiling before it is made.
// All calls are safe from any thread.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>

#include "base/error.h"

// Asked to free `size` bytes of what is only cached. It may wait. False if it freed nothing.
typedef struct {
    bool (*reclaim)(void *context, size_t size);
    void *context;
} Reclaimer;

// Asked to make those give up their memory who have been promised nothing. It does not wait.
typedef struct {
    void (*shed)(void *context);
    void *context;
} Shedder;

typedef struct {
    size_t limit;
    atomic_size_t used;
    atomic_size_t peak;
    pthread_rwlock_t reclaimer_lock;
    Reclaimer reclaimer;
    pthread_mutex_t shedder_lock;
    Shedder shedder;
} Budget;

#define BUDGET_ALIGNMENT 64

void budget_init(Budget *budget, size_t limit);
// A charge that does not fit asks it before failing. A zeroed one removes it, once its calls end.
void budget_set_reclaimer(Budget *budget, Reclaimer reclaimer);
// For the thread that a reclaimer waits for: its own charges never ask one.
void budget_exempt_thread(void);
// It is set and removed like a reclaimer, but only budget_shed asks it.
void budget_set_shedder(Budget *budget, Shedder shedder);
// For work that was promised memory, and cannot go on without it.
void budget_shed(Budget *budget);
// For a thread that does such work. Its charges that do not fit shed, and wait up to `seconds`.
// That ends with 0, or once a wait was in vain.
void budget_set_thread_patience(double seconds);

// Zeroed memory, aligned to BUDGET_ALIGNMENT. A large block becomes resident only as it is touched.
void *budget_alloc(Budget *budget, size_t size, Error *error);
// Like realloc, and the new part is zeroed. On failure `block` stays valid.
void *budget_resize(Budget *budget, void *block, size_t size, Error *error);
// Gives back the end of a block, which stays where it is. A large one stays at least 128 KiB long.
void budget_shrink(void *block, size_t size);
// A block remembers its budget. NULL is accepted.
void budget_free(void *block);
// What budget_alloc charges for `size` bytes.
size_t budget_cost(size_t size);

// Count memory that others allocate for us: thread stacks, the buffers of libraries.
bool budget_charge(Budget *budget, size_t size, Error *error);
void budget_refund(Budget *budget, size_t size);
// Counts the program's own code and libraries, for a budget that limits a whole process.
bool budget_charge_program(Budget *budget, Error *error);

size_t budget_left(const Budget *budget);
