#include "text/jinja/vm.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>

void vm_init(Vm *vm, Budget *budget, JinjaLimits limits) {
    *vm = (Vm){
        .heap = {.arena = {.budget = budget}, .pins = {.budget = budget}},
        .limits = limits,
        .line = 1,
        .output = EMPTY_STRING,
        .scratch = {.budget = budget},
    };
}

static bool run(Vm *vm, void (*work)(Vm *vm, void *context), void *context) {
    vm->stack_base = (uintptr_t)__builtin_frame_address(0);
    if (setjmp(vm->exit)) {
        return false;
    }
    work(vm, context);
    return true;
}

// Numbers and dates must not follow the locale of a program that embeds the library.
bool vm_protect(Vm *vm, void (*work)(Vm *vm, void *context), void *context, Error *error) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain) {
        return error_from_errno(error, "cannot use the C locale");
    }
    locale_t outer = uselocale(plain);
    vm->error = error;
    bool ok = run(vm, work, context);
    uselocale(outer);
    freelocale(plain);
    return ok;
}

void vm_free(Vm *vm) {
    heap_free(&vm->heap);
    buffer_free(&vm->scratch);
}

void vm_fail(Vm *vm, const char *format, ...) {
    char message[sizeof vm->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    error_format(vm->error, ERROR_INVALID, "line %u: %s", vm->line, message);
    vm_unwind(vm);
}

void vm_unwind(Vm *vm) {
    longjmp(vm->exit, 1);
}

Buffer *vm_scratch(Vm *vm) {
    buffer_truncate(&vm->scratch, 0);
    return &vm->scratch;
}

Slice vm_scratch_text(Vm *vm) {
    if (!buffer_check(&vm->scratch, vm->error)) {
        vm_unwind(vm);
    }
    vm_spend(vm, vm->scratch.length);
    return buffer_slice(&vm->scratch);
}

void *vm_alloc(Vm *vm, size_t size) {
    void *memory = arena_alloc(&vm->heap.arena, size, vm->error);
    if (!memory) {
        vm_unwind(vm);
    }
    return memory;
}
