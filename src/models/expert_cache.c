#include "models/expert_cache.h"

#include "base/checked.h"

// Each decode step takes one part in this many off every score.
#define FADING_STEPS 128
// What one decode step adds. No score then goes far beyond 2^31.
#define FULL_CREDIT ((uint64_t)1 << 24)

// Kept also while the expert is on disk, so that it can earn its way back.
typedef struct {
    uint8_t *block;   // NULL unless it is held.
    uint64_t request; // The last that wanted it.
    uint32_t score;
} Expert;

// Banks whose blocks have one size share a pool, so that a layer with a few favourites leaves room
// to one with many. Every pool can hold the same share of its experts.
typedef struct {
    size_t block_size;
    size_t expert_count;
    uint8_t *blocks;
    size_t block_count;
    Expert **owners; // [block_count], NULL for a free block.
} Pool;

typedef struct {
    Pool *pool;
    Expert *experts;
} Bank;

struct ExpertCache {
    Bank *banks;
    Pool *pools;
    size_t pool_count;
    size_t full_size;
    uint64_t request;
};

static Pool *pool_for(ExpertCache *cache, size_t block_size) {
    for (size_t i = 0; i < cache->pool_count; i++) {
        if (cache->pools[i].block_size == block_size) {
            return &cache->pools[i];
        }
    }
    cache->pools[cache->pool_count].block_size = block_size;
    return &cache->pools[cache->pool_count++];
}

static bool add_bank(ExpertCache *cache, Arena *arena, const ExpertBank *bank, Error *error) {
    Expert *experts = arena_alloc(arena, size_mul(bank->count, sizeof *experts), error);
    Pool *pool = pool_for(cache, bank->block_size);
    pool->expert_count += bank->count;
    cache->banks[bank->index] = (Bank){pool, experts};
    cache->full_size = size_add(cache->full_size, size_mul(bank->count, bank->block_size));
    return experts != NULL;
}

ExpertCache *expert_cache_create(Arena *arena, const StoredBank *banks, size_t bank_count,
                                 Error *error) {
    ExpertCache *cache = arena_alloc(arena, sizeof *cache, error);
    if (!cache) {
        return NULL;
    }
    cache->banks = arena_alloc(arena, bank_count * sizeof *cache->banks, error);
    cache->pools = arena_alloc(arena, bank_count * sizeof *cache->pools, error);
    bool ok = cache->banks && cache->pools;
    for (size_t i = 0; ok && i < bank_count; i++) {
        ok = banks[i].is_resident || add_bank(cache, arena, banks[i].bank, error);
    }
    for (Pool *pool = cache->pools; ok && pool < cache->pools + cache->pool_count; pool++) {
        pool->owners = arena_alloc(arena, pool->expert_count * sizeof *pool->owners, error);
        ok = pool->owners != NULL;
    }
    return ok ? cache : NULL;
}

size_t expert_cache_full_size(const ExpertCache *cache) {
    return cache->full_size;
}

static size_t pool_blocks(const ExpertCache *cache, const Pool *pool, size_t size) {
    return size >= cache->full_size ? pool->expert_count
                                    : size_mul(pool->expert_count, size) / cache->full_size;
}

size_t expert_cache_usable_size(const ExpertCache *cache, size_t size) {
    size_t usable = 0;
    for (const Pool *pool = cache->pools; pool < cache->pools + cache->pool_count; pool++) {
        usable = size_add(usable, size_mul(pool_blocks(cache, pool, size), pool->block_size));
    }
    return usable;
}

static void evict_from(Pool *pool, size_t first) {
    for (size_t i = first; i < pool->block_count; i++) {
        if (pool->owners[i]) {
            pool->owners[i]->block = NULL;
            pool->owners[i] = NULL;
        }
    }
}

void expert_cache_set_region(ExpertCache *cache, void *region, size_t size) {
    uint8_t *next = region;
    for (Pool *pool = cache->pools; pool < cache->pools + cache->pool_count; pool++) {
        size_t count = pool_blocks(cache, pool, size);
        evict_from(pool, pool->blocks == next ? count : 0);
        pool->blocks = next;
        pool->block_count = count;
        next += pool->block_count * pool->block_size;
    }
}

// A step reads an expert once however many rows chose it, so the wider the step, the less a held
// expert saves each token. A step counts, in credit and in fading, as one over the rows of its
// busiest expert. Prefill then ranks the experts of a cold cache, and hardly stirs a warm one.
void expert_cache_note_request(ExpertCache *cache, const ExpertBank *bank, const uint32_t *experts,
                               const uint32_t *uses, size_t count) {
    Expert *all = cache->banks[bank->index].experts;
    size_t busiest = 1;
    for (size_t i = 0; i < count; i++) {
        busiest = size_max(busiest, uses[i]);
    }
    for (size_t i = 0; i < bank->count; i++) {
        all[i].score -= (uint32_t)(all[i].score / (FADING_STEPS * busiest));
    }
    cache->request++;
    for (size_t i = 0; i < count; i++) {
        all[experts[i]].score += (uint32_t)(FULL_CREDIT * uses[i] / busiest / busiest);
        all[experts[i]].request = cache->request;
    }
}

void *expert_cache_find(const ExpertCache *cache, const ExpertBank *bank, uint32_t expert) {
    return cache->banks[bank->index].experts[expert].block;
}

// A free block, or that of the lowest score under `limit` which the current request does not need,
// or SIZE_MAX. Looking at every block takes a small part of the time of the read that fills one.
static size_t choose_block(const ExpertCache *cache, const Pool *pool, uint32_t limit) {
    size_t chosen = SIZE_MAX;
    for (size_t i = 0; i < pool->block_count; i++) {
        const Expert *owner = pool->owners[i];
        if (!owner) {
            return i;
        }
        if (owner->score < limit && owner->request != cache->request) {
            chosen = i;
            limit = owner->score;
        }
    }
    return chosen;
}

void *expert_cache_admit(ExpertCache *cache, const ExpertBank *bank, uint32_t expert) {
    Pool *pool = cache->banks[bank->index].pool;
    Expert *admitted = &cache->banks[bank->index].experts[expert];
    size_t index = choose_block(cache, pool, admitted->score);
    if (index == SIZE_MAX) {
        return NULL;
    }
    if (pool->owners[index]) {
        pool->owners[index]->block = NULL;
    }
    pool->owners[index] = admitted;
    admitted->block = pool->blocks + index * pool->block_size;
    return admitted->block;
}

void expert_cache_forget(ExpertCache *cache, const ExpertBank *bank, uint32_t expert) {
    Pool *pool = cache->banks[bank->index].pool;
    Expert *forgotten = &cache->banks[bank->index].experts[expert];
    if (forgotten->block) {
        pool->owners[(size_t)(forgotten->block - pool->blocks) / pool->block_size] = NULL;
        forgotten->block = NULL;
    }
}
