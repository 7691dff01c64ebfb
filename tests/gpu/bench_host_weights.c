// Times feed-forward weights that stay in host memory, at the sizes of three published models: on
// the CPU alone for several numbers of threads, and behind a card for several numbers of rows.
// Usage: bench_host_weights [WORD [THREADS...]], for the models with WORD in their name
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/system.h"
#include "gpu/support/split.h"

// Together they are well beyond any cache.
#define MOST_LAYERS 24
#define MOST_ROWS ((size_t)4096)
#define SECONDS_A_CASE 0.08

typedef struct {
    const char *name;
    size_t width;
    size_t inner;
    size_t experts; // 1 for a dense MLP.
    size_t chosen;
    size_t layers;
    size_t bits;
} Shape;

static const Shape SHAPES[] = {
    {"Gemma-4-26B", 2816, 704, 128, 8, 6, 4},
    {"Qwen3.6-35B", 2048, 512, 256, 8, 6, 4},
    {"Qwen3.8-27B", 5120, 17408, 1, 1, MOST_LAYERS, 4},
    {"Qwen3.8-27B at 8 bits", 5120, 17408, 1, 1, 4, 8},
};

typedef struct {
    Experts layers[MOST_LAYERS];
    size_t count;
    const float *scores; // [MOST_ROWS][experts]
    size_t first_scores;
    Input input;
    Destination out;
} Stack;

static void run_stack(Side *side, const void *context) {
    const Stack *stack = context;
    for (const Experts *layer = stack->layers; layer < stack->layers + stack->count; layer++) {
        const ExpertBank *bank = &layer->bank;
        if (bank->count > 1) {
            const float *scores = stack->scores + stack->first_scores * bank->count;
            OPERATE(side, route, layer, NULL, scores, stack->input.rows);
            OPERATE(side, run_experts, layer, NULL, &stack->input, stack->out);
            continue;
        }
        GatedMlp mlp = {expert_matrix(bank, bank->blocks, EXPERT_GATE),
                        expert_matrix(bank, bank->blocks, EXPERT_UP),
                        expert_matrix(bank, bank->blocks, EXPERT_DOWN), layer->nonlinearity};
        OPERATE(side, run_mlp, &mlp, &stack->input, stack->out);
    }
}

static void draw_layers(Split *split, Shape shape, Experts layers[MOST_LAYERS]) {
    Random random = {.seed = 1};
    Experts experts = {.bank.count = shape.experts,
                       .nonlinearity = NONLINEAR_SILU,
                       .chosen = shape.chosen,
                       .score_factor = 1,
                       .renormalize = true};
    ExpertBank *bank = &experts.bank;
    for (size_t which = 0; which < EXPERT_MATRICES; which++) {
        bank->matrices[which] =
            (Matrix){.format = {ENCODING_AFFINE, SCALAR_BF16, shape.bits, 64},
                     .rows = which == EXPERT_DOWN ? shape.width : shape.inner,
                     .columns = which == EXPERT_DOWN ? shape.inner : shape.width,
                     .on_host = true};
    }
    host_bank_lay_out(split->host, bank);
    uint8_t *blocks = split_alloc_pinned(split, shape.layers * bank->count * bank->block_size);
    for (size_t which = 0; which < EXPERT_MATRICES; which++) {
        Matrix matrix = expert_matrix(bank, blocks, which);
        host_matrix_draw(split->host, &random, &matrix, 0.02F);
    }
    for (size_t i = 1; i < shape.layers * bank->count; i++) {
        memcpy(blocks + i * bank->block_size, blocks, bank->block_size);
    }
    for (size_t i = 0; i < shape.layers; i++) {
        bank->blocks = blocks + i * bank->count * bank->block_size;
        layers[i] = experts;
    }
}

static Stack stack_on(Side *side, Shape shape, const Experts layers[MOST_LAYERS], size_t rows) {
    Random random = {.seed = 2};
    size_t values = rows * shape.width;
    size_t scores = MOST_ROWS * shape.experts;
    Stack stack = {.input.rows = rows, .out = {side_alloc(side, values * sizeof(float)), true}};
    stack.count = shape.layers;
    memcpy(stack.layers, layers, shape.layers * sizeof *layers);
    stack.scores =
        side_upload(side, side_draw_floats(side, &random, scores, 1), scores * sizeof(float));
    stack.input.values =
        side_upload(side, side_draw_floats(side, &random, values, 1), values * sizeof(float));
    return stack;
}

static void time_rows(Side *side, Stack stack, size_t rows, const char *label) {
    stack.input.rows = rows;
    side_run(side, run_stack, &stack);
    size_t runs = 0;
    double start = system_seconds();
    do {
        stack.first_scores = ++runs * rows % (MOST_ROWS - rows + 1);
        side_run(side, run_stack, &stack);
    } while (system_seconds() < start + SECONDS_A_CASE);
    double seconds = (system_seconds() - start) / (double)(runs * stack.count);
    const Experts *layer = &stack.layers[0];
    const Matrix *gate = &layer->bank.matrices[EXPERT_GATE];
    size_t choices = rows * layer->chosen;
    double bytes = (double)(size_min(choices, layer->bank.count) * layer->bank.block_size);
    double operations = 6.0 * (double)(choices * gate->rows * gate->columns);
    printf("  %-28s %4zu rows %9.1f us a layer %6.1f GB/s %6.1f TOP/s\n", label, rows,
           seconds * 1e6, bytes / seconds * 1e-9, operations / seconds * 1e-12);
}

static void time_cpu(Shape shape, const Experts layers[MOST_LAYERS], size_t threads) {
    Side *cpu = side_open_cpu(NULL, threads);
    time_rows(cpu, stack_on(cpu, shape, layers, 1), 1, cpu->backend->description);
    side_close(cpu);
}

static void time_shape(Shape shape, char **threads) {
    printf("%s\n", shape.name);
    Split split = split_open(SIDE_GPU, NULL, 0, 0);
    Experts layers[MOST_LAYERS];
    draw_layers(&split, shape, layers);
    for (; *threads; threads++) {
        time_cpu(shape, layers, strtoul(*threads, NULL, 10));
    }
    Stack stack = stack_on(split.card, shape, layers, MOST_ROWS);
    side_rehearse(split.card, run_stack, &stack);
    split_reserve(&split);
    static const size_t ROWS[] = {1, 2, 8, 16, 17, 192, 193, 384, 385, 1024, 4096};
    for (size_t i = 0; i < COUNT_OF(ROWS); i++) {
        time_rows(split.card, stack, ROWS[i], "behind the card");
    }
    split_close(&split);
}

int main(int argc, char **argv) {
    gpu_require_card();
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        if (argc < 2 || strstr(SHAPES[i].name, argv[1])) {
            time_shape(SHAPES[i], argv + size_min(2, (size_t)argc));
        }
    }
    return 0;
}
