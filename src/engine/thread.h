// A thread whose stack is counted against a budget.
#pragma once

#include "base/budget.h"

// A zeroed one was never prepared.
typedef struct {
    Budget *budget;
    bool has_started;
    pthread_t id;
} Thread;

// Charges for the stack, so that a plan can count it before the thread runs.
bool thread_prepare(Thread *thread, Budget *budget, Error *error);
bool thread_start(Thread *thread, void *(*run)(void *), void *argument, Error *error);
// Waits for it if it was started, and refunds the stack.
void thread_end(Thread *thread);
