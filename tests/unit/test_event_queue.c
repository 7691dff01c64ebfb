// Which events wake a reader that lets tokens gather.
#include "base/checked.h"
#include "engine/event_queue.h"
#include "support/unit.h"

static void only_tokens_in_quick_succession_gather(void **state) {
    (void)state;
    static const struct {
        double time;
        JobEventKind kind;
        bool wakes;
    } pushes[] = {
        {10.0, JOB_PROMPT_TOKEN, true}, {10.1, JOB_TOKEN, true}, {10.2, JOB_TOKEN, false},
        {11.0, JOB_TOKEN, false},       {11.2, JOB_TOKEN, true}, {11.3, JOB_STOP_TOKEN, true},
        {11.4, JOB_LENGTH, true},
    };
    Budget budget;
    budget_init(&budget, MIB);
    EventQueue queue;
    event_queue_init(&queue, &budget, 1);
    Error error;
    for (size_t i = 0; i < COUNT_OF(pushes); i++) {
        JobEvent event = {.kind = pushes[i].kind, .time = pushes[i].time, .choice = i};
        assert_ok(event_queue_push(&queue, &event, &error), &error);
        assert_int_equal(doorbell_wait(&queue.bell, 0), pushes[i].wakes);
    }
    JobEvent event;
    for (size_t i = 0; i < COUNT_OF(pushes); i++) {
        assert_int_equal(event_queue_pop(&queue, 0, &event, &error), pushes[i].kind);
        assert_int_equal(event.choice, i);
    }
    assert_int_equal(event_queue_pop(&queue, 0, &event, &error), JOB_WAITING);
    event_queue_free(&queue);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_tokens_in_quick_succession_gather)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
