// A token's logits depend on the checkpoint, the KV format and the tokens before it, and on nothing
// else. Each test computes them in another way and compares every row with one plain run.
#include "backend/cpu/kernels.h"
#include "base/random.h"
#include "engine/logit_hash.h"
#include "models/model.h"
#include "support/tiny_checkpoint.h"
#include "support/unit.h"

#define LENGTH ((size_t)1100) // Three segments of attention.
#define SEQUENCES 3
#define VOCABULARY 301

typedef struct {
    const char *config;
    ScalarType type;
    size_t bits;
    size_t group;
    size_t kv_bits;
} Variant;

#define CONFIG(family, sizes)                                                                  \
    "{\"model_type\": \"" family "\", \"vocab_size\": 301, \"max_position_embeddings\": 2048," \
    " \"num_hidden_layers\": 2, " sizes "}"

#define GEMMA_SIZES                                                                              \
    "\"hidden_size\": 64, \"intermediate_size\": 64, \"head_dim\": 16, \"global_head_dim\": 32," \
    " \"num_attention_heads\": 2, \"num_key_value_heads\": 1, \"final_logit_softcapping\": 30"
#define GEMMA GEMMA_SIZES ", \"layer_types\": [\"sliding_attention\", \"full_attention\"]"

static const Variant VARIANTS[] = {
    {CONFIG("qwen3", "\"hidden_size\": 64, \"intermediate_size\": 320, \"head_dim\": 96,"
                     " \"num_attention_heads\": 2, \"num_key_value_heads\": 1"),
     SCALAR_BF16, 4, 64, 16},
    {CONFIG("qwen2", "\"hidden_size\": 96, \"intermediate_size\": 160,"
                     " \"num_attention_heads\": 3, \"num_key_value_heads\": 1"),
     SCALAR_F16, 8, 32, 32},
    {CONFIG("llama", "\"hidden_size\": 44, \"intermediate_size\": 67, \"mlp_bias\": true,"
                     " \"num_attention_heads\": 2, \"num_key_value_heads\": 2"),
     SCALAR_BF16, 0, 0, 16},
    {CONFIG("gemma4_text",
            GEMMA ", \"sliding_window\": 600, \"attention_k_eq_v\": true,"
                  " \"enable_moe_block\": true, \"num_experts\": 20, \"top_k_experts\": 3,"
                  " \"moe_intermediate_size\": 32, \"hidden_size_per_layer_input\": 0"),
     SCALAR_BF16, 4, 64, 16},
    {"{\"model_type\": \"gemma4_text\", \"vocab_size\": 301, \"num_hidden_layers\": 3, " GEMMA_SIZES
     ","
     " \"layer_types\": [\"full_attention\", \"sliding_attention\", \"sliding_attention\"],"
     " \"sliding_window\": 37, \"num_kv_shared_layers\": 1, \"hidden_size_per_layer_input\": 24,"
     " \"vocab_size_per_layer_input\": 301}",
     SCALAR_F32, 0, 0, 32},
    {CONFIG(
         "qwen3_5_moe_text",
         "\"hidden_size\": 64, \"head_dim\": 32, \"num_attention_heads\": 2, \"num_key_value_heads\": 1,"
         " \"layer_types\": [\"full_attention\", \"linear_attention\"], \"linear_num_key_heads\": 1,"
         " \"linear_num_value_heads\": 2, \"linear_key_head_dim\": 20, \"linear_value_head_dim\": 80,"
         " \"num_experts\": 3, \"num_experts_per_tok\": 2, \"moe_intermediate_size\": 32,"
         " \"shared_expert_intermediate_size\": 32"),
     SCALAR_BF16, 8, 32, 16},
};

typedef struct {
    TinyCheckpoint checkpoint;
    size_t kv_bits;
    bool grows_only;                      // All its layers are full attention.
    uint64_t expected[SEQUENCES][LENGTH]; // A hash of each row.
} Subject;

static Subject subjects[COUNT_OF(VARIANTS)];
static int32_t tokens[SEQUENCES][LENGTH];
static Budget budget;

static Model *load(const Subject *subject, ModelOptions options) {
    Error error;
    options.kv_bits = subject->kv_bits;
    Model *model =
        model_load(&budget, subject->checkpoint.folder.text, &options, &(Log){0}, &error);
    assert_ok(model, &error);
    return model;
}

static Sequence *start(Model *model) {
    Error error;
    Sequence *sequence = sequence_create(model, &error);
    assert_ok(sequence, &error);
    return sequence;
}

// Span i continues text number texts[i].
static void step_and_compare(const Subject *subject, Model *model, const Span *spans,
                             const size_t *texts, size_t count) {
    Error error;
    const float *logits = model_step(model, spans, count, &error);
    assert_ok(logits, &error);
    for (size_t i = 0; i < count; i++) {
        size_t end = sequence_length(spans[i].sequence);
        for (size_t at = end - spans[i].outputs; at < end; at++) {
            assert_int_equal(logit_hash_add(0, logits, VOCABULARY),
                             subject->expected[texts[i]][at]);
            logits += VOCABULARY;
        }
    }
}

static Span next_span(Sequence *sequence, size_t text, size_t most_rows, size_t most_outputs) {
    size_t length = sequence_length(sequence);
    size_t count = size_min(most_rows, LENGTH - length);
    return (Span){sequence, tokens[text] + length, count, size_min(count, most_outputs)};
}

static void read_in_chunks(ModelOptions options, size_t length) {
    for (const Subject *subject = subjects; subject < subjects + COUNT_OF(subjects); subject++) {
        Model *model = load(subject, options);
        const ModelInfo *info = model_info(model);
        Sequence *sequence = start(model);
        while (sequence_length(sequence) < length) {
            Span span = next_span(sequence, 0, info->max_rows, info->max_outputs);
            step_and_compare(subject, model, &span, (size_t[]){0}, 1);
        }
        sequence_free(sequence);
        model_free(model);
    }
}

static void test_prefill_sizes(void **state) {
    (void)state;
    const size_t sizes[] = {1, 7, 512, LENGTH};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        read_in_chunks((ModelOptions){.prefill_size = sizes[i], .threads = 1}, LENGTH);
    }
}

// With one row and several threads, attention's segments go to different threads.
static void test_thread_counts(void **state) {
    (void)state;
    read_in_chunks((ModelOptions){.prefill_size = 1, .threads = 2}, LENGTH);
    read_in_chunks((ModelOptions){.prefill_size = 512, .threads = 3}, LENGTH);
    read_in_chunks((ModelOptions){.prefill_size = 29, .threads = 7}, LENGTH);
}

static void test_instruction_sets(void **state) {
    (void)state;
    const char *names[] = {"portable", "avx2", "avx512", "avx512-vnni"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        Error error;
        if (kernels_select(names[i], &error)) {
            read_in_chunks((ModelOptions){.isa = names[i], .prefill_size = 30},
                           i == 0 ? 540 : LENGTH);
            read_in_chunks((ModelOptions){.isa = names[i], .prefill_size = 1}, 70);
        }
    }
}

// Replaces a sequence by a fork of it, perhaps cut back, and has the original overwrite the page
// that they shared with other tokens.
static void fork_and_roll_back(const Subject *subject, Model *model, Sequence **sequence,
                               Random *random) {
    Error error;
    Sequence *fork = sequence_fork(*sequence, &error);
    assert_ok(fork, &error);
    size_t length = sequence_length(fork);
    size_t wanted = length - size_min(length, random_below(random, 20));
    // A window or a recurrent state may have to start again, and the test has to end.
    if (subject->grows_only || length < 100 || random_below(random, 100) == 0) {
        sequence_truncate(fork, wanted);
        assert_true(sequence_length(fork) == wanted ||
                    (!subject->grows_only && sequence_length(fork) == 0));
    }
    sequence_truncate(
        *sequence, length - size_min(length, random_below(random, 2) * random_below(random, 90)));
    const int32_t others[40] = {0};
    assert_ok(model_step(model, &(Span){*sequence, others, COUNT_OF(others), 0}, 1, &error),
              &error);
    sequence_free(*sequence);
    *sequence = fork;
}

static void share_steps(const Subject *subject, Random *random) {
    Model *model = load(subject, (ModelOptions){.threads = 2});
    Sequence *sequences[SEQUENCES];
    for (size_t i = 0; i < SEQUENCES; i++) {
        sequences[i] = start(model);
    }
    for (size_t count = 1; count > 0;) {
        Span spans[SEQUENCES];
        size_t texts[SEQUENCES];
        size_t first = random_below(random, SEQUENCES);
        count = 0;
        for (size_t i = 0; i < SEQUENCES; i++) {
            texts[count] = (first + i) % SEQUENCES;
            size_t rows = random_below(random, 2) ? 1 : 1 + random_below(random, 120);
            spans[count] =
                next_span(sequences[texts[count]], texts[count], rows, random_below(random, 11));
            count += spans[count].count > 0;
        }
        if (count > 0) {
            step_and_compare(subject, model, spans, texts, count);
        }
        if (count > 0 && random_below(random, 3) == 0) {
            fork_and_roll_back(subject, model, &sequences[texts[0]], random);
        }
    }
    for (size_t i = 0; i < SEQUENCES; i++) {
        sequence_free(sequences[i]);
    }
    model_free(model);
}

static void test_shared_steps_forks_and_rollbacks(void **state) {
    (void)state;
    Random random = {.seed = 3};
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        share_steps(&subjects[i], &random);
    }
    assert_int_equal(atomic_load(&budget.used), 0);
}

static void record_plain_run(Subject *subject) {
    Model *model = load(subject, (ModelOptions){.threads = 1});
    for (size_t text = 0; text < SEQUENCES; text++) {
        Sequence *sequence = start(model);
        for (size_t at = 0; at < LENGTH;) {
            Error error;
            Span span = next_span(sequence, text, 32, 32);
            const float *logits = model_step(model, &span, 1, &error);
            assert_ok(logits, &error);
            for (size_t i = 0; i < span.count; i++, at++) {
                // Rows that were all NaN, or all alike, would agree for no good reason.
                subject->expected[text][at] =
                    logit_hash_add(0, logits + i * VOCABULARY, VOCABULARY);
                assert_true(at == 0 ||
                            subject->expected[text][at] != subject->expected[text][at - 1]);
            }
        }
        sequence_free(sequence);
    }
    model_free(model);
}

static int set_up(void **state) {
    (void)state;
    budget_init(&budget, GIB);
    for (size_t i = 0; i < SEQUENCES * LENGTH; i++) {
        tokens[i / LENGTH][i % LENGTH] = (int32_t)(random_at(2, i) % VOCABULARY);
    }
    for (size_t i = 0; i < COUNT_OF(VARIANTS); i++) {
        Variant variant = VARIANTS[i];
        tiny_checkpoint_create_from(&subjects[i].checkpoint, variant.config, variant.type,
                                    variant.bits, variant.group);
        subjects[i].kv_bits = variant.kv_bits;
        subjects[i].grows_only = !strstr(variant.config, "layer_types");
        record_plain_run(&subjects[i]);
    }
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        tiny_checkpoint_remove(&subjects[i].checkpoint);
    }
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_prefill_sizes),
        cmocka_unit_test(test_thread_counts),
        cmocka_unit_test(test_instruction_sets),
        cmocka_unit_test(test_shared_steps_forks_and_rollbacks),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
