// Lists, tuples, ranges, dicts and iteration.
#pragma once

#include "text/jinja/vm.h"

// Like a string, a list that ends where its storage ends is extended in place.
struct Items {
    Object object;
    Value values[];
};

// The value's `length` is the number of steps.
struct Range {
    Object object;
    int64_t start;
    int64_t stop;
    int64_t step;
};

// Keeps the order of insertion. Namespaces are dicts too.
struct Dict {
    Object object;
    Value entries; // A list: key, value, key, value.
    Value index;   // A hash table, once there are too many keys to search in order.
};

// Python's generators: lazy, and spent after one pass.
struct Iterator {
    Object object;
    Value source;
    Value arguments;
    Value keywords;
    Value state;
    Value (*next)(Vm *vm, Iterator *iterator); // Absent at the end.
    size_t position;
    int variant;
};

// For lists, tuples and views.
static inline Value list_at(Value list, size_t index) {
    return list.items->values[list.start + index];
}

static inline Value list_part(Value list, size_t from, size_t to) {
    list.start += (uint32_t)from;
    list.length = (uint32_t)(to - from);
    list.flavor = FLAVOR_PLAIN;
    return list;
}

// Empty, with room for `capacity` items.
Value list_with_room(Vm *vm, size_t capacity);
void list_append(Vm *vm, Value *list, Value item);
void list_extend(Vm *vm, Value *list, Value tail);
Value list_reversed(Vm *vm, Value list);
Value tuple_pair(Vm *vm, Value first, Value second);
// The items of anything iterable.
Value list_of(Vm *vm, Value iterable);
// The same, failing unless there are `count`.
Value list_unpack(Vm *vm, Value iterable, size_t count);

Value range_new(Vm *vm, int64_t start, int64_t stop, int64_t step);
// For ranges too.
Value sequence_at(Value sequence, size_t index);

Value dict_new(Vm *vm);
// Absent if there is no such key, or if `dict` is itself absent. A key must be hashable.
Value dict_get(Vm *vm, Value dict, Value key);
void dict_set(Vm *vm, Value dict, Value key, Value value);
// Adds the entries of a dict, or a sequence of pairs.
void dict_update(Vm *vm, Value dict, Value source);
Value dict_view(Vm *vm, Value dict, Flavor which);
bool value_is_hashable(Vm *vm, Value value);

static inline size_t dict_count(Value dict) {
    return is_present(dict) ? dict.dict->entries.length / 2 : 0;
}

static inline Value dict_key(Value dict, size_t index) {
    return list_at(dict.dict->entries, 2 * index);
}

static inline Value dict_value(Value dict, size_t index) {
    return list_at(dict.dict->entries, 2 * index + 1);
}

bool value_is_iterable(Value value);
// The next item, or absent. `*position` starts at 0.
Value value_next(Vm *vm, Value iterable, size_t *position);
size_t value_length(Vm *vm, Value value);
Value iterator_new(Vm *vm, Value (*next)(Vm *vm, Iterator *iterator), Value source);
// An iterator that yields the items of `source`.
Value iterator_over(Vm *vm, Value source);
