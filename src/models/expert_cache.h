// Decides which experts stay in memory: those that were used most, with old uses fading.
// It deals out the blocks of a region that it never touches. For one thread.
#pragma once

#include "base/arena.h"
#include "models/expert_store.h"

typedef struct ExpertCache ExpertCache;

// It lives in `arena`, and holds nothing until it is given a region.
ExpertCache *expert_cache_create(Arena *arena, const StoredBank *banks, size_t bank_count,
                                 Error *error);

// The bytes of all the experts.
size_t expert_cache_full_size(const ExpertCache *cache);
// How much it can use of a region of `size` bytes.
size_t expert_cache_usable_size(const ExpertCache *cache, size_t size);
// `region` has the usable part of `size`. A later call evicts the experts that lose their blocks.
void expert_cache_set_region(ExpertCache *cache, void *region, size_t size);

// Counts a request's uses, and keeps its experts from eviction until the next request.
void expert_cache_note_request(ExpertCache *cache, const ExpertBank *bank, const uint32_t *experts,
                               const uint32_t *uses, size_t count);
// NULL if the expert is not held.
void *expert_cache_find(const ExpertCache *cache, const ExpertBank *bank, uint32_t expert);
// Gives a missing expert a block for the caller to fill, or NULL if it is worth less than any
// expert that could make way.
void *expert_cache_admit(ExpertCache *cache, const ExpertBank *bank, uint32_t expert);
// For an expert whose block could not be filled.
void expert_cache_forget(ExpertCache *cache, const ExpertBank *bank, uint32_t expert);
