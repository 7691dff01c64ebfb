// Times 4-bit products of real shapes on a card. Each step passes over copies of the weights that
// together outgrow its cache.
#include <stdio.h>

#include "base/checked.h"
#include "base/system.h"
#include "gpu/support/side.h"

#define MOST_ROWS 4096
#define MOST_COPIES 32
#define BYTES_A_STEP (400 * MIB)
#define CHOSEN 8

typedef struct {
    const char *name;
    size_t width;
    size_t inner;   // A projection's rows.
    size_t experts; // 0 is a projection, and 1 a dense MLP.
} Shape;

static const Shape SHAPES[] = {
    {"Gemma q, k, v", 2816, 8192, 0},    {"Gemma o", 4096, 2816, 0},
    {"Gemma router", 2816, 128, 0},      {"Gemma MLP", 2816, 2112, 1},
    {"Gemma experts", 2816, 704, 128},   {"Qwen delta input", 2048, 12288, 0},
    {"Qwen shared MLP", 2048, 512, 1},   {"Qwen experts", 2048, 512, 256},
    {"27B delta input", 5120, 16384, 0}, {"27B o", 6144, 5120, 0},
    {"27B MLP", 5120, 17408, 1},
};
static const size_t ROW_COUNTS[] = {1, 2, 4, 8, 16, 32, 64, 128, 512, MOST_ROWS};

typedef struct {
    Shape shape;
    Experts experts; // Its bank describes the other kinds of weights too.
    size_t copies;
    uint8_t *weights;
    Input input;
    float *scores;
    float *out;
} Case;

static void run_copy(Side *side, const Case *self, uint8_t *weights) {
    Experts experts = self->experts;
    GatedMlp mlp = {.gate = expert_matrix(&experts.bank, weights, EXPERT_GATE),
                    .up = expert_matrix(&experts.bank, weights, EXPERT_UP),
                    .down = expert_matrix(&experts.bank, weights, EXPERT_DOWN)};
    if (self->shape.experts == 0) {
        OPERATE(side, project, &(Projection){self->input, 1, {&mlp.gate}, .outputs = {self->out}});
    } else if (self->shape.experts == 1) {
        OPERATE(side, run_mlp, &mlp, &self->input, (Destination){self->out, true});
    } else {
        experts.bank.blocks = weights;
        OPERATE(side, route, &experts, NULL, self->scores, self->input.rows);
        OPERATE(side, run_experts, &experts, NULL, &self->input, (Destination){self->out, true});
    }
}

static void run_copies(Side *side, const void *context) {
    const Case *self = context;
    const ExpertBank *bank = &self->experts.bank;
    for (size_t i = 0; i < self->copies; i++) {
        run_copy(side, self, self->weights + i * bank->count * bank->block_size);
    }
}

static Case declare(Side *side, Shape shape, Random *random) {
    Case self = {shape, .experts = {.chosen = CHOSEN, .score_factor = 1, .renormalize = true}};
    ExpertBank *bank = &self.experts.bank;
    WeightFormat format = {ENCODING_AFFINE, SCALAR_BF16, 4, 64};
    for (size_t which = 0; which < (shape.experts ? EXPERT_MATRICES : 1); which++) {
        bool down = which == EXPERT_DOWN;
        bank->matrices[which] = (Matrix){format, down ? shape.width : shape.inner,
                                         .columns = down ? shape.inner : shape.width};
        bank->offsets[which] = bank->block_size;
        bank->block_size += side->backend->matrix_size(&bank->matrices[which]);
    }
    bank->count = size_max(shape.experts, 1);
    self.copies =
        size_min(MOST_COPIES, size_max(4, BYTES_A_STEP / (bank->count * bank->block_size)));
    self.weights = side_alloc(side, self.copies * bank->count * bank->block_size);
    size_t floats = MOST_ROWS * shape.width;
    const float *drawn = side_draw_floats(side, random, floats, 1);
    float *values = side_upload(side, drawn, floats * sizeof(float));
    self.input = (Input){values, MOST_ROWS, {values, 1e-6F}};
    self.scores = values;
    self.out = side_alloc(side, MOST_ROWS * size_max(shape.width, shape.inner) * sizeof(float));
    return self;
}

// Zeros would draw less power, and so run faster. Any bytes are valid codes, and these are valid
// scales too.
static void fill_weights(Side *side, const Case *self, Random *random) {
    size_t size = self->copies * self->experts.bank.count * self->experts.bank.block_size;
    uint32_t *words = side_alloc_host(side, MIB);
    for (size_t i = 0; i < MIB / sizeof *words; i++) {
        words[i] = ((uint32_t)random_next(random) & 0x81FF81FF) | 0x3A003A00;
    }
    side->backend->copy(side->backend, self->weights, words, MIB);
    for (size_t done = MIB; done < size; done *= 2) {
        side->backend->copy(side->backend, self->weights + done, self->weights,
                            size_min(done, size - done));
    }
}

// The second run captures the graph.
static double time_case(Side *side, const Case *self) {
    double best = 1e9;
    for (size_t run = 0; run < 5; run++) {
        double start = system_seconds();
        side_run(side, run_copies, self);
        double seconds = system_seconds() - start;
        best = seconds < best ? seconds : best;
    }
    return best / (double)self->copies;
}

static void time_shape(SideKind kind, Shape shape) {
    Random random = {.seed = 1};
    Side *side = side_open(kind);
    Case self = declare(side, shape, &random);
    side_rehearse(side, run_copies, &self);
    fill_weights(side, &self, &random);
    size_t used = shape.experts > 1 ? CHOSEN : 1;
    printf("%-16s", shape.name);
    double seconds[COUNT_OF(ROW_COUNTS)];
    for (size_t i = 0; i < COUNT_OF(ROW_COUNTS); i++) {
        self.input.rows = ROW_COUNTS[i];
        seconds[i] = time_case(side, &self);
        printf("%8.1f", seconds[i] * 1e6);
    }
    double weights = (double)(used * shape.width * shape.inner * (shape.experts ? 3 : 1));
    printf("%8.0f%8.0f\n", (double)(used * self.experts.bank.block_size) / seconds[0] / 1e9,
           2 * weights * MOST_ROWS / seconds[COUNT_OF(ROW_COUNTS) - 1] / 1e12);
    side_close(side);
}

int main(int argc, char **argv) {
    gpu_require_card();
    bool general = argc > 1 && strcmp(argv[1], "--general") == 0;
    printf("Microseconds for so many rows; GB/s for the fewest; TFLOP/s for the most\n%16s", "");
    for (size_t i = 0; i < COUNT_OF(ROW_COUNTS); i++) {
        printf("%8zu", ROW_COUNTS[i]);
    }
    printf("\n");
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        time_shape(general ? SIDE_GPU_GENERAL : SIDE_GPU, SHAPES[i]);
    }
    return 0;
}
