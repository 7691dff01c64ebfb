// The state of one compilation or rendering: its limits, its heap, and the way out on failure.
//
// A template can fail in almost any operation, and nothing catches. So inside this folder a failure
// jumps straight back to vm_protect. Nothing leaks, because the Vm owns every allocation.
#pragma once

#include <setjmp.h>

#include "base/buffer.h"
#include "text/jinja/value.h"

// Begins every object. The `value_count` values that it refers to follow at once.
struct Object {
    Object *next;
    Object *next_to_scan;
    uint32_t size;
    uint32_t value_count;
    bool is_marked;
    bool is_frozen; // Never written to or collected again.
};

#define HEAP_POOL_COUNT 4

// A mark-and-sweep heap that collects only between statements. A new object is pinned until the
// statement that made it ends, so code that holds values in C variables needs no bookkeeping.
typedef struct {
    Arena arena; // Backs the pools.
    Object *pools[HEAP_POOL_COUNT];
    Object *objects;
    Object *frozen;
    Buffer pins;       // Of Object *.
    size_t large_size; // Bytes in objects too large for a pool.
    size_t size;       // Bytes in `objects`.
    size_t collect_at;
} Heap;

// Where the last character was found in a string that is not ASCII, to make walks by index linear.
typedef struct {
    Slice text;
    size_t count;
    size_t index;
    size_t offset;
} StringCursor;

typedef enum {
    JUMP_NONE,
    JUMP_BREAK,
    JUMP_CONTINUE,
} Jump;

struct Vm {
    Heap heap;
    JinjaLimits limits;
    uint64_t steps;
    int call_depth;
    Jump jump; // On its way to the innermost loop.
    uintptr_t stack_base;
    uint32_t line;
    time_t now;
    Value globals; // A list, in the order of the template's global names.
    Value output;
    StringCursor cursor;
    Buffer scratch; // For one conversion at a time.
    Error *error;
    jmp_buf exit;
};

void vm_init(Vm *vm, Budget *budget, JinjaLimits limits);
// Runs `work`, and gives false if it failed.
bool vm_protect(Vm *vm, void (*work)(Vm *vm, void *context), void *context, Error *error);
void vm_free(Vm *vm);

PRINTF_LIKE(2) _Noreturn void vm_fail(Vm *vm, const char *format, ...);
// For when `vm->error` is already filled in.
_Noreturn void vm_unwind(Vm *vm);
// Zeroed memory that is not collected, and lasts as long as the heap.
void *vm_alloc(Vm *vm, size_t size);
// The emptied scratch buffer, and later what was written to it, with a NUL after.
Buffer *vm_scratch(Vm *vm);
Slice vm_scratch_text(Vm *vm);

static inline void vm_spend(Vm *vm, size_t steps) {
    vm->steps += steps;
    if (vm->steps > vm->limits.steps) {
        vm_fail(vm, "the limit of %llu steps is reached", (unsigned long long)vm->limits.steps);
    }
}

// For bytes that are copied, compared or searched in bulk.
static inline void vm_spend_bytes(Vm *vm, size_t bytes) {
    vm_spend(vm, 1 + bytes / 16);
}

// Every recursive function calls this.
static inline void vm_check_stack(Vm *vm) {
    if (vm->stack_base - (uintptr_t)__builtin_frame_address(0) > JINJA_MAX_STACK) {
        vm_fail(vm, "nested too deeply for the limit of %zu KiB of stack", JINJA_MAX_STACK / KIB);
    }
}

// Zeroed and pinned. The object's `size` may be more than was asked for.
void *heap_alloc(Vm *vm, size_t size, size_t value_count);
// Keeps a value alive through this statement, although its holder may let go of it.
Value heap_pin(Vm *vm, Value value);
// Drops the pins made since heap_pin_mark gave `mark`, and may collect.
void heap_unpin(Vm *vm, size_t mark);
// Makes all present objects permanent and read-only. Other heaps may then refer to them.
void heap_freeze(Vm *vm);
void heap_free(Heap *heap);

static inline size_t heap_pin_mark(const Vm *vm) {
    return vm->heap.pins.length;
}
