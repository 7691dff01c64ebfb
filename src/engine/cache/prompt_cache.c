// The entries lie in an array in the order of a walk through their trie: those with a common prefix
// are adjacent. Each knows how much it shares with the one before, so a single pass, which reads
// each token of a query about once, tells how much every entry shares with that query.
#include "engine/cache/prompt_cache.h"

#include <math.h>

#include "base/checked.h"

// A put takes several ticks of the clock, which rank the entries of its conversation. A reply is
// often rewritten, so the snapshot before it is worth more than any in it.
enum {
    RANK_EARLIER,
    RANK_QUESTION,
    RANK_ADDED,
    RANK_BEFORE_REPLY,
    RANKS
};

// A spare snapshot is evicted as if it had been used 256 puts earlier.
#define SPARE_HANDICAP (256 * RANKS)
// An entry that can rewind loses an eighth of its tokens at a time, and at least so many.
#define LEAST_TRIM 64
// How much dearer a snapshot is to its conversation's cap if others share it.
#define SHARED_WORTH 64

typedef struct {
    Sequence *sequence;
    int32_t *tokens;
    size_t length;
    size_t common;  // With the entry before.
    size_t matched; // With the latest query.
    size_t reply;   // Where its generation prompt began.
    size_t overhead;
    int64_t used;
    bool is_shared;
    bool is_spare; // Its conversation has gone on, and only an edit would come back to it.
} Entry;

struct PromptCache {
    Budget *budget;
    bool rewinds;
    int64_t clock;
    size_t count;
    size_t overhead;
    Entry entries[PROMPT_CACHE_MAX_ENTRIES];
};

PromptCache *prompt_cache_create(Budget *budget, bool rewinds, Error *error) {
    PromptCache *cache = budget_alloc(budget, sizeof *cache, error);
    if (cache) {
        cache->budget = budget;
        cache->rewinds = rewinds;
    }
    return cache;
}

static void remove_entry(PromptCache *cache, Entry *entry) {
    cache->overhead -= entry->overhead;
    sequence_free(entry->sequence);
    budget_free(entry->tokens);
    size_t after = (size_t)(cache->entries + --cache->count - entry);
    if (after > 0) {
        entry[1].common = size_min(entry[1].common, entry->common);
        memmove(entry, entry + 1, after * sizeof *entry);
    }
}

void prompt_cache_free(PromptCache *cache) {
    while (cache && cache->count > 0) {
        remove_entry(cache, &cache->entries[cache->count - 1]);
    }
    budget_free(cache);
}

size_t prompt_cache_count(const PromptCache *cache) {
    return cache->count;
}

size_t prompt_cache_overhead(const PromptCache *cache) {
    return cache->overhead;
}

// Sets every entry's `matched`, and returns the largest.
static size_t match_entries(PromptCache *cache, KvCoding coding, const int32_t *tokens,
                            size_t count) {
    size_t matched = 0;
    size_t most = 0;
    for (Entry *entry = cache->entries; entry < cache->entries + cache->count; entry++) {
        size_t comparable = sequence_coding(entry->sequence) == coding ? entry->length : 0;
        // Unless both part from the entry before at the same place, they part at the earlier one.
        matched = entry->common == matched ? tokens_agree_until(entry->tokens, tokens, matched,
                                                                size_min(comparable, count))
                                           : size_min(entry->common, matched);
        entry->matched = matched;
        most = size_max(most, matched);
    }
    return most;
}

CacheMatch prompt_cache_find(PromptCache *cache, KvCoding coding, const int32_t *tokens,
                             size_t count) {
    CacheMatch match = {.shared = match_entries(cache, coding, tokens, count)};
    Entry *best = NULL;
    for (Entry *entry = cache->entries; entry < cache->entries + cache->count; entry++) {
        if (entry->matched > match.length && sequence_can_rewind(entry->sequence, entry->matched)) {
            best = entry;
            match.length = entry->matched;
            match.sequence = entry->sequence;
        }
    }
    // A shared opening does not keep all the rest of some old conversation alive.
    if (best && 2 * best->matched >= best->length) {
        best->used = cache->clock++;
        best->is_spare = false;
    }
    return match;
}

static int64_t worth(const Entry *entry) {
    return entry->used - (entry->is_spare ? SPARE_HANDICAP : 0);
}

static Entry *least_valuable(PromptCache *cache) {
    Entry *least = cache->entries;
    for (Entry *entry = least; entry < cache->entries + cache->count; entry++) {
        least = worth(entry) < worth(least) ? entry : least;
    }
    return least;
}

bool prompt_cache_evict(PromptCache *cache) {
    if (cache->count == 0) {
        return false;
    }
    Entry *entry = least_valuable(cache);
    bool is_last = entry + 1 == cache->entries + cache->count;
    size_t held_by_others = size_max(entry->common, is_last ? 0 : entry[1].common);
    size_t trim = size_max(entry->length / 8, LEAST_TRIM);
    if (cache->rewinds && entry->length > held_by_others + trim) {
        entry->length -= trim;
        sequence_truncate(entry->sequence, entry->length);
    } else {
        remove_entry(cache, entry);
    }
    return true;
}

// The rest compares entries with the prefix that is being put, which was the latest query.

static bool leads_to(const Entry *entry, const Prefix *prefix) {
    return entry->matched == entry->length && entry->length < prefix->length;
}

static bool is_landmark(const Entry *entry, const Prefix *prefix) {
    Landmarks marks = prefix->landmarks;
    return entry->length == marks.opening || entry->length == marks.question ||
           entry->length == marks.reply;
}

static int rank_of(const Entry *entry, const Prefix *prefix) {
    if (entry->length == prefix->landmarks.reply) {
        return RANK_BEFORE_REPLY;
    }
    return entry->length == prefix->landmarks.question ? RANK_QUESTION : RANK_EARLIER;
}

// A later prompt of the same conversation tells the entry's reply differently, as when a template
// drops the thinking.
static bool is_rewritten(const Entry *entry, const Prefix *prefix) {
    return entry->reply < prefix->landmarks.reply && entry->reply <= entry->matched &&
           entry->matched < size_min(entry->length, prefix->length);
}

static void review_conversation(PromptCache *cache, const Prefix *prefix) {
    for (size_t i = cache->count; i-- > 0;) {
        Entry *entry = &cache->entries[i];
        if (is_rewritten(entry, prefix) || (cache->rewinds && leads_to(entry, prefix))) {
            remove_entry(cache, entry);
        } else if (leads_to(entry, prefix)) {
            entry->used = cache->clock + rank_of(entry, prefix);
            entry->is_spare = !entry->is_shared && !is_landmark(entry, prefix);
        }
    }
}

// The tokens that a snapshot saves over the one before, against how far back it lies. Keeping the
// best leaves snapshots dense near the end and sparse before it.
static double usefulness(Entry *const *snapshots, size_t count, const Entry *entry,
                         const Prefix *prefix) {
    if (is_landmark(entry, prefix)) {
        return INFINITY;
    }
    size_t before = 0;
    for (size_t i = 0; i < count; i++) {
        if (snapshots[i]->length < entry->length) {
            before = size_max(before, snapshots[i]->length);
        }
    }
    size_t saved = (entry->length - before) * (entry->is_shared ? SHARED_WORTH : 1);
    return (double)saved / (double)(prefix->length - entry->length);
}

// Leaves room under the cap for the prefix's own snapshot.
static void thin_snapshots(PromptCache *cache, const Prefix *prefix) {
    Entry *snapshots[PROMPT_CACHE_MAX_SNAPSHOTS];
    size_t count = 0;
    for (size_t i = 0; i < cache->count && count < COUNT_OF(snapshots); i++) {
        if (leads_to(&cache->entries[i], prefix)) {
            snapshots[count++] = &cache->entries[i];
        }
    }
    if (count < COUNT_OF(snapshots)) {
        return;
    }
    Entry *least = snapshots[0];
    for (size_t i = 1; i < count; i++) {
        if (usefulness(snapshots, count, snapshots[i], prefix) <
            usefulness(snapshots, count, least, prefix)) {
            least = snapshots[i];
        }
    }
    remove_entry(cache, least);
}

static Entry *find_holder(PromptCache *cache, const Prefix *prefix) {
    for (Entry *entry = cache->entries; entry < cache->entries + cache->count; entry++) {
        if (entry->matched == prefix->length &&
            (cache->rewinds || entry->length == prefix->length)) {
            return entry;
        }
    }
    return NULL;
}

// It goes after the last of those that share most with it.
static void insert_entry(PromptCache *cache, Entry added) {
    size_t place = 0;
    for (size_t i = 0; i < cache->count; i++) {
        if (cache->entries[i].matched >= added.common) {
            added.common = cache->entries[i].matched;
            place = i + 1;
        }
    }
    Entry *entry = &cache->entries[place];
    if (place < cache->count) {
        entry->common = entry->matched;
        memmove(entry + 1, entry, (cache->count - place) * sizeof *entry);
    }
    *entry = added;
    entry->overhead =
        budget_cost(added.length * sizeof *added.tokens) + sequence_overhead(added.sequence);
    cache->overhead += entry->overhead;
    cache->count++;
}

static int32_t *copy_tokens(PromptCache *cache, const Prefix *prefix) {
    size_t size = prefix->length * sizeof(int32_t);
    Error ignored;
    int32_t *copy;
    while (!(copy = budget_alloc(cache->budget, size, &ignored)) && prompt_cache_evict(cache)) {
    }
    return copy ? memcpy(copy, prefix->tokens, size) : NULL;
}

void prompt_cache_put(PromptCache *cache, const Prefix *prefix, Sequence *sequence) {
    int32_t *tokens = copy_tokens(cache, prefix);
    if (!tokens) {
        sequence_free(sequence);
        return;
    }
    match_entries(cache, sequence_coding(sequence), tokens, prefix->length);
    review_conversation(cache, prefix);
    int64_t now = cache->clock + RANK_ADDED;
    cache->clock += RANKS;
    Entry *holder = find_holder(cache, prefix);
    if (holder) {
        holder->used = now;
        holder->is_shared |= prefix->is_shared;
        holder->is_spare = false;
        sequence_free(sequence);
        budget_free(tokens);
        return;
    }
    thin_snapshots(cache, prefix);
    if (cache->count == PROMPT_CACHE_MAX_ENTRIES) {
        remove_entry(cache, least_valuable(cache));
    }
    insert_entry(cache, (Entry){.sequence = sequence,
                                .tokens = tokens,
                                .length = prefix->length,
                                .reply = prefix->landmarks.reply,
                                .used = now,
                                .is_shared = prefix->is_shared});
}
