#include "support/engine_rig.h"

#include <unistd.h>

#include "base/checked.h"
#include "base/gumbel.h"
#include "base/random.h"
#include "engine/sampler.h"
#include "support/unit.h"

#define CONFIG(family, layers)                                                                 \
    "{\"model_type\": \"" family "\", \"vocab_size\": 300, \"max_position_embeddings\": 8192," \
    " \"hidden_size\": 32, \"intermediate_size\": 32, \"num_hidden_layers\": 2,"               \
    " \"num_attention_heads\": 2, \"num_key_value_heads\": 2, \"head_dim\": 32" layers "}"

static const char *const CONFIGS[KIND_COUNT] = {
    [KIND_PLAIN] = CONFIG("llama", ""),
    [KIND_WINDOW] =
        CONFIG("gemma4_text", ", \"layer_types\": [\"sliding_attention\", \"full_attention\"],"
                              " \"sliding_window\": 40, \"global_head_dim\": 32,"
                              " \"hidden_size_per_layer_input\": 0"),
    [KIND_RECURRENT] =
        CONFIG("qwen3_5_text", ", \"layer_types\": [\"linear_attention\", \"full_attention\"],"
                               " \"linear_num_key_heads\": 1, \"linear_num_value_heads\": 2,"
                               " \"linear_key_head_dim\": 32, \"linear_value_head_dim\": 64"),
};

TinyCheckpoint rig_checkpoints[KIND_COUNT];

int rig_set_up(void **state) {
    (void)state;
    for (ModelKind kind = 0; kind < KIND_COUNT; kind++) {
        tiny_checkpoint_create_from(&rig_checkpoints[kind], CONFIGS[kind], SCALAR_F32, 0, 0);
    }
    return 0;
}

int rig_tear_down(void **state) {
    (void)state;
    for (ModelKind kind = 0; kind < KIND_COUNT; kind++) {
        tiny_checkpoint_remove(&rig_checkpoints[kind]);
    }
    return 0;
}

void rig_load(Rig *rig, ModelKind kind, RigOptions options) {
    Error error;
    *rig = (Rig){0};
    budget_init(&rig->budget, GIB);
    ModelOptions model = {.threads = 1,
                          .kv_bits = options.kv_bits,
                          .device = options.device,
                          .gpu_layers = options.gpu_layers,
                          .prefill_size = options.prefill_size ? options.prefill_size : 64};
    rig->model =
        model_load(&rig->budget, rig_checkpoints[kind].folder.text, &model, &(Log){0}, &error);
    assert_ok(rig->model, &error);
}

static void count_warning(void *context, LogLevel level, const char *line) {
    (void)line;
    ((Rig *)context)->warnings += level == LOG_WARNING;
}

void rig_open(Rig *rig, ModelKind kind, RigOptions options) {
    Error error;
    rig_load(rig, kind, options);
    rig->engine = engine_create(&rig->budget, rig->model, &options.engine, &error);
    assert_ok(rig->engine && engine_start(rig->engine, &(Log){count_warning, rig}, &error), &error);
    if (options.room > 0) {
        rig->withheld =
            budget_left(&rig->budget) - model_host_sequence_cost(rig->model, options.room);
        assert_ok(budget_charge(&rig->budget, rig->withheld, &error), &error);
    }
}

void rig_close(Rig *rig) {
    engine_free(rig->engine);
    assert_int_equal(model_state_size(rig->model), 0);
    model_free(rig->model);
    assert_int_equal(atomic_load(&rig->budget.used), rig->withheld);
}

EngineStats rig_await_idle(Rig *rig) {
    while (true) {
        EngineStats stats = engine_stats(rig->engine);
        if (stats.queued + stats.active + stats.paused == 0) {
            return stats;
        }
        usleep(200);
    }
}

void invent_tokens(int32_t *tokens, size_t count, uint64_t seed) {
    for (size_t i = 0; i < count; i++) {
        tokens[i] = (int32_t)((i == 0 ? seed : random_at(seed, i)) % TINY_VOCABULARY);
    }
}

JobRequest rig_request(const int32_t *prompt, size_t length, size_t max_tokens) {
    return (JobRequest){.prompt = prompt,
                        .prompt_length = length,
                        .max_tokens = max_tokens,
                        .choices = 1,
                        .sampling = SAMPLING_NEUTRAL,
                        .logprobs = true};
}

bool read_answer(Job *job, size_t most, Answer *answer, Error *error) {
    *answer = (Answer){0};
    JobEvent event = {.kind = JOB_WAITING};
    while (most > 0 && event.kind != JOB_DONE && event.kind != JOB_FAILED) {
        if (job_next(job, INFINITY, &event, error) == JOB_TOKEN) {
            answer->tokens[event.choice][answer->counts[event.choice]++] = event.chosen;
            most--;
        }
    }
    answer->cached = job_progress(job).cached;
    job_free(job);
    return event.kind != JOB_FAILED;
}

Answer rig_ask(Rig *rig, Rig *cold, const JobRequest *request) {
    Error error;
    Answer answer;
    Job *job = engine_submit(rig->engine, request, &error);
    assert_ok(job && read_answer(job, SIZE_MAX, &answer, &error), &error);
    assert_int_equal(answer.counts[0], request->max_tokens);
    if (cold) {
        rig_check_answer(cold, request, &answer);
    }
    return answer;
}

static float *feed(Model *model, Sequence *sequence, const int32_t *tokens, size_t count) {
    Error error;
    float *logits = NULL;
    size_t rows = model_info(model)->max_rows;
    for (size_t done = 0; done < count; done += rows) {
        Span span = {.sequence = sequence,
                     .tokens = tokens + done,
                     .count = size_min(rows, count - done),
                     .outputs = 1};
        logits = model_step(model, &span, 1, &error);
        assert_ok(logits, &error);
    }
    return logits;
}

void rig_check_answer(Rig *cold, const JobRequest *request, const Answer *answer) {
    Error error;
    Sampler *sampler = sampler_create(&cold->budget, TINY_VOCABULARY, &error);
    assert_ok(sampler, &error);
    for (size_t choice = 0; choice < request->choices; choice++) {
        Sequence *sequence = sequence_create(cold->model, &error);
        assert_ok(sequence, &error);
        int32_t token;
        for (size_t i = 0; i < answer->counts[choice]; i++) {
            float *logits =
                i == 0 ? feed(cold->model, sequence, request->prompt, request->prompt_length)
                       : feed(cold->model, sequence, &token, 1);
            uint64_t key = gumbel_key(request->sampling.seed, choice, sequence_length(sequence));
            double normalizer = 0;
            assert_ok(sampler_pick(sampler, sampler_rule(&request->sampling, TINY_VOCABULARY),
                                   logits, key, &token, &error) &&
                          logprobs_normalizer(logits, TINY_VOCABULARY, &normalizer, &error),
                      &error);
            TokenScore expected = logprobs_score((TokenLogit){token, logits[token]}, normalizer);
            assert_memory_equal(&answer->tokens[choice][i], &expected, sizeof expected);
        }
        sequence_free(sequence);
    }
    sampler_free(sampler);
}
