// The collected heap. An arena alone would not do: templates rebuild long strings in loops.
#include "text/jinja/vm.h"

#define SMALLEST_POOLED ((size_t)64)
#define FIRST_COLLECTION (256 * KIB)

// AddressSanitizer cannot see a use after collection inside a pool.
#ifdef __SANITIZE_ADDRESS__
#define LARGEST_POOLED 0
#else
#define LARGEST_POOLED (SMALLEST_POOLED << (HEAP_POOL_COUNT - 1))
#endif

static size_t pool_of(size_t size) {
    size_t pool = 0;
    while (SMALLEST_POOLED << pool < size) {
        pool++;
    }
    return pool;
}

static Object *take_new(Vm *vm, size_t size) {
    Heap *heap = &vm->heap;
    if (size_add(size, heap->arena.size + heap->large_size + heap->pins.length) >
        vm->limits.memory) {
        vm_fail(vm, "the limit of %zu MiB of working memory is reached", vm->limits.memory / MIB);
    }
    bool is_large = size > LARGEST_POOLED;
    Object *object = is_large ? budget_alloc(heap->arena.budget, size, vm->error)
                              : arena_alloc(&heap->arena, size, vm->error);
    if (!object) {
        vm_unwind(vm);
    }
    heap->large_size += is_large ? size : 0;
    return object;
}

static Object *take(Vm *vm, size_t size) {
    Object *object = NULL;
    if (size <= LARGEST_POOLED) {
        size_t pool = pool_of(size);
        size = SMALLEST_POOLED << pool;
        object = vm->heap.pools[pool];
        if (object) {
            vm->heap.pools[pool] = object->next;
            memset(object, 0, size);
        }
    }
    object = object ? object : take_new(vm, size);
    object->size = (uint32_t)size;
    return object;
}

static void give_back(Heap *heap, Object *object) {
    if (object->size > LARGEST_POOLED) {
        heap->large_size -= object->size;
        budget_free(object);
    } else {
        Object **pool = &heap->pools[pool_of(object->size)];
        object->next = *pool;
        *pool = object;
    }
}

static void pin(Vm *vm, Object *object) {
    Object **place = buffer_extend(&vm->heap.pins, sizeof(Object *));
    if (!place) {
        buffer_check(&vm->heap.pins, vm->error);
        vm_unwind(vm);
    }
    *place = object;
}

void *heap_alloc(Vm *vm, size_t size, size_t value_count) {
    Object *object = take(vm, size_round_up(size, sizeof(Object *)));
    object->value_count = (uint32_t)value_count;
    object->next = vm->heap.objects;
    vm->heap.objects = object;
    vm->heap.size += object->size;
    pin(vm, object);
    vm_spend(vm, 2 + size / 64);
    return object;
}

static Object *object_of(Value value) {
    return value.type >= TYPE_UNDEFINED ? value.object : NULL;
}

Value heap_pin(Vm *vm, Value value) {
    if (object_of(value)) {
        pin(vm, value.object);
    }
    return value;
}

static void mark(Object *object, Object **to_scan) {
    if (object && !object->is_frozen && !object->is_marked) {
        object->is_marked = true;
        object->next_to_scan = *to_scan;
        *to_scan = object;
    }
}

static void mark_reachable(Vm *vm) {
    Object *to_scan = NULL;
    mark(object_of(vm->output), &to_scan);
    Object **pins = (Object **)vm->heap.pins.bytes;
    for (size_t i = 0; i < vm->heap.pins.length / sizeof *pins; i++) {
        mark(pins[i], &to_scan);
    }
    while (to_scan) {
        const Object *object = to_scan;
        to_scan = object->next_to_scan;
        const Value *values = (const Value *)(object + 1);
        for (size_t i = 0; i < object->value_count; i++) {
            mark(object_of(values[i]), &to_scan);
        }
        vm->steps += 1 + object->value_count;
    }
}

static void sweep(Heap *heap) {
    for (Object **link = &heap->objects; *link;) {
        Object *object = *link;
        if (object->is_marked) {
            object->is_marked = false;
            link = &object->next;
        } else {
            *link = object->next;
            heap->size -= object->size;
            give_back(heap, object);
        }
    }
}

void heap_unpin(Vm *vm, size_t mark) {
    Heap *heap = &vm->heap;
    heap->pins.length = mark;
    if (heap->size > heap->collect_at + FIRST_COLLECTION) {
        mark_reachable(vm);
        sweep(heap);
        heap->collect_at = heap->size + size_min(heap->size, (vm->limits.memory - heap->size) / 4);
        vm->cursor = (StringCursor){0};
    }
}

void heap_freeze(Vm *vm) {
    Heap *heap = &vm->heap;
    while (heap->objects) {
        Object *object = heap->objects;
        heap->objects = object->next;
        object->is_frozen = true;
        object->next = heap->frozen;
        heap->frozen = object;
    }
    heap->size = 0;
    buffer_free(&heap->pins);
}

static void give_back_all(Heap *heap, Object *object) {
    while (object) {
        Object *next = object->next;
        give_back(heap, object);
        object = next;
    }
}

void heap_free(Heap *heap) {
    give_back_all(heap, heap->objects);
    give_back_all(heap, heap->frozen);
    arena_free(&heap->arena);
    buffer_free(&heap->pins);
}
