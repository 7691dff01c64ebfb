// The same bits on a GPU, for models that lie wholly on it.
#include "base/checked.h"
#include "gpu/emulator/settings.h"
#include "gpu/support/side.h"
#include "support/same_bits.h"

// The heads of the large models, whose kernels are not those of small heads.
static const Variant WIDE_HEADS[] = {
    {VARIANT_CONFIG("gemma4_text",
                    "\"hidden_size\": 128, \"intermediate_size\": 192, \"head_dim\": 256,"
                    " \"global_head_dim\": 512, \"num_attention_heads\": 4,"
                    " \"num_key_value_heads\": 2, \"sliding_window\": 70,"
                    " \"layer_types\": [\"sliding_attention\", \"full_attention\"],"
                    " \"hidden_size_per_layer_input\": 0"),
     SCALAR_BF16, 4, 64, 16},
    {VARIANT_CONFIG("qwen3_5_text",
                    "\"hidden_size\": 128, \"intermediate_size\": 192, \"head_dim\": 256,"
                    " \"num_attention_heads\": 6, \"num_key_value_heads\": 1,"
                    " \"layer_types\": [\"linear_attention\", \"full_attention\"],"
                    " \"linear_num_key_heads\": 1, \"linear_num_value_heads\": 3,"
                    " \"linear_key_head_dim\": 128, \"linear_value_head_dim\": 128"),
     SCALAR_BF16, 4, 64, 16},
};

// A slow card takes only the first few, which have every operation between them.
static const Variant *const ALL_VARIANTS[] = {&WIDE_HEADS[0], &WIDE_HEADS[1], &VARIANTS[5],
                                              &VARIANTS[3],   &VARIANTS[0],   &VARIANTS[1],
                                              &VARIANTS[2],   &VARIANTS[4]};
#define FEW_VARIANTS 3

static Subject subjects[COUNT_OF(ALL_VARIANTS)];
static size_t subject_count;

static ModelOptions on_gpu(size_t prefill_size, bool general) {
    return (ModelOptions){.device = "cuda",
                          .threads = 1,
                          .context = 2048,
                          .prefill_size = prefill_size,
                          .general_kernels = general};
}

static void read_in_chunks(ModelOptions options, size_t slow_length) {
    for (size_t i = 0; i < subject_count; i++) {
        subject_read_in_chunks(&subjects[i], options, gpu_is_slow() ? slow_length : SIZE_MAX);
    }
}

// Single rows are replayed as a graph.
static void test_prefill_sizes(void **state) {
    (void)state;
    read_in_chunks(on_gpu(1, false), 5);
    read_in_chunks(on_gpu(7, false), 21);
    read_in_chunks(on_gpu(SUBJECT_MOST_TOKENS, false), SIZE_MAX);
    if (!gpu_is_slow()) {
        read_in_chunks(on_gpu(32, false), SIZE_MAX);
        read_in_chunks(on_gpu(512, false), SIZE_MAX);
    }
}

static void test_general_kernels(void **state) {
    (void)state;
    read_in_chunks(on_gpu(1, true), 2);
    read_in_chunks(on_gpu(200, true), SIZE_MAX);
}

static void test_shared_steps_forks_and_rollbacks(void **state) {
    (void)state;
    Random random = {.seed = 3};
    for (size_t i = 0; i < subject_count; i++) {
        subject_share_steps(&subjects[i], on_gpu(0, false), &random);
    }
}

static void test_rejected_drafts_leave_no_trace(void **state) {
    (void)state;
    for (size_t i = 0; i < subject_count; i++) {
        subject_check_drafts(&subjects[i], on_gpu(0, false), SIZE_MAX, 1);
    }
}

static int set_up(void **state) {
    (void)state;
    setenv(EMULATED_CARDS, "hopper", true);
    subject_count = gpu_is_slow() ? FEW_VARIANTS : COUNT_OF(subjects);
    for (size_t i = 0; i < subject_count; i++) {
        size_t length = gpu_is_slow() ? KV_PAGE_TOKENS + 9 : SUBJECT_MOST_TOKENS;
        subject_create(&subjects[i], ALL_VARIANTS[i], on_gpu(0, false), length);
    }
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    for (size_t i = 0; i < subject_count; i++) {
        subject_remove(&subjects[i]);
    }
    return 0;
}

// An argument picks tests by a pattern of their names.
int main(int argc, char **argv) {
    gpu_require_card();
    if (argc > 1) {
        cmocka_set_test_filter(argv[1]);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_prefill_sizes),
        cmocka_unit_test(test_general_kernels),
        cmocka_unit_test(test_shared_steps_forks_and_rollbacks),
        cmocka_unit_test(test_rejected_drafts_leave_no_trace),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
