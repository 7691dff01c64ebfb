// Sequences that are kept in memory, found again by their tokens. They share pages with each other
// and with running ones. It belongs to the engine's thread.
#pragma once

#include "engine/cache/prefix.h"
#include "models/model.h"

#define PROMPT_CACHE_MAX_ENTRIES 4096
// Of a conversation on a model that cannot rewind.
#define PROMPT_CACHE_MAX_SNAPSHOTS 16

typedef struct PromptCache PromptCache;

typedef struct {
    size_t shared; // The most tokens that any entry has in common with the query.
    size_t length; // The most of those whose state can be had.
    // To be forked and cut to that length before the cache changes. NULL if the length is 0.
    const Sequence *sequence;
} CacheMatch;

// `rewinds` is the model's.
PromptCache *prompt_cache_create(Budget *budget, bool rewinds, Error *error);
void prompt_cache_free(PromptCache *cache);

// Counts as a use of what it finds. Entries of another coding share nothing with the query.
CacheMatch prompt_cache_find(PromptCache *cache, KvCoding coding, const int32_t *tokens,
                             size_t count);
// Takes over the sequence of the prefix's tokens, and drops the entries that it makes needless.
// Without memory for the entry, it frees the sequence.
void prompt_cache_put(PromptCache *cache, const Prefix *prefix, Sequence *sequence);
// Drops the least valuable entry, or only its end. False if there is none.
bool prompt_cache_evict(PromptCache *cache);
size_t prompt_cache_count(const PromptCache *cache);
// Bytes that the entries hold beside their pages: tokens and tables, which they never share.
size_t prompt_cache_overhead(const PromptCache *cache);
