// Filters that give generators. Templates can tell: a generator is true even when empty, has no
// length, is spent after one pass, and fails only if the faulty item is asked for.
#include "text/jinja/builtins.h"

typedef enum {
    LAZY_MAP,
    LAZY_SELECT,
    LAZY_REJECT,
    LAZY_SELECT_BY_ATTRIBUTE,
    LAZY_REJECT_BY_ATTRIBUTE,
    LAZY_UNIQUE,
    LAZY_ITEMS,
    LAZY_BATCH,
    LAZY_SLICE,
} LazyFilter;

static Value draw(Vm *vm, Iterator *iterator) {
    return value_next(vm, iterator->source, &iterator->position);
}

// Applies the filter or test that the argument at `index` names, with the arguments after it.
static Value apply_named(Vm *vm, const Iterator *iterator, BuiltinKind kind, size_t index,
                         Value item) {
    Value all = iterator->arguments;
    Arguments rest = {list_part(all, index + 1, all.length), iterator->keywords};
    vm_spend(vm, 8);
    return builtin_call(vm, builtin_require(vm, kind, list_at(all, index)), item, &rest);
}

static Value next_mapped(Vm *vm, Iterator *iterator) {
    if (!value_is_true(iterator->source)) {
        return ABSENT;
    }
    if (iterator->arguments.length > 0) {
        Value item = draw(vm, iterator);
        return is_present(item) ? apply_named(vm, iterator, BUILTIN_FILTER, 0, item) : ABSENT;
    }
    Value path = dict_get(vm, iterator->keywords, string_literal(vm, "attribute"));
    Value fallback = dict_get(vm, iterator->keywords, string_literal(vm, "default"));
    if (!is_present(path) || dict_count(iterator->keywords) > 1U + is_present(fallback)) {
        vm_fail(vm, "'map' takes a filter's name, or 'attribute' and perhaps 'default'");
    }
    Value item = draw(vm, iterator);
    return is_present(item) ? follow_path(vm, item, path, fallback) : ABSENT;
}

static Value next_selected(Vm *vm, Iterator *iterator) {
    size_t has_path = iterator->variant >= LAZY_SELECT_BY_ATTRIBUTE;
    bool wanted = iterator->variant == LAZY_SELECT || iterator->variant == LAZY_SELECT_BY_ATTRIBUTE;
    if (!value_is_true(iterator->source)) {
        return ABSENT;
    }
    if (iterator->arguments.length < has_path) {
        vm_fail(vm, "'selectattr' and 'rejectattr' need an attribute's name");
    }
    for (Value item; is_present(item = draw(vm, iterator));) {
        Value tested =
            has_path ? follow_path(vm, item, list_at(iterator->arguments, 0), ABSENT) : item;
        if (iterator->arguments.length > has_path) {
            tested = apply_named(vm, iterator, BUILTIN_TEST, has_path, tested);
        }
        if (value_is_true(tested) == wanted) {
            return item;
        }
    }
    return ABSENT;
}

static Value next_unique(Vm *vm, Iterator *iterator) {
    if (!is_present(iterator->state)) {
        iterator->state = dict_new(vm);
    }
    for (Value item; is_present(item = draw(vm, iterator));) {
        Value key = follow_path(vm, item, list_at(iterator->arguments, 1), ABSENT);
        size_t seen = dict_count(iterator->state);
        dict_set(vm, iterator->state, comparison_key(vm, key, list_at(iterator->arguments, 0)),
                 NONE);
        if (dict_count(iterator->state) > seen) {
            return item;
        }
    }
    return ABSENT;
}

static Value next_entry(Vm *vm, Iterator *iterator) {
    Value dict = iterator->source;
    if (dict.type != TYPE_DICT && dict.type != TYPE_UNDEFINED) {
        value_reject(vm, dict, "expected a dict");
    }
    Value key = draw(vm, iterator);
    if (!is_present(key)) {
        return ABSENT;
    }
    return with_origin(tuple_pair(vm, key, dict_value(dict, iterator->position - 1)), dict.origin);
}

static int64_t count_argument(Vm *vm, const Iterator *iterator) {
    int64_t count = expect_integer(vm, list_at(iterator->arguments, 0));
    if (count <= 0) {
        vm_fail(vm, "'batch' and 'slice' need a positive count");
    }
    return count;
}

static Value next_batch(Vm *vm, Iterator *iterator) {
    int64_t size = count_argument(vm, iterator);
    Value batch = EMPTY_LIST;
    for (Value item; batch.length < size && is_present(item = draw(vm, iterator));) {
        list_append(vm, &batch, item);
    }
    Value fill = list_at(iterator->arguments, 1);
    while (batch.length > 0 && batch.length < size && is_set(fill)) {
        list_append(vm, &batch, fill);
    }
    return batch.length > 0 ? batch : ABSENT;
}

// The first columns take one more item each, until none is left over.
static Value next_column(Vm *vm, Iterator *iterator) {
    if (!is_present(iterator->state)) {
        iterator->state = list_of(vm, iterator->source);
    }
    Value items = iterator->state;
    size_t columns = (size_t)count_argument(vm, iterator);
    if (iterator->position == columns) {
        return ABSENT;
    }
    size_t index = iterator->position++;
    size_t size = items.length / columns;
    size_t longer = items.length % columns;
    size_t start = index * size + size_min(index, longer);
    Value column = list_part(items, start, start + size + (index < longer));
    if (index >= longer && is_set(list_at(iterator->arguments, 1))) {
        list_append(vm, &column, list_at(iterator->arguments, 1));
    }
    return column;
}

static Value filter_lazy(Vm *vm, const Call *call) {
    static Value (*const steps[])(Vm *, Iterator *) = {
        [LAZY_MAP] = next_mapped,
        [LAZY_SELECT] = next_selected,
        [LAZY_REJECT] = next_selected,
        [LAZY_SELECT_BY_ATTRIBUTE] = next_selected,
        [LAZY_REJECT_BY_ATTRIBUTE] = next_selected,
        [LAZY_UNIQUE] = next_unique,
        [LAZY_ITEMS] = next_entry,
        [LAZY_BATCH] = next_batch,
        [LAZY_SLICE] = next_column,
    };
    Value generator = iterator_new(vm, steps[call->variant], call->self);
    Iterator *iterator = generator.iterator;
    iterator->variant = call->variant;
    iterator->keywords = call->all.keywords;
    iterator->arguments = call->variant < LAZY_UNIQUE ? call->all.positional
                                                      : tuple_pair(vm, call->at[0], call->at[1]);
    return generator;
}

const Builtin LAZY_FILTERS[] = {
    {"map", filter_lazy, "**", 0, LAZY_MAP},
    {"select", filter_lazy, "**", 0, LAZY_SELECT},
    {"reject", filter_lazy, "**", 0, LAZY_REJECT},
    {"selectattr", filter_lazy, "**", 0, LAZY_SELECT_BY_ATTRIBUTE},
    {"rejectattr", filter_lazy, "**", 0, LAZY_REJECT_BY_ATTRIBUTE},
    {"unique", filter_lazy, "case_sensitive attribute", 0, LAZY_UNIQUE},
    {"items", filter_lazy, "", 0, LAZY_ITEMS},
    {"batch", filter_lazy, "linecount fill_with", 1, LAZY_BATCH},
    {"slice", filter_lazy, "slices fill_with", 1, LAZY_SLICE},
    {0},
};
