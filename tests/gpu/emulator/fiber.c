#include "gpu/emulator/fiber.h"

#include <stdint.h>
#include <sys/mman.h>

#include "base/checked.h"
#include "gpu/emulator/sanitizer.h"

#define STACK_SIZE (256 * KIB)
#define GUARD_SIZE (64 * KIB)

// The two ends of the latest switch.
static Fiber *left;
static Fiber *entered;

static void enter_body(void) {
    ENTER_STACK(NULL, &left->stack, &left->stack_size);
    entered->body();
}

#ifdef __x86_64__

#define SAVED_REGISTERS 6

// swapcontext makes a system call, which takes a hundred times as long.
void fiber_swap_stacks(void **from, void *to);
__asm__(".pushsection .text\n"
        ".globl fiber_swap_stacks\n"
        "fiber_swap_stacks:\n"
        "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi)\n"
        "  mov %rsi, %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "  ret\n"
        ".popsection");

static void prepare(Fiber *fiber) {
    // Stacks that all began at one offset in a page would evict each other from the cache.
    static size_t started;
    size_t stagger = started++ % 32 * 448;
    uintptr_t *top = (uintptr_t *)((char *)fiber->stack + fiber->stack_size - stagger);
    top[-1] = 0;
    top[-2] = (uintptr_t)enter_body;
    fiber->stack_pointer = top - 2 - SAVED_REGISTERS;
}

static void swap(Fiber *from, Fiber *to) {
    fiber_swap_stacks(&from->stack_pointer, to->stack_pointer);
}

#else

static void prepare(Fiber *fiber) {
    getcontext(&fiber->context);
    fiber->context.uc_stack.ss_sp = (void *)fiber->stack;
    fiber->context.uc_stack.ss_size = fiber->stack_size;
    makecontext(&fiber->context, enter_body, 0);
}

static void swap(Fiber *from, Fiber *to) {
    swapcontext(&from->context, &to->context);
}

#endif

bool fiber_start(Fiber *fiber, void (*body)(void)) {
    if (fiber->stack) {
        ALLOW_MEMORY(fiber->stack, fiber->stack_size);
    } else {
        char *memory = mmap(NULL, GUARD_SIZE + STACK_SIZE, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (memory == MAP_FAILED || mprotect(memory, GUARD_SIZE, PROT_NONE) != 0) {
            return false;
        }
        fiber->stack = memory + GUARD_SIZE;
        fiber->stack_size = STACK_SIZE;
    }
    fiber->body = body;
    prepare(fiber);
    return true;
}

void fiber_switch(Fiber *from, Fiber *to) {
    void *saved = NULL;
    left = from;
    entered = to;
    LEAVE_STACK(&saved, to->stack, to->stack_size);
    swap(from, to);
    ENTER_STACK(saved, &left->stack, &left->stack_size);
}
