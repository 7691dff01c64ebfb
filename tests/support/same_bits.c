#include "support/same_bits.h"

#include "base/checked.h"
#include "engine/logit_hash.h"
#include "support/unit.h"

#define GEMMA_SIZES                                                                              \
    "\"hidden_size\": 64, \"intermediate_size\": 64, \"head_dim\": 16, \"global_head_dim\": 32," \
    " \"num_attention_heads\": 2, \"num_key_value_heads\": 1, \"final_logit_softcapping\": 30"
#define GEMMA GEMMA_SIZES ", \"layer_types\": [\"sliding_attention\", \"full_attention\"]"

const Variant VARIANTS[VARIANT_COUNT] = {
    {VARIANT_CONFIG("qwen3", "\"hidden_size\": 64, \"intermediate_size\": 320, \"head_dim\": 96,"
                             " \"num_attention_heads\": 2, \"num_key_value_heads\": 1"),
     SCALAR_BF16, 4, 64, 16},
    {VARIANT_CONFIG("qwen2", "\"hidden_size\": 96, \"intermediate_size\": 160,"
                             " \"num_attention_heads\": 3, \"num_key_value_heads\": 1"),
     SCALAR_F16, 8, 32, 32},
    {VARIANT_CONFIG("llama", "\"hidden_size\": 44, \"intermediate_size\": 67, \"mlp_bias\": true,"
                             " \"num_attention_heads\": 2, \"num_key_value_heads\": 2"),
     SCALAR_BF16, 0, 0, 16},
    {VARIANT_CONFIG("gemma4_text",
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
    {VARIANT_CONFIG(
         "qwen3_5_moe_text",
         "\"hidden_size\": 64, \"head_dim\": 32, \"num_attention_heads\": 2, \"num_key_value_heads\": 1,"
         " \"layer_types\": [\"full_attention\", \"linear_attention\"], \"linear_num_key_heads\": 1,"
         " \"linear_num_value_heads\": 2, \"linear_key_head_dim\": 20, \"linear_value_head_dim\": 80,"
         " \"num_experts\": 3, \"num_experts_per_tok\": 2, \"moe_intermediate_size\": 32,"
         " \"shared_expert_intermediate_size\": 32"),
     SCALAR_BF16, 8, 32, 16},
};

static int32_t tokens[SUBJECT_SEQUENCES][SUBJECT_MOST_TOKENS];

static Model *load(Subject *subject, ModelOptions options) {
    Error error;
    options.kv_bits = subject->kv_bits;
    Model *model =
        model_load(&subject->budget, subject->checkpoint.folder.text, &options, &(Log){0}, &error);
    assert_ok(model, &error);
    return model;
}

static Sequence *start(Model *model, KvCoding coding) {
    Error error;
    Sequence *sequence = sequence_create_coded(model, coding, &error);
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
            assert_int_equal(logit_hash_add(0, logits, SUBJECT_VOCABULARY),
                             subject->expected[texts[i]][at]);
            logits += SUBJECT_VOCABULARY;
        }
    }
}

static Span next_span(const Subject *subject, Sequence *sequence, size_t text, size_t most_rows,
                      size_t most_outputs) {
    size_t length = sequence_length(sequence);
    size_t count = size_min(most_rows, subject->length - length);
    return (Span){.sequence = sequence,
                  .tokens = tokens[text] + length,
                  .count = count,
                  .outputs = size_min(count, most_outputs)};
}

void subject_read_in_chunks(Subject *subject, ModelOptions options, size_t length) {
    Model *model = load(subject, options);
    const ModelInfo *info = model_info(model);
    Sequence *sequence = start(model, subject->codings[0]);
    while (sequence_length(sequence) < size_min(length, subject->length)) {
        Span span = next_span(subject, sequence, 0, info->max_rows, info->max_outputs);
        step_and_compare(subject, model, &span, (size_t[]){0}, 1);
    }
    sequence_free(sequence);
    model_free(model);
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
    assert_ok(
        model_step(model,
                   &(Span){.sequence = *sequence, .tokens = others, .count = COUNT_OF(others)}, 1,
                   &error),
        &error);
    sequence_free(*sequence);
    *sequence = fork;
}

void subject_share_steps(Subject *subject, ModelOptions options, Random *random) {
    Model *model = load(subject, options);
    Sequence *sequences[SUBJECT_SEQUENCES];
    for (size_t i = 0; i < SUBJECT_SEQUENCES; i++) {
        sequences[i] = start(model, subject->codings[i]);
    }
    for (size_t count = 1; count > 0;) {
        Span spans[SUBJECT_SEQUENCES];
        size_t texts[SUBJECT_SEQUENCES];
        size_t first = random_below(random, SUBJECT_SEQUENCES);
        count = 0;
        for (size_t i = 0; i < SUBJECT_SEQUENCES; i++) {
            texts[count] = (first + i) % SUBJECT_SEQUENCES;
            size_t rows = random_below(random, 2) ? 1 : 1 + random_below(random, 120);
            spans[count] = next_span(subject, sequences[texts[count]], texts[count], rows,
                                     random_below(random, 11));
            count += spans[count].count > 0;
        }
        if (count > 0) {
            step_and_compare(subject, model, spans, texts, count);
        }
        if (count > 0 && random_below(random, 3) == 0) {
            fork_and_roll_back(subject, model, &sequences[texts[0]], random);
        }
    }
    for (size_t i = 0; i < SUBJECT_SEQUENCES; i++) {
        sequence_free(sequences[i]);
    }
    model_free(model);
}

enum {
    MOST_DRAFTS = 6, // More than a convolution's taps, and than a GPU's group of rows.
    MOST_CERTAIN = 40,
};

typedef struct {
    int32_t tokens[MOST_CERTAIN + MOST_DRAFTS];
    size_t rejected;
} Guesses;

// Most start with one token, as in decoding. A longer one is a prompt that follows a cached reply.
static Span drafted_span(const Subject *subject, Sequence *sequence, size_t text, Guesses *guesses,
                         Random *random, Random *wrong) {
    size_t certain = random_below(random, 5) ? 1 : 1 + random_below(random, MOST_CERTAIN);
    size_t drafts = random_below(random, MOST_DRAFTS + 1);
    Span span = next_span(subject, sequence, text, certain + drafts, 1 + drafts);
    span.drafts = span.count - size_min(span.count, certain);
    guesses->rejected = random_below(random, span.drafts + 1);
    memcpy(guesses->tokens, span.tokens, span.count * sizeof *span.tokens);
    for (size_t i = span.count - guesses->rejected; i < span.count; i++) {
        size_t shift = 1 + random_below(wrong, SUBJECT_VOCABULARY - 1);
        guesses->tokens[i] = (int32_t)(((size_t)guesses->tokens[i] + shift) % SUBJECT_VOCABULARY);
    }
    span.tokens = guesses->tokens;
    return span;
}

static void reject_and_compare(const Subject *subject, const Span *span, size_t text,
                               size_t rejected, const float *logits) {
    size_t end = sequence_length(span->sequence);
    for (size_t i = 0; i < span->outputs; i++) {
        uint64_t hash = logit_hash_add(0, logits + i * SUBJECT_VOCABULARY, SUBJECT_VOCABULARY);
        assert_int_equal(hash == subject->expected[text][end - span->outputs + i],
                         i < span->outputs - rejected);
    }
    sequence_reject(span->sequence, rejected);
    assert_int_equal(sequence_length(span->sequence), end - rejected);
}

// The fork must keep the drafts that stood, though the original has added them and saved others.
static void fork_and_overwrite(Model *model, Sequence **sequence) {
    Error error;
    Sequence *fork = sequence_fork(*sequence, &error);
    const int32_t others[3] = {0};
    Span span = {.sequence = *sequence, .tokens = others, .count = 3, .drafts = 2};
    assert_ok(fork && model_step(model, &span, 1, &error), &error);
    sequence_free(*sequence);
    *sequence = fork;
}

void subject_check_drafts(Subject *subject, ModelOptions options, size_t length,
                          uint64_t wrong_seed) {
    options.most_drafts = MOST_DRAFTS;
    Model *model = load(subject, options);
    Random random = {.seed = 7};
    Random wrong = {.seed = wrong_seed};
    Sequence *sequences[SUBJECT_SEQUENCES];
    for (size_t i = 0; i < SUBJECT_SEQUENCES; i++) {
        sequences[i] = start(model, subject->codings[i]);
    }
    while (true) {
        Span spans[SUBJECT_SEQUENCES];
        Guesses guesses[SUBJECT_SEQUENCES];
        size_t texts[SUBJECT_SEQUENCES];
        size_t count = 0;
        for (size_t i = 0; i < SUBJECT_SEQUENCES; i++) {
            if (sequence_length(sequences[i]) < size_min(length, subject->length)) {
                spans[count] =
                    drafted_span(subject, sequences[i], i, &guesses[count], &random, &wrong);
                texts[count++] = i;
            }
        }
        if (count == 0) {
            break;
        }
        Error error;
        const float *logits = model_step(model, spans, count, &error);
        assert_ok(logits, &error);
        for (size_t i = 0; i < count; logits += spans[i++].outputs * SUBJECT_VOCABULARY) {
            reject_and_compare(subject, &spans[i], texts[i], guesses[i].rejected, logits);
        }
        if (random_below(&random, 6) == 0) {
            fork_and_overwrite(model, &sequences[texts[0]]);
        }
    }
    for (size_t i = 0; i < SUBJECT_SEQUENCES; i++) {
        sequence_free(sequences[i]);
    }
    model_free(model);
}

static void record_plain_run(Subject *subject, ModelOptions options) {
    Model *model = load(subject, options);
    for (size_t text = 0; text < SUBJECT_SEQUENCES; text++) {
        Sequence *sequence = start(model, subject->codings[text]);
        for (size_t at = 0; at < subject->length;) {
            Error error;
            Span span = next_span(subject, sequence, text, 32, 32);
            const float *logits = model_step(model, &span, 1, &error);
            assert_ok(logits, &error);
            for (size_t i = 0; i < span.count; i++, at++) {
                // Rows that were all NaN, or all alike, would agree for no good reason.
                subject->expected[text][at] =
                    logit_hash_add(0, logits + i * SUBJECT_VOCABULARY, SUBJECT_VOCABULARY);
                assert_true(at == 0 ||
                            subject->expected[text][at] != subject->expected[text][at - 1]);
            }
        }
        sequence_free(sequence);
    }
    model_free(model);
}

void subject_create_coded(Subject *subject, const Variant *variant, const KvCoding *codings,
                          ModelOptions options, size_t length) {
    for (size_t i = 0; i < SUBJECT_SEQUENCES * SUBJECT_MOST_TOKENS; i++) {
        tokens[i / SUBJECT_MOST_TOKENS][i % SUBJECT_MOST_TOKENS] =
            (int32_t)(random_at(2, i) % SUBJECT_VOCABULARY);
    }
    tiny_checkpoint_create_from(&subject->checkpoint, variant->config, variant->type, variant->bits,
                                variant->group);
    budget_init(&subject->budget, 2 * GIB);
    subject->kv_bits = variant->kv_bits;
    memcpy(subject->codings, codings, sizeof subject->codings);
    subject->length = length;
    subject->grows_only = !strstr(variant->config, "layer_types");
    record_plain_run(subject, options);
}

void subject_create(Subject *subject, const Variant *variant, ModelOptions options, size_t length) {
    subject_create_coded(subject, variant, (KvCoding[SUBJECT_SEQUENCES]){KV_PLAIN}, options,
                         length);
}

void subject_remove(Subject *subject) {
    tiny_checkpoint_remove(&subject->checkpoint);
    assert_int_equal(atomic_load(&subject->budget.used), 0);
}
