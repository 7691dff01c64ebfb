#include "base/budget.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/system.h"

// From this size on a block is its own mapping, so that freeing it gives the memory back at once.
#define MAPPED_FROM (128 * KIB)
// Less freed memory than this is not worth a walk over the heap.
#define TRIMMED_FROM (256 * KIB)
#define WAIT_MICROSECONDS 10000

typedef struct {
    _Alignas(BUDGET_ALIGNMENT) Budget *budget;
    size_t size;
    bool is_mapped;
} Header;

// Bytes freed since the heap was trimmed, by any budget. They are refunded, but may be resident.
static atomic_size_t untrimmed;
static _Thread_local bool is_exempt;
static _Thread_local double patience;

// AddressSanitizer guards only what comes from malloc. A boundless budget serves dry runs, whose
// large blocks are not worth zeroing.
static bool should_map(const Budget *budget, size_t size) {
#ifdef __SANITIZE_ADDRESS__
    return size >= (budget->limit == SIZE_MAX ? MAPPED_FROM : 64 * MIB);
#else
    (void)budget;
    return size >= MAPPED_FROM;
#endif
}

void budget_init(Budget *budget, size_t limit) {
    budget->limit = limit;
    atomic_init(&budget->used, 0);
    atomic_init(&budget->peak, 0);
    budget->reclaimer_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
    budget->reclaimer = (Reclaimer){0};
    budget->shedder_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    budget->shedder = (Shedder){0};
}

void budget_set_reclaimer(Budget *budget, Reclaimer reclaimer) {
    pthread_rwlock_wrlock(&budget->reclaimer_lock);
    budget->reclaimer = reclaimer;
    pthread_rwlock_unlock(&budget->reclaimer_lock);
}

void budget_exempt_thread(void) {
    is_exempt = true;
}

static bool reclaim(Budget *budget, size_t size) {
    if (is_exempt) {
        return false;
    }
    pthread_rwlock_rdlock(&budget->reclaimer_lock);
    Reclaimer reclaimer = budget->reclaimer;
    bool freed = reclaimer.reclaim && reclaimer.reclaim(reclaimer.context, size);
    pthread_rwlock_unlock(&budget->reclaimer_lock);
    return freed;
}

void budget_set_shedder(Budget *budget, Shedder shedder) {
    pthread_mutex_lock(&budget->shedder_lock);
    budget->shedder = shedder;
    pthread_mutex_unlock(&budget->shedder_lock);
}

void budget_shed(Budget *budget) {
    pthread_mutex_lock(&budget->shedder_lock);
    if (budget->shedder.shed) {
        budget->shedder.shed(budget->shedder.context);
    }
    pthread_mutex_unlock(&budget->shedder_lock);
}

static bool try_charge(Budget *budget, size_t size) {
    size_t used = atomic_load(&budget->used);
    do {
        if (size == SIZE_MAX || size > budget->limit - used) {
            return false;
        }
    } while (!atomic_compare_exchange_weak(&budget->used, &used, used + size));

    size_t peak = atomic_load(&budget->peak);
    while (peak < used + size && !atomic_compare_exchange_weak(&budget->peak, &peak, used + size)) {
    }
    return true;
}

void budget_set_thread_patience(double seconds) {
    patience = seconds;
}

// `*deadline` is 0 before a charge's first wait.
static bool wait_for_others(Budget *budget, double *deadline) {
    double now = system_seconds();
    *deadline = *deadline > 0 ? *deadline : now + patience;
    if (now >= *deadline) {
        patience = 0;
        return false;
    }
    budget_shed(budget);
    usleep(WAIT_MICROSECONDS);
    return true;
}

// What was freed in one thread's heap does not serve another thread, or a mapping.
static void trim_near_limit(const Budget *budget) {
    size_t freed = atomic_load(&untrimmed);
    if (freed >= TRIMMED_FROM && freed > budget_left(budget)) {
        atomic_store(&untrimmed, 0);
        system_trim_heap();
    }
}

bool budget_charge(Budget *budget, size_t size, Error *error) {
    double deadline = 0;
    while (!try_charge(budget, size)) {
        if (!reclaim(budget, size) && !wait_for_others(budget, &deadline)) {
            return error_set(error, ERROR_MEMORY,
                             "out of memory: %zu MiB more are needed, with %zu of %zu MiB in use",
                             size_div_up(size, MIB), atomic_load(&budget->used) / MIB,
                             budget->limit / MIB);
        }
    }
    trim_near_limit(budget);
    return true;
}

void budget_refund(Budget *budget, size_t size) {
    atomic_fetch_sub(&budget->used, size);
}

bool budget_charge_program(Budget *budget, Error *error) {
    size_t size = system_program_size();
    return budget_charge(budget, size, error) ||
           error_set(
               error, ERROR_MEMORY,
               "the program itself takes %zu MiB, and the limit is %zu MiB; raise --mem-limit",
               size / MIB, budget->limit / MIB);
}

size_t budget_left(const Budget *budget) {
    return budget->limit - atomic_load(&budget->used);
}

size_t budget_cost(size_t size) {
    size_t unit = size >= MAPPED_FROM ? system_page_size() : BUDGET_ALIGNMENT;
    return size_round_up(size_add(size, sizeof(Header)), unit);
}

static Header *allocate_zeroed(size_t size, bool is_mapped) {
    if (is_mapped) {
        return system_map(budget_cost(size));
    }
    void *memory = NULL;
    if (posix_memalign(&memory, BUDGET_ALIGNMENT, sizeof(Header) + size) != 0) {
        return NULL;
    }
    return memset(memory, 0, sizeof(Header) + size);
}

void *budget_alloc(Budget *budget, size_t size, Error *error) {
    if (!budget_charge(budget, budget_cost(size), error)) {
        return NULL;
    }
    bool is_mapped = should_map(budget, size);
    Header *header = allocate_zeroed(size, is_mapped);
    if (!header) {
        budget_refund(budget, budget_cost(size));
        error_format(error, ERROR_MEMORY, "out of memory: the system refused %zu bytes", size);
        return NULL;
    }
    *header = (Header){.budget = budget, .size = size, .is_mapped = is_mapped};
    return header + 1;
}

void *budget_resize(Budget *budget, void *block, size_t size, Error *error) {
    void *resized = budget_alloc(budget, size, error);
    if (resized && block) {
        memcpy(resized, block, size_min(size, ((Header *)block - 1)->size));
        budget_free(block);
    }
    return resized;
}

void budget_shrink(void *block, size_t size) {
    Header *header = (Header *)block - 1;
    size_t kept = header->is_mapped ? size_max(size, MAPPED_FROM) : size;
    size_t refund = budget_cost(header->size) - budget_cost(kept);
    if (header->is_mapped && refund > 0) {
        system_unmap((char *)header + budget_cost(kept), refund);
    }
    header->size = kept;
    budget_refund(header->budget, refund);
}

void budget_free(void *block) {
    if (!block) {
        return;
    }
    Header *header = (Header *)block - 1;
    Header freed = *header;
    if (freed.is_mapped) {
        system_unmap(header, budget_cost(freed.size));
    } else {
        free(header);
        atomic_fetch_add(&untrimmed, budget_cost(freed.size));
    }
    budget_refund(freed.budget, budget_cost(freed.size));
}
