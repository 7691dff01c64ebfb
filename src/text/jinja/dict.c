// Dicts. Most have a handful of keys and are searched in order; larger ones gain a hash table.
#include <xxhash.h>

#include "text/jinja/collections.h"
#include "text/jinja/number.h"
#include "text/jinja/operators.h"
#include "text/jinja/text.h"

#define MOST_UNINDEXED 8

// Open addressing. The value that refers to it has the number of slots as its `length`.
typedef struct {
    Object object;
    uint32_t slots[]; // One more than an entry's number, or 0.
} Index;

bool value_is_hashable(Vm *vm, Value value) {
    if (value.type == TYPE_TUPLE) {
        vm_check_stack(vm);
        vm_spend(vm, value.length);
        for (size_t i = 0; i < value.length; i++) {
            if (!value_is_hashable(vm, list_at(value, i))) {
                return false;
            }
        }
    }
    return value.type != TYPE_LIST && value.type != TYPE_DICT &&
           (value.type != TYPE_VIEW || value.flavor == FLAVOR_VALUES);
}

static uint64_t hash_of(Vm *vm, Value key, uint64_t seed) {
    if (key.type == TYPE_STRING) {
        vm_spend_bytes(vm, key.length);
        return XXH3_64bits_withSeed(string_slice(key).bytes, key.length, seed);
    }
    if (is_number(key)) {
        double real = number_to_double(vm, key) + 0.0; // 1, 1.0 and true are one key; so are ±0.
        return XXH3_64bits_withSeed(&real, sizeof real, seed);
    }
    vm_check_stack(vm);
    for (size_t i = 0; key.type == TYPE_TUPLE && i < key.length; i++) {
        seed = hash_of(vm, list_at(key, i), seed);
    }
    return seed;
}

static bool is_key(Vm *vm, Value dict, size_t entry, Value key) {
    Value candidate = dict_key(dict, entry);
    if (key.type == TYPE_STRING) {
        return candidate.length == key.length && candidate.type == TYPE_STRING &&
               slice_equal(string_slice(candidate), string_slice(key));
    }
    return value_equals(vm, candidate, key);
}

// The slot that holds `key`, or the empty one where it would go. Seeding by address keeps a
// request from choosing keys that collide.
static uint32_t *find_slot(Vm *vm, Value dict, Value key) {
    Index *index = (Index *)dict.dict->index.object;
    size_t mask = dict.dict->index.length - 1;
    size_t at = hash_of(vm, key, (uintptr_t)index) & mask;
    while (index->slots[at] && !is_key(vm, dict, index->slots[at] - 1, key)) {
        at = (at + 1) & mask;
        vm_spend(vm, 1);
    }
    return &index->slots[at];
}

// One more than the entry's number, or 0.
static size_t find_entry(Vm *vm, Value dict, Value key) {
    if (key.type != TYPE_STRING && !value_is_hashable(vm, key)) {
        value_reject(vm, key, "expected something that can be a dict's key");
    }
    if (is_present(dict.dict->index)) {
        return *find_slot(vm, dict, key);
    }
    vm_spend_bytes(vm, key.type == TYPE_STRING ? key.length : 0);
    for (size_t i = 0; i < dict_count(dict); i++) {
        if (is_key(vm, dict, i, key)) {
            return i + 1;
        }
    }
    return 0;
}

static void grow_index(Vm *vm, Value dict) {
    size_t slots = size_max((size_t)dict.dict->index.length * 2, (size_t)MOST_UNINDEXED * 4);
    Index *index = heap_alloc(vm, sizeof *index + slots * sizeof(uint32_t), 0);
    dict.dict->index = value_object(TYPE_INTERNAL, index);
    dict.dict->index.length = (uint32_t)slots;
    for (size_t i = 0; i < dict_count(dict); i++) {
        *find_slot(vm, dict, dict_key(dict, i)) = (uint32_t)i + 1;
    }
}

Value dict_new(Vm *vm) {
    Dict *dict = heap_alloc(vm, sizeof *dict, 2);
    dict->entries = EMPTY_LIST;
    return value_object(TYPE_DICT, dict);
}

Value dict_get(Vm *vm, Value dict, Value key) {
    size_t found = is_present(dict) ? find_entry(vm, dict, key) : 0;
    return found ? dict_value(dict, found - 1) : ABSENT;
}

void dict_set(Vm *vm, Value dict, Value key, Value value) {
    Value *entries = &dict.dict->entries;
    size_t found = find_entry(vm, dict, key);
    if (found) {
        entries->items->values[2 * found - 1] = value;
        return;
    }
    list_append(vm, entries, key);
    list_append(vm, entries, value);
    size_t count = dict_count(dict);
    if (count > MOST_UNINDEXED && 2 * count > dict.dict->index.length) {
        grow_index(vm, dict);
    } else if (count > MOST_UNINDEXED) {
        *find_slot(vm, dict, key) = (uint32_t)count;
    }
}

void dict_update(Vm *vm, Value dict, Value source) {
    if (source.type == TYPE_UNDEFINED) {
        value_reject(vm, source, "expected a dict");
    }
    if (source.type == TYPE_DICT || !is_present(source)) {
        for (size_t i = 0; i < dict_count(source); i++) {
            dict_set(vm, dict, dict_key(source, i), dict_value(source, i));
        }
        return;
    }
    Value pairs = list_of(vm, source);
    for (size_t i = 0; i < pairs.length; i++) {
        Value pair = list_unpack(vm, list_at(pairs, i), 2);
        dict_set(vm, dict, list_at(pair, 0), list_at(pair, 1));
    }
}

Value dict_view(Vm *vm, Value dict, Flavor which) {
    Value view = {.type = TYPE_VIEW, .flavor = which, .origin = dict.origin};
    for (size_t i = 0; i < dict_count(dict); i++) {
        Value item = which == FLAVOR_KEYS ? dict_key(dict, i) : dict_value(dict, i);
        if (which == FLAVOR_ITEMS) {
            item = with_origin(tuple_pair(vm, dict_key(dict, i), item), dict.origin);
        }
        list_append(vm, &view, item);
    }
    return view;
}
