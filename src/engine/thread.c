#include "engine/thread.h"

#include <errno.h>

#include "base/checked.h"

#define STACK_SIZE MIB

bool thread_prepare(Thread *thread, Budget *budget, Error *error) {
    thread->budget = budget_charge(budget, STACK_SIZE, error) ? budget : NULL;
    return thread->budget != NULL;
}

bool thread_start(Thread *thread, void *(*run)(void *), void *argument, Error *error) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    errno = pthread_create(&thread->id, &attributes, run, argument);
    thread->has_started = errno == 0;
    pthread_attr_destroy(&attributes);
    return thread->has_started || error_from_errno(error, "cannot start a thread");
}

void thread_end(Thread *thread) {
    if (thread->has_started) {
        pthread_join(thread->id, NULL);
    }
    if (thread->budget) {
        budget_refund(thread->budget, STACK_SIZE);
    }
}
