// Who gets rows and memory, and when. The test's own thread takes the steps, one at a time.
#include <math.h>
#include <unistd.h>

#include "base/checked.h"
#include "engine/scheduler.h"
#include "engine/step_plan.h"
#include "support/engine_rig.h"
#include "support/unit.h"

enum {
    MOST_JOBS = 48
};

typedef struct {
    Job *job;
    size_t tokens;
    size_t first_step; // In which it got its first token,
    size_t last_step;  // and its latest.
    size_t longest_gap;
} Ticket;

typedef struct {
    Rig rig;
    Doorbell bell;
    Admission admission;
    StateStore store;
    Scheduler *scheduler;
    size_t steps;
    Ticket tickets[MOST_JOBS];
    size_t count;
} Bench;

static Bench bench;
static Error error;
static int32_t prompt[RIG_CONTEXT];

static void open_bench(ModelKind kind, RigOptions options) {
    bench = (Bench){0};
    Rig *rig = &bench.rig;
    rig_load(rig, kind, options);
    doorbell_init(&bench.bell);
    admission_init(&bench.admission, &rig->budget, rig->model, &options.engine);
    assert_ok(state_store_init(&bench.store, &rig->budget, rig->model, &options.engine, &bench.bell,
                               &error),
              &error);
    bench.scheduler = scheduler_create(&bench.store, &bench.admission, &options.engine, &error);
    assert_ok(bench.scheduler, &error);
    if (options.room > 0) {
        rig->withheld =
            budget_left(&rig->budget) - model_host_sequence_cost(rig->model, options.room);
        assert_ok(budget_charge(&rig->budget, rig->withheld, &error), &error);
    }
}

static void close_bench(void) {
    scheduler_fail_all(bench.scheduler, &(Error){.code = ERROR_CANCELLED});
    for (size_t i = 0; i < bench.count; i++) {
        job_free(bench.tickets[i].job);
    }
    scheduler_free(bench.scheduler);
    state_store_free(&bench.store);
    admission_free(&bench.admission);
    doorbell_free(&bench.bell);
    rig_close(&bench.rig);
}

// NULL if it is refused.
static Ticket *try_prompt(size_t length, size_t max_tokens) {
    JobRequest request = rig_request(prompt, length, max_tokens);
    Job *job = job_create(&bench.rig.budget, model_info(bench.rig.model), &request, &error);
    assert_ok(job, &error);
    if (!admission_accept(&bench.admission, job, &error)) {
        assert_int_equal(error.code, ERROR_QUEUE_FULL);
        job_free(job);
        return NULL;
    }
    job_retain(job);
    scheduler_add(bench.scheduler, job);
    bench.tickets[bench.count] = (Ticket){.job = job};
    return &bench.tickets[bench.count++];
}

// Its first `shared` tokens are those of every other prompt, and the rest are its own.
static Ticket *add_sharing(size_t shared, size_t length, size_t max_tokens) {
    invent_tokens(prompt, shared, 0);
    invent_tokens(prompt + shared, length - shared, 1 + bench.count);
    Ticket *ticket = try_prompt(length, max_tokens);
    assert_ok(ticket, &error);
    return ticket;
}

static Ticket *add(size_t length, size_t max_tokens) {
    return add_sharing(0, length, max_tokens);
}

static void cancel(Ticket *ticket) {
    job_free(ticket->job);
    ticket->job = NULL;
}

static void read_tokens(Ticket *ticket) {
    JobEvent event;
    while (ticket->job && job_next(ticket->job, 0, &event, &error) != JOB_WAITING &&
           event.kind != JOB_DONE) {
        assert_ok(event.kind != JOB_FAILED, &error);
        if (event.kind == JOB_TOKEN) {
            ticket->first_step = ticket->tokens++ == 0 ? bench.steps : ticket->first_step;
            size_t gap = ticket->last_step ? bench.steps - ticket->last_step : 0;
            ticket->longest_gap = size_max(ticket->longest_gap, gap);
            ticket->last_step = bench.steps;
        }
    }
}

// False once there is no job.
static bool step(void) {
    double wake_time;
    assert_ok(scheduler_step(bench.scheduler, &wake_time, &error), &error);
    bench.steps++;
    for (size_t i = 0; i < bench.count; i++) {
        read_tokens(&bench.tickets[i]);
    }
    if (wake_time < INFINITY) {
        doorbell_wait(&bench.bell, wake_time);
    }
    return wake_time < INFINITY;
}

static EngineStats finish(void) {
    while (step()) {
    }
    return admission_stats(&bench.admission);
}

// Queues the prompts in order, and notes in which step of 16 rows each gets its first token.
static void count_steps(const size_t *lengths, size_t count, size_t *steps) {
    open_bench(KIND_PLAIN, (RigOptions){.prefill_size = 16});
    for (size_t i = 0; i < count; i++) {
        add(lengths[i], 1);
    }
    finish();
    for (size_t i = 0; i < count; i++) {
        steps[i] = bench.tickets[i].first_step;
    }
    close_bench();
}

static void a_short_prompt_passes_a_long_one(void **state) {
    (void)state;
    size_t steps[6] = {0};
    // The short ones take turns at half of a step, shortest first, and no row goes unused.
    count_steps((size_t[]){320, 24, 8}, 3, steps);
    assert_memory_equal(steps, ((size_t[]){22, 4, 1}), 3 * sizeof *steps);
    count_steps((size_t[]){319, 1}, 2, steps);
    assert_int_equal(steps[1], 1);
    // The oldest keeps its half however many are shorter, and equals go in order.
    count_steps((size_t[]){32, 8, 8, 8, 8, 8}, 6, steps);
    assert_int_equal(steps[0], 4);
    count_steps((size_t[]){64, 64, 64}, 3, steps);
    assert_memory_equal(steps, ((size_t[]){4, 8, 12}), 3 * sizeof *steps);
}

static void a_cached_prompt_counts_as_short(void **state) {
    (void)state;
    open_bench(KIND_PLAIN, (RigOptions){.prefill_size = 16});
    add_sharing(400, 400, 1);
    finish();
    add(320, 1);
    Ticket *cached = add_sharing(400, 404, 1);
    step();
    assert_int_equal(cached->tokens, 1);
    close_bench();
}

static void streams_flow_beside_a_long_prompt(void **state) {
    (void)state;
    open_bench(KIND_PLAIN, (RigOptions){.prefill_size = 1024});
    Ticket *stream = add(4, 1000);
    Ticket *reader = add(3000, 1);
    step();
    // Nothing is known yet of how long a shared step takes.
    size_t done = job_progress(reader->job).done;
    step();
    assert_int_equal(job_progress(reader->job).done, done + PACE_LEAST_ROWS);
    while (reader->tokens == 0) {
        step();
    }
    assert_int_equal(stream->tokens, bench.steps);
    close_bench();
}

static size_t count_rows(StepPlan *plan, Job **jobs, double seconds) {
    step_plan_clear(plan);
    step_plan_offer(plan, jobs[0]->choices);
    step_plan_offer(plan, jobs[1]->choices);
    step_plan_fill(plan);
    step_plan_note_time(plan, seconds);
    return plan->shape.prefill_rows;
}

// The model never runs, so the same short prompt stands for one after another.
static void short_prompts_get_steps_between_slow_ones(void **state) {
    (void)state;
    Rig rig;
    rig_load(&rig, KIND_PLAIN, (RigOptions){.prefill_size = 64});
    StepPlan plan;
    assert_ok(step_plan_init(&plan, &rig.budget, model_info(rig.model), &error), &error);
    Job *jobs[2];
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        JobRequest request = rig_request(prompt, i == 0 ? 1000 : 10, 1);
        jobs[i] = job_create(&rig.budget, model_info(rig.model), &request, &error);
        assert_ok(jobs[i], &error);
        jobs[i]->choices->sequence = sequence_create(rig.model, &error);
    }
    const double seconds[] = {0.1, 20, 0.1, 20, 0.1};
    const size_t expected[] = {64, 64, 10, 64, 10};
    for (size_t i = 0; i < COUNT_OF(seconds); i++) {
        assert_int_equal(count_rows(&plan, jobs, seconds[i]), expected[i]);
    }
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        sequence_free(jobs[i]->choices->sequence);
        job_free(jobs[i]);
    }
    step_plan_free(&plan);
    rig_close(&rig);
}

// Steps cost `fixed` seconds, and each row `row` seconds and more with its depth.
static void check_pace(double fixed, double row, size_t depth, double longest) {
    Pace pace = {0};
    for (int i = 0; i < 50; i++) {
        pace_note(&pace, (StepTime){.decode_rows = 1, .depth = 10, .seconds = fixed + row});
    }
    double seconds = 0;
    for (int i = 0; i < 20; i++) {
        size_t rows = pace_prefill_rows(&pace, 1, 1, depth);
        seconds = fixed + row + (double)rows * row * (1 + (double)depth / 2000);
        assert_true(seconds <= longest);
        pace_note(&pace, (StepTime){1, rows, (depth + rows / 2) * rows / (rows + 1), seconds});
        depth += rows;
    }
    assert_true(seconds >= 0.7 * longest);
}

static void shared_steps_close_in_on_their_aim_from_below(void **state) {
    (void)state;
    check_pace(0.005, 0.001, 0, 1.2 * PACE_SECONDS);
    check_pace(0.005, 0.001, 50000, 1.2 * PACE_SECONDS);
    check_pace(0.4, 0.02, 0, 1.2 * PACE_SLOWDOWN * 0.42);
}

static void more_streams_than_a_step_holds_take_turns(void **state) {
    (void)state;
    open_bench(KIND_PLAIN, (RigOptions){.prefill_size = 8});
    for (size_t i = 0; i < 24; i++) {
        add(1, 1000);
    }
    while (bench.steps < 30) {
        step();
    }
    for (size_t i = 0; i < 24; i++) {
        assert_int_equal(bench.tickets[i].tokens, 10);
        assert_int_equal(bench.tickets[i].longest_gap, 3);
    }
    Ticket *late = add(20, 1);
    while (bench.steps < 30 + 2 * 20) {
        step();
    }
    assert_int_equal(late->tokens, 1);
    close_bench();
}

static void the_queue_is_bounded_and_in_order(void **state) {
    (void)state;
    open_bench(KIND_PLAIN, (RigOptions){.engine = {.parallel = 2, .queue_size = 3}});
    for (size_t i = 0; i < 5; i++) {
        add(10 - i, 4);
    }
    assert_null(try_prompt(4, 4));
    step();
    EngineStats stats = admission_stats(&bench.admission);
    assert_true(stats.active == 2 && stats.queued == 3);
    assert_false(job_progress(bench.tickets[2].job).has_begun);
    assert_null(try_prompt(4, 4));

    cancel(&bench.tickets[3]);
    step();
    add(4, 4);
    assert_int_equal(finish().jobs_begun, 5);
    const size_t expected[] = {1, 1, 5, 0, 5, 9};
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        assert_int_equal(bench.tickets[i].first_step, expected[i]);
    }
    close_bench();
}

static void a_common_prefix_is_computed_once(void **state) {
    (void)state;
    for (ModelKind kind = 0; kind < KIND_COUNT; kind++) {
        open_bench(kind, (RigOptions){0});
        for (size_t i = 0; i < 6; i++) {
            add_sharing(301, 340 + i, 2);
        }
        EngineStats stats = finish();
        assert_int_equal(stats.cached_tokens, 5 * 301);
        assert_int_equal(stats.cache_hits, 5);
        close_bench();
    }
}

static void followers_take_over_from_a_cancelled_leader(void **state) {
    (void)state;
    for (ModelKind kind = 0; kind < KIND_COUNT; kind++) {
        open_bench(kind, (RigOptions){0});
        for (size_t i = 0; i < 3; i++) {
            add_sharing(301, 340, 2);
        }
        step();
        step();
        assert_int_equal(job_progress(bench.tickets[0].job).done, 128);
        cancel(&bench.tickets[0]);
        finish();
        assert_int_equal(job_progress(bench.tickets[1].job).cached, 128);
        assert_int_equal(job_progress(bench.tickets[2].job).cached, 301);
        close_bench();
    }
}

static void the_cache_is_evicted_before_anything_is_paused(void **state) {
    (void)state;
    for (ModelKind kind = 0; kind < KIND_COUNT; kind++) {
        open_bench(kind, (RigOptions){.room = 2000});
        for (size_t i = 0; i < 8; i++) {
            add(300, 1);
            finish();
            cancel(&bench.tickets[i]);
        }
        add(200, 200);
        add(200, 200);
        EngineStats stats = finish();
        assert_true(stats.evictions > 0 && stats.pauses == 0);
        close_bench();
    }
}

// The conversation reaches into the eighth of the memory that is kept for requests.
static void the_last_entry_outlasts_the_headroom(void **state) {
    (void)state;
    for (ModelKind kind = 0; kind < KIND_COUNT; kind++) {
        open_bench(kind, (RigOptions){.room = 4000});
        for (size_t length = 3500; length <= 3700; length += 100) {
            Ticket *turn = add_sharing(length, length, 2);
            finish();
            assert_true(length == 3500 || job_progress(turn->job).cached >= length - 101);
            cancel(turn);
        }
        close_bench();
    }
}

// Each entry has its own copy of the tokens and its own tables, however many pages it shares.
static void add_branches(size_t count) {
    for (size_t i = 0; i < count; i++) {
        Ticket *branch = add_sharing(2048, 2050, 1);
        finish();
        cancel(branch);
    }
}

static void a_full_cache_turns_no_request_away(void **state) {
    (void)state;
    open_bench(KIND_PLAIN, (RigOptions){.room = 4000});
    add_branches(MOST_JOBS - 2);
    add(4, 3800);
    step();
    add(4, 4);
    close_bench();
}

static void the_cap_counts_all_that_entries_hold(void **state) {
    (void)state;
    open_bench(KIND_PLAIN, (RigOptions){.engine.cache_memory = 2 * MIB});
    size_t before = budget_left(&bench.rig.budget);
    add_branches(MOST_JOBS);
    size_t held = before - budget_left(&bench.rig.budget);
    assert_in_range(held, MIB, 2 * MIB);
    assert_int_equal(finish().cache_bytes, held);
    close_bench();
}

static void the_newest_is_paused_and_goes_on(void **state) {
    (void)state;
    for (ModelKind kind = 0; kind < KIND_COUNT; kind++) {
        open_bench(kind, (RigOptions){.room = 900});
        Ticket *older = add(10, 600);
        Ticket *newer = add(10, 600);
        while (older->tokens < 599) {
            step();
        }
        EngineStats stats = admission_stats(&bench.admission);
        assert_true(stats.active == 1 && stats.paused == 1 && stats.pauses > 0);
        finish();
        assert_int_equal(older->longest_gap, 1);
        assert_int_equal(newer->tokens, 600);
        close_bench();
    }
}

static void the_oldest_waits_for_memory_that_requests_hold(void **state) {
    (void)state;
    open_bench(KIND_PLAIN, (RigOptions){.room = 900});
    Ticket *ticket = add(60, 200);
    step();
    size_t taken = budget_left(&bench.rig.budget);
    assert_ok(budget_charge(&bench.rig.budget, taken, &error), &error);
    // Its room is no longer there, so no more requests may take any.
    budget_refund(&bench.rig.budget, 8 * KIB);
    assert_null(try_prompt(4, 4));
    while (admission_stats(&bench.admission).paused == 0) {
        step();
    }
    step();
    assert_in_range(ticket->tokens, 1, 199);
    budget_refund(&bench.rig.budget, taken - 8 * KIB);
    finish();
    assert_int_equal(ticket->tokens, 200);
    close_bench();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_short_prompt_passes_a_long_one),
        cmocka_unit_test(a_cached_prompt_counts_as_short),
        cmocka_unit_test(streams_flow_beside_a_long_prompt),
        cmocka_unit_test(short_prompts_get_steps_between_slow_ones),
        cmocka_unit_test(shared_steps_close_in_on_their_aim_from_below),
        cmocka_unit_test(more_streams_than_a_step_holds_take_turns),
        cmocka_unit_test(the_queue_is_bounded_and_in_order),
        cmocka_unit_test(a_common_prefix_is_computed_once),
        cmocka_unit_test(followers_take_over_from_a_cancelled_leader),
        cmocka_unit_test(the_cache_is_evicted_before_anything_is_paused),
        cmocka_unit_test(the_last_entry_outlasts_the_headroom),
        cmocka_unit_test(a_full_cache_turns_no_request_away),
        cmocka_unit_test(the_cap_counts_all_that_entries_hold),
        cmocka_unit_test(the_newest_is_paused_and_goes_on),
        cmocka_unit_test(the_oldest_waits_for_memory_that_requests_hold),
    };
    return cmocka_run_group_tests(tests, rig_set_up, rig_tear_down);
}
