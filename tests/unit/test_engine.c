// The engine must give each job what a plain loop over the model gives it alone.
#include <unistd.h>

#include "base/checked.h"
#include "base/gumbel.h"
#include "base/system.h"
#include "engine/engine.h"
#include "engine/penalties.h"
#include "engine/sampler.h"
#include "support/tiny_checkpoint.h"
#include "support/unit.h"

enum {
    MOST_PROMPT = 90,
    MOST_REPLY = 110,
    MOST_CHOICES = 3,
    TOP = 2,
};

typedef struct {
    size_t count;
    TokenScore chosen[MOST_REPLY];
    TokenScore top[MOST_REPLY][TOP];
    JobEventKind end;
} Trace;

typedef struct {
    JobRequest request;
    int32_t prompt[MOST_PROMPT];
    Trace expected_prompt;
    Trace expected[MOST_CHOICES];
} Task;

typedef struct {
    Budget budget;
    size_t withheld;
    Model *model;
    Engine *engine;
} Rig;

static const int32_t stop_tokens[] = {TINY_END_OF_TURN};
static TinyCheckpoint tiny;
static Task tasks[12];
static Error error;

static void load_model(Rig *rig, size_t prefill_size) {
    *rig = (Rig){0};
    budget_init(&rig->budget, GIB);
    ModelOptions options = {.threads = 1, .kv_bits = 32, .prefill_size = prefill_size};
    rig->model = model_load(&rig->budget, tiny.folder.text, &options, &(Log){0}, &error);
    assert_ok(rig->model, &error);
}

// Unless `room` is 0, the budget is left with what one sequence of that many tokens takes.
static void open_rig_with(Rig *rig, size_t prefill_size, size_t room, EngineOptions options) {
    load_model(rig, prefill_size);
    if (room > 0) {
        Engine *engine = engine_create(&rig->budget, rig->model, &options, &error);
        assert_ok(engine, &error);
        Sequence *sequence = sequence_create(rig->model, &error);
        assert_ok(sequence && sequence_reserve(sequence, room, &error), &error);
        rig->withheld = budget_left(&rig->budget);
        sequence_free(sequence);
        engine_free(engine);
        assert_ok(budget_charge(&rig->budget, rig->withheld, &error), &error);
    }
    rig->engine = engine_create(&rig->budget, rig->model, &options, &error);
    assert_ok(rig->engine && engine_start(rig->engine, &(Log){0}, &error), &error);
}

static void open_rig(Rig *rig, size_t prefill_size, size_t room) {
    open_rig_with(rig, prefill_size, room, (EngineOptions){0});
}

static void close_rig(Rig *rig) {
    engine_free(rig->engine);
    model_free(rig->model);
    assert_int_equal(atomic_load(&rig->budget.used), rig->withheld);
}

static void record(Trace *trace, const float *logits, int32_t token) {
    double normalizer;
    assert_ok(logprobs_normalizer(logits, TINY_VOCABULARY, &normalizer, &error), &error);
    logprobs_top(logits, TINY_VOCABULARY, normalizer, trace->top[trace->count], TOP);
    trace->chosen[trace->count++] = logprobs_score((TokenLogit){token, logits[token]}, normalizer);
}

static const float *feed(Rig *rig, Sequence *sequence, int32_t token) {
    float *logits = model_step(
        rig->model, &(Span){.sequence = sequence, .tokens = &token, .count = 1, .outputs = 1}, 1,
        &error);
    assert_ok(logits, &error);
    return logits;
}

// One token a step, with nothing shared, forked or paused.
static void generate_plainly(Rig *rig, Sampler *sampler, Task *task, size_t choice) {
    const JobRequest *request = &task->request;
    Sequence *sequence = sequence_create(rig->model, &error);
    Penalties penalties;
    assert_ok(sequence && penalties_init(&penalties, &rig->budget, &request->sampling, task->prompt,
                                         request->prompt_length, TINY_VOCABULARY, &error),
              &error);
    int32_t token = task->prompt[0];
    for (size_t i = 1; i < request->prompt_length; token = task->prompt[i++]) {
        const float *logits = feed(rig, sequence, token);
        if (choice == 0 && request->score_prompt) {
            record(&task->expected_prompt, logits, task->prompt[i]);
        }
    }
    Trace *trace = &task->expected[choice];
    trace->end = JOB_LENGTH;
    while (trace->count < request->max_tokens && trace->end == JOB_LENGTH) {
        const float *logits = feed(rig, sequence, token);
        float adjusted[TINY_VOCABULARY];
        memcpy(adjusted, logits, sizeof adjusted);
        penalties_apply(penalties_adjustments(&penalties), adjusted);
        uint64_t key = gumbel_key(request->sampling.seed, choice, sequence_length(sequence));
        PickRule rule = sampler_rule(&request->sampling, TINY_VOCABULARY);
        assert_ok(sampler_pick(sampler, rule, adjusted, key, &token, &error) &&
                      penalties_accept(&penalties, token, &error),
                  &error);
        record(trace, logits, token);
        trace->end = token == TINY_END_OF_TURN ? JOB_STOP_TOKEN : JOB_LENGTH;
    }
    penalties_free(&penalties);
    sequence_free(sequence);
}

static void invent_task(Task *task, size_t index) {
    static const LogitBias biases[] = {{7, 2}, {TINY_END_OF_TURN, 1}};
    Random random = {.seed = index};
    task->request = (JobRequest){
        .prompt = task->prompt,
        .prompt_length = index == 5 ? 1 : 2 + random_below(&random, MOST_PROMPT - 1),
        .max_tokens = index % 5 == 4 ? index / 5 : MOST_REPLY,
        .choices = MOST_CHOICES - index % MOST_CHOICES,
        .sampling = {.temperature = 1,
                     .top_p = 0.95F,
                     .repetition_penalty = index % 2 ? 1.3F : 1,
                     .frequency_penalty = index % 3 ? 0.5F : 0,
                     .biases = biases,
                     .bias_count = index % 3,
                     .seed = index},
        .stop_tokens = stop_tokens,
        .stop_token_count = COUNT_OF(stop_tokens),
        .logprobs = true,
        .top_logprobs = TOP,
        .score_prompt = index % 4 < 2,
    };
    for (size_t i = 0; i < task->request.prompt_length; i++) {
        task->prompt[i] = (int32_t)random_below(&random, TINY_VOCABULARY);
    }
}

static int set_up(void **state) {
    (void)state;
    tiny_checkpoint_create(&tiny);
    Rig rig;
    load_model(&rig, 1);
    Sampler *sampler = sampler_create(&rig.budget, TINY_VOCABULARY, &error);
    assert_ok(sampler, &error);
    for (size_t i = 0; i < COUNT_OF(tasks); i++) {
        invent_task(&tasks[i], i);
        for (size_t choice = 0; choice < tasks[i].request.choices; choice++) {
            generate_plainly(&rig, sampler, &tasks[i], choice);
        }
    }
    sampler_free(sampler);
    close_rig(&rig);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    tiny_checkpoint_remove(&tiny);
    return 0;
}

static Job *submit(Rig *rig, const JobRequest *request) {
    Job *job = engine_submit(rig->engine, request, &error);
    assert_ok(job, &error);
    return job;
}

static void check_token(const Trace *trace, size_t *read, const JobEvent *event) {
    assert_true(*read < trace->count);
    assert_memory_equal(&event->chosen, &trace->chosen[*read], sizeof event->chosen);
    assert_int_equal(event->top_count, TOP);
    assert_memory_equal(event->top, trace->top[*read], sizeof trace->top[0]);
    ++*read;
}

// Reads the job to its end, and frees it. The choices before `first` have been stopped.
static void check_job(Job *job, const Task *task, size_t first) {
    size_t prompt_read = 0;
    size_t read[MOST_CHOICES] = {0};
    size_t ended = 0;
    JobEvent event;
    while (job_next(job, INFINITY, &event, &error) != JOB_DONE) {
        assert_ok(event.kind != JOB_FAILED, &error);
        if (event.kind == JOB_PROMPT_TOKEN) {
            check_token(&task->expected_prompt, &prompt_read, &event);
            continue;
        }
        assert_int_equal(prompt_read, task->expected_prompt.count);
        assert_in_range(event.choice, first, task->request.choices - 1);
        const Trace *trace = &task->expected[event.choice];
        if (event.kind != JOB_LENGTH) {
            check_token(trace, &read[event.choice], &event);
        }
        if (event.kind != JOB_TOKEN) {
            assert_int_equal(event.kind, trace->end);
            assert_int_equal(read[event.choice], trace->count);
            ended++;
        }
    }
    assert_int_equal(ended, task->request.choices - first);
    assert_int_equal(job_next(job, 0, &event, &error), JOB_DONE);
    job_free(job);
}

// The newest job is read first, so the others must finish with nobody reading them.
static void check_together(size_t prefill_size, size_t room) {
    Rig rig;
    open_rig(&rig, prefill_size, room);
    Job *jobs[COUNT_OF(tasks)];
    for (size_t i = 0; i < COUNT_OF(tasks); i++) {
        jobs[i] = submit(&rig, &tasks[i].request);
    }
    for (size_t i = COUNT_OF(tasks); i-- > 0;) {
        check_job(jobs[i], &tasks[i], 0);
    }
    close_rig(&rig);
}

static void jobs_share_steps_unchanged(void **state) {
    (void)state;
    check_together(1, 0);
    check_together(7, 0);
    check_together(512, 0);
}

// The first job's three choices alone would need 330 tokens and their prompt.
static void pausing_is_invisible(void **state) {
    (void)state;
    check_together(7, 384);
    check_together(64, 384);
    check_together(512, TINY_CONTEXT);
}

static void cancelling_leaves_the_others_unchanged(void **state) {
    (void)state;
    Rig rig;
    open_rig(&rig, 7, 0);
    for (size_t i = 0; i < COUNT_OF(tasks); i += MOST_CHOICES) {
        Job *early = submit(&rig, &tasks[i + 1].request);
        Job *late = submit(&rig, &tasks[0].request);
        Job *kept = submit(&rig, &tasks[i].request);
        job_stop_choice(kept, 0); // It is the one that reads the prompt for the others.
        job_free(early);
        JobEvent event;
        while (job_next(late, INFINITY, &event, &error) == JOB_PROMPT_TOKEN) {
        }
        job_free(late);
        check_job(kept, &tasks[i], 1);
    }
    close_rig(&rig);
}

// Reads a job of one choice to its end, and frees it.
static JobEventKind last_event(Job *job, size_t *tokens) {
    JobEvent event;
    for (*tokens = 0; job_next(job, INFINITY, &event, &error) == JOB_TOKEN; ++*tokens) {
    }
    job_free(job);
    return event.kind;
}

static JobRequest endless(size_t prompt_length) {
    static const int32_t zeros[TINY_CONTEXT + 1];
    return (JobRequest){.prompt = zeros,
                        .prompt_length = prompt_length,
                        .max_tokens = SIZE_MAX,
                        .choices = 1,
                        .sampling = SAMPLING_NEUTRAL};
}

static void await_idle(Rig *rig) {
    for (EngineStats stats = {.active = 1}; stats.queued + stats.active + stats.paused > 0;) {
        usleep(1000);
        stats = engine_stats(rig->engine);
    }
}

static void only_what_cannot_fit_alone_fails(void **state) {
    (void)state;
    Rig rig;
    open_rig_with(&rig, 64, 320, (EngineOptions){.patience = 0.001});
    JobRequest growing = endless(200);
    JobRequest large = endless(500);
    size_t tokens;
    assert_int_equal(last_event(submit(&rig, &growing), &tokens), JOB_FAILED);
    assert_int_equal(error.code, ERROR_MEMORY);
    assert_in_range(tokens, 1, 121);
    await_idle(&rig);
    assert_int_equal(last_event(submit(&rig, &large), &tokens), JOB_FAILED);
    assert_int_equal(tokens, 0);
    await_idle(&rig);
    check_job(submit(&rig, &tasks[2].request), &tasks[2], 0);
    close_rig(&rig);
}

// The job takes all that is free each time it tries to begin, and gives it back.
static void a_job_that_tries_in_vain_takes_nothing_from_others(void **state) {
    (void)state;
    Rig rig;
    open_rig(&rig, 64, 320);
    JobRequest large = endless(500);
    Job *job = submit(&rig, &large);
    size_t size = budget_left(&rig.budget) / 4;
    for (double end = system_seconds() + 0.5; system_seconds() < end;) {
        assert_ok(budget_charge(&rig.budget, size, &error), &error);
        budget_refund(&rig.budget, size);
    }
    job_free(job);
    close_rig(&rig);
}

static void assert_refused(Rig *rig, JobRequest request, ErrorCode code, const char *start) {
    assert_null(engine_submit(rig->engine, &request, &error));
    assert_int_equal(error.code, code);
    assert_true(slice_starts_with(slice_of(error.message), start));
}

static void limits_are_clamped_or_refused(void **state) {
    (void)state;
    Rig rig;
    open_rig(&rig, 64, 0);
    size_t tokens;
    JobRequest request = endless(TINY_CONTEXT - 3);
    assert_int_equal(last_event(submit(&rig, &request), &tokens), JOB_LENGTH);
    assert_int_equal(tokens, 3);
    request = endless(TINY_CONTEXT);
    assert_refused(&rig, request, ERROR_CONTEXT_FULL, "prompt is too long");
    request.max_tokens = 0;
    assert_int_equal(last_event(submit(&rig, &request), &tokens), JOB_LENGTH);
    assert_int_equal(tokens, 0);

    assert_refused(&rig, endless(0), ERROR_INVALID, "prompt is empty");
    request = endless(1);
    request.prompt = &(int32_t){TINY_VOCABULARY};
    assert_refused(&rig, request, ERROR_INVALID, "prompt has token 300");
    request = endless(1);
    request.choices = ENGINE_MAX_CHOICES + 1;
    assert_refused(&rig, request, ERROR_INVALID, "n must be");
    request = endless(1);
    request.top_logprobs = ENGINE_MAX_TOP_LOGPROBS + 1;
    assert_refused(&rig, request, ERROR_INVALID, "top_logprobs");
    request = endless(1);
    request.sampling.bias_count = 1;
    request.sampling.biases = &(LogitBias){-1, 1};
    assert_refused(&rig, request, ERROR_INVALID, "logit_bias");
    request.sampling.biases = &(LogitBias){1, NAN};
    assert_refused(&rig, request, ERROR_INVALID, "logit_bias");
    close_rig(&rig);
}

static void shutting_down_fails_live_and_later_jobs(void **state) {
    (void)state;
    Rig rig;
    open_rig_with(&rig, 1, 0, (EngineOptions){.parallel = 1});
    JobRequest request = endless(1);
    request.choices = ENGINE_MAX_CHOICES;
    Job *ahead[32]; // Two million steps, of one row each.
    for (size_t i = 0; i < COUNT_OF(ahead); i++) {
        ahead[i] = submit(&rig, &request);
    }
    Job *job = submit(&rig, &tasks[0].request);
    JobEvent event;
    assert_int_equal(job_next(job, 0.001, &event, &error), JOB_WAITING);
    engine_shut_down(rig.engine);
    for (int repeat = 0; repeat < 2; repeat++) {
        assert_int_equal(job_next(job, INFINITY, &event, &error), JOB_FAILED);
        assert_int_equal(error.code, ERROR_CANCELLED);
    }
    assert_refused(&rig, request, ERROR_CANCELLED, "the engine is shutting down");
    job_free(job);
    for (size_t i = 0; i < COUNT_OF(ahead); i++) {
        job_free(ahead[i]);
    }
    close_rig(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(jobs_share_steps_unchanged),
        cmocka_unit_test(pausing_is_invisible),
        cmocka_unit_test(cancelling_leaves_the_others_unchanged),
        cmocka_unit_test(only_what_cannot_fit_alone_fails),
        cmocka_unit_test(a_job_that_tries_in_vain_takes_nothing_from_others),
        cmocka_unit_test(limits_are_clamped_or_refused),
        cmocka_unit_test(shutting_down_fails_live_and_later_jobs),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
