// Stacks that take turns on one thread.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifndef __x86_64__
#include <ucontext.h>
#endif

// A zeroed Fiber stands for the thread's own stack.
typedef struct {
#ifdef __x86_64__
    void *stack_pointer;
#else
    ucontext_t context;
#endif
    void (*body)(void);
    const void *stack;
    size_t stack_size;
} Fiber;

// The next switch to `fiber` enters `body`, which must not return. The stack is never freed.
bool fiber_start(Fiber *fiber, void (*body)(void));
void fiber_switch(Fiber *from, Fiber *to);
