// A request's missing experts are read in order, as far ahead as the staging allows. Each is packed
// into the cache if it has earned a place there, and otherwise into a passing block, which holds it
// only until the next call.
#include "models/expert_store.h"

#include "base/checked.h"
#include "base/system.h"
#include "models/expert_cache.h"
#include "models/matrix_runs.h"

// The staging and the passing blocks each hold so many experts, or fewer if they are large.
#define STAGED_EXPERTS 16
#define STAGING_SIZE (32 * MIB)
#define PASSING_EXPERTS 8
#define PASSING_SIZE (24 * MIB)

// The next run to submit.
typedef struct {
    size_t miss;
    size_t matrix;
    size_t run;
} Cursor;

typedef struct {
    const StoredBank *from;
    uint32_t *hits; // [the largest bank], like `misses`.
    size_t hit_count;
    size_t hits_given;
    uint32_t *misses;
    size_t miss_count;
    size_t misses_given;
    Cursor unread;
} Request;

struct ExpertStore {
    ExpertSource source; // First, so that its calls find the store.
    Arena arena;
    Backend *backend;
    const StoredBank *banks;
    size_t bank_count;
    TensorReader *reader;
    ExpertCache *cache;
    uint8_t *memory; // The passing blocks, and then the cache's region.
    size_t passing_count;
    size_t passing_block_size;
    Request request;
    Error failure;
    _Atomic uint64_t hits;
    _Atomic uint64_t misses;
    _Atomic uint64_t bytes_read;
    _Atomic uint64_t miss_nanoseconds;
};

static void read_ahead(ExpertStore *store) {
    Request *request = &store->request;
    Cursor *at = &request->unread;
    while (at->miss < request->miss_count) {
        const Matrix *matrix = &request->from->bank->matrices[at->matrix];
        const StoredMatrix *stored = &request->from->stored[at->matrix][request->misses[at->miss]];
        if (!matrix_run_submit(store->reader, matrix, stored, at->run)) {
            return;
        }
        if (++at->run == matrix_run_count(matrix)) {
            bool is_last = at->matrix + 1 == EXPERT_MATRICES;
            *at = is_last ? (Cursor){at->miss + 1, 0, 0} : (Cursor){at->miss, at->matrix + 1, 0};
        }
    }
}

static void drop_request(ExpertStore *store) {
    tensor_reader_cancel(store->reader);
    store->request = (Request){.hits = store->request.hits, .misses = store->request.misses};
}

static void start_request(ExpertSource *source, const ExpertBank *bank, const uint32_t *experts,
                          const uint32_t *uses, size_t count) {
    ExpertStore *store = (ExpertStore *)source;
    drop_request(store);
    if (store->failure.code != ERROR_NONE) {
        return;
    }
    Request *request = &store->request;
    request->from = &store->banks[bank->index];
    for (size_t i = 0; i < count; i++) {
        if (expert_cache_find(store->cache, bank, experts[i])) {
            request->hits[request->hit_count++] = experts[i];
        } else {
            request->misses[request->miss_count++] = experts[i];
        }
    }
    read_ahead(store);
    expert_cache_note_request(store->cache, bank, experts, uses, count);
    store->hits += request->hit_count;
    store->misses += request->miss_count;
}

static bool load_expert(ExpertStore *store, const ExpertBank *bank, void *block) {
    for (size_t which = 0; which < EXPERT_MATRICES; which++) {
        Matrix matrix = expert_matrix(bank, block, which);
        for (size_t run = 0; run < matrix_run_count(&matrix); run++) {
            if (!matrix_run_load(store->reader, store->backend, &matrix, run, &store->failure)) {
                return false;
            }
            read_ahead(store);
        }
        store->bytes_read += matrix_stored_size(&matrix);
    }
    return true;
}

static bool take_miss(ExpertStore *store, size_t passing, ReadyExpert *ready) {
    Request *request = &store->request;
    const ExpertBank *bank = request->from->bank;
    ready->expert = request->misses[request->misses_given++];
    ready->block = expert_cache_admit(store->cache, bank, ready->expert);
    if (!ready->block) {
        ready->block = store->memory + passing * store->passing_block_size;
    }
    double start = system_seconds();
    if (!load_expert(store, bank, ready->block)) {
        expert_cache_forget(store->cache, bank, ready->expert);
        drop_request(store);
        return false;
    }
    store->miss_nanoseconds += (uint64_t)((system_seconds() - start) * 1e9);
    return true;
}

static bool next_miss_has_arrived(const ExpertStore *store) {
    size_t runs = 0;
    for (size_t which = 0; which < EXPERT_MATRICES; which++) {
        runs += matrix_run_count(&store->request.from->bank->matrices[which]);
    }
    return tensor_reader_arrived(store->reader) >= runs;
}

// While reads wait for room in the staging, the hits are spread among the misses: computing them
// all first would leave the disk idle.
static size_t take_hits(ExpertStore *store, ReadyExpert *ready, size_t most) {
    Request *request = &store->request;
    size_t count = request->hit_count - request->hits_given;
    if (request->unread.miss < request->miss_count) {
        size_t misses_left = request->miss_count - request->misses_given;
        count = size_min(count, size_div_up(count * store->passing_count, misses_left));
    }
    count = size_min(count, most);
    for (size_t i = 0; i < count; i++) {
        uint32_t expert = request->hits[request->hits_given++];
        ready[i] =
            (ReadyExpert){expert, expert_cache_find(store->cache, request->from->bank, expert)};
    }
    return count;
}

static size_t next_experts(ExpertSource *source, ReadyExpert *ready, size_t most) {
    ExpertStore *store = (ExpertStore *)source;
    Request *request = &store->request;
    size_t count = take_hits(store, ready, most);
    size_t misses = size_min(request->miss_count - request->misses_given, store->passing_count);
    for (size_t i = 0; i < misses && count < most; i++) {
        if (count > 0 && !next_miss_has_arrived(store)) {
            break;
        }
        if (!take_miss(store, i, &ready[count++])) {
            return 0;
        }
    }
    return count;
}

static bool allocate(ExpertStore *store, Error *error) {
    size_t most_experts = 0;
    size_t largest_run = 0;
    size_t largest_block = 1;
    for (size_t i = 0; i < store->bank_count; i++) {
        if (store->banks[i].is_resident) {
            continue;
        }
        const ExpertBank *bank = store->banks[i].bank;
        most_experts = size_max(most_experts, bank->count);
        largest_block = size_max(largest_block, bank->block_size);
        for (size_t which = 0; which < EXPERT_MATRICES; which++) {
            largest_run = size_max(largest_run, matrix_run_staging(&bank->matrices[which]));
        }
    }
    store->passing_block_size = largest_block;
    store->passing_count = size_max(1, size_min(PASSING_EXPERTS, PASSING_SIZE / largest_block));
    size_t staged = size_mul(largest_run, (size_t)STAGED_EXPERTS * EXPERT_MATRICES);
    size_t staging = size_max(largest_run, size_min(staged, STAGING_SIZE));

    Arena *arena = &store->arena;
    store->request.hits = arena_alloc(arena, size_mul(most_experts, sizeof(uint32_t)), error);
    store->request.misses = arena_alloc(arena, size_mul(most_experts, sizeof(uint32_t)), error);
    store->cache = expert_cache_create(arena, store->banks, store->bank_count, error);
    store->reader = tensor_reader_create(arena->budget, staging, error);
    return store->request.hits && store->request.misses && store->cache && store->reader;
}

ExpertStore *expert_store_create(Budget *budget, Backend *backend, const StoredBank *banks,
                                 size_t bank_count, Error *error) {
    ExpertStore *store = budget_alloc(budget, sizeof *store, error);
    if (!store) {
        return NULL;
    }
    store->source = (ExpertSource){start_request, next_experts};
    store->arena.budget = budget;
    store->backend = backend;
    store->banks = banks;
    store->bank_count = bank_count;
    if (!allocate(store, error)) {
        expert_store_free(store);
        return NULL;
    }
    return store;
}

void expert_store_free(ExpertStore *store) {
    if (!store) {
        return;
    }
    tensor_reader_free(store->reader);
    budget_free(store->memory);
    arena_free(&store->arena);
    budget_free(store);
}

static size_t passing_size(const ExpertStore *store) {
    return store->passing_count * store->passing_block_size;
}

static size_t cache_cost(const ExpertStore *store, size_t region) {
    return budget_cost(size_add(passing_size(store), region));
}

size_t expert_store_least_cache(const ExpertStore *store) {
    return cache_cost(store, 0);
}

size_t expert_store_most_cache(const ExpertStore *store) {
    return cache_cost(store, expert_cache_full_size(store->cache));
}

static size_t region_within(const ExpertStore *store, size_t cost) {
    size_t region = size_min(cost - passing_size(store), expert_cache_full_size(store->cache));
    while (cache_cost(store, region) > cost) {
        region -= size_min(region, BUDGET_ALIGNMENT);
    }
    return region;
}

size_t expert_store_reserve_cache(ExpertStore *store, size_t size, Error *error) {
    size_t least = expert_store_least_cache(store);
    if (size < least) {
        error_format(error, ERROR_MEMORY, "streaming experts takes a cache of at least %zu MiB",
                     size_div_up(least, MIB));
        return 0;
    }
    size_t region = region_within(store, size);
    size_t usable = expert_cache_usable_size(store->cache, region);
    store->memory = budget_alloc(store->arena.budget, passing_size(store) + usable, error);
    if (!store->memory) {
        return 0;
    }
    expert_cache_set_region(store->cache, store->memory + passing_size(store), region);
    return cache_cost(store, usable);
}

void expert_store_shrink_cache(ExpertStore *store, size_t size) {
    size_t region = region_within(store, size);
    expert_cache_set_region(store->cache, store->memory + passing_size(store), region);
    budget_shrink(store->memory,
                  passing_size(store) + expert_cache_usable_size(store->cache, region));
}

static bool add_files(TensorReader *reader, const StoredBank *from, Error *error) {
    for (size_t which = 0; which < EXPERT_MATRICES; which++) {
        for (size_t expert = 0; expert < from->bank->count; expert++) {
            if (!matrix_add_files(reader, &from->stored[which][expert], error)) {
                return false;
            }
        }
    }
    return true;
}

bool expert_store_open(ExpertStore *store, const Log *log, Error *error) {
    for (size_t i = 0; i < store->bank_count; i++) {
        if (!store->banks[i].is_resident && !add_files(store->reader, &store->banks[i], error)) {
            return false;
        }
    }
    if (!tensor_reader_is_direct(store->reader)) {
        log_printf(log, LOG_INFO, "this file system has no direct reads, so experts stream slower");
    }
    return tensor_reader_start(store->reader, error);
}

ExpertSource *expert_store_source(ExpertStore *store) {
    return &store->source;
}

bool expert_store_check(ExpertStore *store, Error *error) {
    if (store->failure.code == ERROR_NONE) {
        return true;
    }
    *error = store->failure;
    store->failure.code = ERROR_NONE;
    return error_prefix(error, "cannot stream experts");
}

ExpertStats expert_store_stats(const ExpertStore *store) {
    return (ExpertStats){store->hits, store->misses, store->bytes_read, store->miss_nanoseconds};
}
