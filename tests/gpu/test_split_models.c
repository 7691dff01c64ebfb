// Models that are split between the CPU and the GPU keep their bits, and their plans.
#include <stdio.h>

#include "apus.h"
#include "base/checked.h"
#include "gpu/support/side.h"
#include "support/same_bits.h"

#define LENGTH 70

static ModelOptions split_options(size_t layers, size_t spill) {
    return (ModelOptions){.device = "cuda",
                          .threads = 2,
                          .context = 256,
                          .gpu_layers = layers,
                          .has_gpu_spill = true,
                          .gpu_spill = spill};
}

static Model *load(Subject *subject, ModelOptions options) {
    Error error;
    Model *model =
        model_load(&subject->budget, subject->checkpoint.folder.text, &options, &(Log){0}, &error);
    assert_ok(model, &error);
    return model;
}

static void keep_bits(const Variant *variant, ModelOptions options) {
    static Subject subject;
    subject_create(&subject, variant, options, LENGTH);
    subject_share_steps(&subject, options, &(Random){.seed = 5});
    options.stream_experts = true;
    options.threads = 1;
    subject_read_in_chunks(&subject, options, LENGTH);
    if (!subject.grows_only) {
        subject_check_drafts(&subject, options, gpu_is_slow() ? 16 : LENGTH, 1);
    }
    options.prefill_size = 3;
    subject_read_in_chunks(&subject, options, 12);
    subject_remove(&subject);
}

static void test_first_layers_on_the_cpu(void **state) {
    (void)state;
    for (size_t i = 0; i < VARIANT_COUNT; i++) {
        keep_bits(&VARIANTS[i], split_options(1, 0));
    }
}

// Of a model with experts, one bank is on the card and the other is streamed.
static void test_weights_on_the_host(void **state) {
    (void)state;
    for (size_t i = 0; i < VARIANT_COUNT; i++) {
        keep_bits(&VARIANTS[i], split_options(0, 1));
    }
}

// Sequences of several codings share steps: across both sides, beside float32, and beside a window.
static void test_compressed_kv(void **state) {
    (void)state;
    static const KvCoding codings[SUBJECT_SEQUENCES] = {KV_K8V4, KV_PLAIN, KV_K8V4};
    static const size_t variants[] = {0, 1, 3};
    static Subject subject;
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        ModelOptions options = split_options(i == 0, 0);
        subject_create_coded(&subject, &VARIANTS[variants[i]], codings, options, LENGTH);
        subject_share_steps(&subject, options, &(Random){.seed = 5});
        subject_remove(&subject);
    }
}

static void fill_context(Model *model) {
    static const int32_t tokens[256];
    const ModelInfo *info = model_info(model);
    Error error;
    Sequence *sequence = sequence_create(model, &error);
    assert_ok(sequence, &error);
    while (sequence_length(sequence) < info->context) {
        size_t count = size_min(info->max_rows, info->context - sequence_length(sequence));
        assert_ok(model_step(
                      model,
                      &(Span){.sequence = sequence, .tokens = tokens, .count = count, .outputs = 1},
                      1, &error),
                  &error);
    }
    sequence_free(sequence);
}

// The plan's peak is then the limit, which a full context reaches and does not pass.
static void test_the_plan_is_the_peak(void **state) {
    (void)state;
    static Subject subject;
    for (size_t i = 0; i < VARIANT_COUNT; i++) {
        ModelOptions options = split_options(i % 2, i % 3);
        options.prefill_size = 32;
        options.context = 130;
        subject_create(&subject, &VARIANTS[i], options, 1);
        Model *model = load(&subject, options);
        options.gpu_memory_limit = size_round_up(model_info(model)->gpu_memory_peak, MIB);
        model_free(model);
        model = load(&subject, options);
        fill_context(model);
        size_t peak = atomic_load(&model_gpu_budget(model)->peak);
        size_t planned = model_info(model)->gpu_memory_peak;
        assert_in_range(peak, planned - planned / 50, planned);
        model_free(model);
        subject_remove(&subject);
    }
}

static void test_a_step_has_no_more_sequences_than_planned(void **state) {
    (void)state;
    static Subject subject;
    subject_create(&subject, &VARIANTS[0], split_options(1, 0), 1);
    Model *model = load(&subject, split_options(1, 0));
    Error error;
    Span spans[256];
    size_t count = model_info(model)->max_spans + 1;
    assert_in_range(count, 2, COUNT_OF(spans));
    const int32_t token = 1;
    for (size_t i = 0; i < count; i++) {
        spans[i] = (Span){.sequence = sequence_create(model, &error), .tokens = &token, .count = 1};
    }
    assert_null(model_step(model, spans, count, &error));
    assert_non_null(strstr(error.message, "sequences"));
    assert_ok(model_step(model, spans, count - 1, &error), &error);
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(sequence_length(spans[i].sequence), i + 1 < count);
        sequence_free(spans[i].sequence);
    }
    model_free(model);
    subject_remove(&subject);
}

#define LOG_SIZE 2048

static void append_line(void *context, ApusLogLevel level, const char *line) {
    (void)level;
    size_t length = strlen(context);
    snprintf((char *)context + length, LOG_SIZE - length, "%s\n", line);
}

static void test_the_library_takes_a_placement(void **state) {
    (void)state;
    TinyCheckpoint tiny;
    tiny_checkpoint_create(&tiny);
    char log[LOG_SIZE] = "";
    ApusModelOptions options = {.size = sizeof options,
                                .log = append_line,
                                .log_context = log,
                                .device = "cuda",
                                .gpu_layers = 1,
                                .gpu_memory_limit = 1000 * MIB,
                                .gpu_general_kernels = 1};
    ApusModel *model;
    assert_int_equal(apus_model_open(tiny.folder.text, &options, &model), APUS_OK);
    apus_model_close(model);
    assert_non_null(strstr(log, "the GPU for 1 of"));
    assert_non_null(strstr(log, "general kernels"));
    assert_non_null(strstr(log, "the limit 1000 MiB"));
    options.gpu_memory_limit = MIB;
    assert_int_equal(apus_model_open(tiny.folder.text, &options, &model), APUS_ERROR_MEMORY);
    options.device = "cuda:1000";
    assert_int_equal(apus_model_open(tiny.folder.text, &options, &model), APUS_ERROR_DEVICE);
    tiny_checkpoint_remove(&tiny);
}

// An argument picks tests by a pattern of their names.
int main(int argc, char **argv) {
    gpu_require_card();
    if (argc > 1) {
        cmocka_set_test_filter(argv[1]);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_first_layers_on_the_cpu),
        cmocka_unit_test(test_compressed_kv),
        cmocka_unit_test(test_the_plan_is_the_peak),
        cmocka_unit_test(test_a_step_has_no_more_sequences_than_planned),
        cmocka_unit_test(test_weights_on_the_host),
        cmocka_unit_test(test_the_library_takes_a_placement),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
