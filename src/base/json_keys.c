#include "base/json_keys.h"

#include "base/checked.h"
#include "base/random.h"
#include "base/system.h"

#define MOST_KEYS_SEARCHED_IN_ORDER 24
#define PRIME (((uint64_t)1 << 61) - 1)

static size_t merge_by_search(JsonMember *members, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        size_t place = 0;
        while (place < kept && !slice_equal(members[place].key, members[i].key)) {
            place++;
        }
        members[place] = members[i];
        kept += place == kept;
    }
    return kept;
}

// The key as a polynomial, evaluated at a secret point. Unlike the fast general hashes, this has
// no inputs that collide for every seed.
static uint64_t hash_key(Slice key, uint64_t point) {
    uint64_t hash = 1;
    for (size_t i = 0; i < key.length; i++) {
        __uint128_t product = (__uint128_t)hash * point + (uint8_t)key.bytes[i];
        hash = (uint64_t)(product & PRIME) + (uint64_t)(product >> 61);
        hash = hash >= PRIME ? hash - PRIME : hash;
    }
    return random_at(point, hash);
}

// A slot holds a member's place plus one, or 0.
static size_t merge_by_table(JsonMember *members, size_t count, size_t *slots, size_t slot_count) {
    uint64_t point = system_entropy() % PRIME;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        size_t slot = hash_key(members[i].key, point) % slot_count;
        while (slots[slot] && !slice_equal(members[slots[slot] - 1].key, members[i].key)) {
            slot = (slot + 1) % slot_count;
        }
        if (!slots[slot]) {
            slots[slot] = ++kept;
        }
        members[slots[slot] - 1] = members[i];
    }
    return kept;
}

bool json_merge_repeated_keys(Budget *budget, JsonMember *members, size_t *count, Error *error) {
    if (*count <= MOST_KEYS_SEARCHED_IN_ORDER) {
        *count = merge_by_search(members, *count);
        return true;
    }
    size_t slot_count = size_mul(*count, 2);
    size_t *slots = budget_alloc(budget, size_mul(slot_count, sizeof *slots), error);
    if (!slots) {
        return false;
    }
    *count = merge_by_table(members, *count, slots, slot_count);
    budget_free(slots);
    return true;
}
