// Lists, ranges, and walking over anything iterable.
#include "text/jinja/collections.h"

#include "text/jinja/interpreter.h"
#include "text/jinja/text.h"

Value list_with_room(Vm *vm, size_t capacity) {
    return value_object(TYPE_LIST, heap_alloc(vm, sizeof(Items) + capacity * sizeof(Value), 0));
}

static Value *make_room(Vm *vm, Value *list, size_t count) {
    Items *items = list->items;
    size_t needed = (size_t)list->length + count;
    if (!items || items->object.is_frozen ||
        list->start + list->length != items->object.value_count ||
        sizeof *items + (list->start + needed) * sizeof(Value) > items->object.size) {
        items = list_with_room(vm, size_max(needed + list->length / 2, 4)).items;
        items->object.value_count = list->length;
        for (size_t i = 0; i < list->length; i++) {
            items->values[i] = list_at(*list, i);
        }
        list->items = items;
        list->start = 0;
    }
    vm_spend(vm, count);
    items->object.value_count += (uint32_t)count;
    list->length += (uint32_t)count;
    return items->values + items->object.value_count - count;
}

void list_append(Vm *vm, Value *list, Value item) {
    *make_room(vm, list, 1) = item;
}

void list_extend(Vm *vm, Value *list, Value tail) {
    if (tail.length > 0) {
        memcpy(make_room(vm, list, tail.length), tail.items->values + tail.start,
               tail.length * sizeof(Value));
    }
}

Value list_reversed(Vm *vm, Value list) {
    Value reversed = EMPTY_LIST;
    for (size_t i = list.length; i-- > 0;) {
        list_append(vm, &reversed, list_at(list, i));
    }
    return reversed;
}

Value tuple_pair(Vm *vm, Value first, Value second) {
    Value pair = EMPTY_TUPLE;
    list_append(vm, &pair, first);
    list_append(vm, &pair, second);
    return pair;
}

Value list_of(Vm *vm, Value iterable) {
    if (is_list_or_tuple(iterable) || iterable.type == TYPE_VIEW) {
        return with_flavor(with_type(iterable, TYPE_LIST), FLAVOR_PLAIN);
    }
    Value list = EMPTY_LIST;
    size_t position = 0;
    for (Value item; is_present(item = value_next(vm, iterable, &position));) {
        list_append(vm, &list, item);
    }
    return list;
}

Value list_unpack(Vm *vm, Value iterable, size_t count) {
    Value list = list_of(vm, iterable);
    if (list.length != count) {
        vm_fail(vm, "expected %zu values to unpack, not %u", count, list.length);
    }
    return list;
}

Value range_new(Vm *vm, int64_t start, int64_t stop, int64_t step) {
    enum {
        LONGEST_RANGE = 100000
    }; // The sandbox's limit.
    if (step == 0) {
        vm_fail(vm, "a range's step cannot be zero");
    }
    uint64_t count = 0;
    if (step > 0 && start < stop) {
        count = ((uint64_t)stop - (uint64_t)start - 1) / (uint64_t)step + 1;
    } else if (step < 0 && start > stop) {
        count = ((uint64_t)start - (uint64_t)stop - 1) / -(uint64_t)step + 1;
    }
    if (count > LONGEST_RANGE) {
        vm_fail(vm, "a range can have at most %d items", LONGEST_RANGE);
    }
    Range *range = heap_alloc(vm, sizeof *range, 0);
    range->start = start;
    range->stop = stop;
    range->step = step;
    return (Value){.type = TYPE_RANGE, .length = (uint32_t)count, .range = range};
}

Value sequence_at(Value sequence, size_t index) {
    if (sequence.type != TYPE_RANGE) {
        return list_at(sequence, index);
    }
    const Range *range = sequence.range;
    Value item = value_int((int64_t)((uint64_t)range->start + index * (uint64_t)range->step));
    return with_origin(item, sequence.origin);
}

bool value_is_iterable(Value value) {
    return value.type == TYPE_UNDEFINED || value.type == TYPE_ITERATOR ||
           (value.type >= TYPE_STRING && value.type <= TYPE_DICT);
}

static void expect_iterable(Vm *vm, Value value) {
    if (!value_is_iterable(value)) {
        value_reject(vm, value, "expected something to iterate over");
    }
}

Value value_next(Vm *vm, Value iterable, size_t *position) {
    expect_iterable(vm, iterable);
    vm_spend(vm, 1);
    size_t at = *position;
    switch (iterable.type) {
    case TYPE_UNDEFINED:
        return ABSENT;
    case TYPE_ITERATOR:
        vm_check_stack(vm);
        return iterable.iterator->next(vm, iterable.iterator);
    case TYPE_DICT:
        return at < dict_count(iterable) ? dict_key(iterable, (*position)++) : ABSENT;
    case TYPE_STRING:
        if (at == iterable.length) {
            return ABSENT;
        }
        *position += string_character_at(iterable, at).size;
        return with_flavor(string_part(iterable, at, *position), FLAVOR_PLAIN);
    default:
        return at < iterable.length ? sequence_at(iterable, (*position)++) : ABSENT;
    }
}

size_t value_length(Vm *vm, Value value) {
    switch (value.type) {
    case TYPE_UNDEFINED:
        return 0;
    case TYPE_STRING:
        return string_count(vm, value);
    case TYPE_LIST:
    case TYPE_TUPLE:
    case TYPE_VIEW:
    case TYPE_RANGE:
        return value.length;
    case TYPE_DICT:
        return dict_count(value);
    case TYPE_LOOP:
        return loop_length(vm, value.loop);
    default:
        value_reject(vm, value, "expected something with a length");
    }
}

Value iterator_new(Vm *vm, Value (*next)(Vm *vm, Iterator *iterator), Value source) {
    Iterator *iterator = heap_alloc(vm, sizeof *iterator, 4);
    iterator->source = source;
    iterator->next = next;
    return value_object(TYPE_ITERATOR, iterator);
}

static Value next_of_source(Vm *vm, Iterator *iterator) {
    return value_next(vm, iterator->source, &iterator->position);
}

Value iterator_over(Vm *vm, Value source) {
    return iterator_new(vm, next_of_source, source);
}
