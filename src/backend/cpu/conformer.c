// The audio tower's operations on neighbouring rows. They are a hundredth of its work, so plain C
// serves every instruction set.
#include "backend/cpu/arithmetic.h"
#include "backend/cpu/towers.h"

#define ROWS_A_TASK ((size_t)32)

static void unfold_window(const Unfolding *unfolding, size_t line, size_t place, float *out) {
    size_t channels = unfolding->channels;
    size_t channel_stride = unfolding->channels_first ? UNFOLDED_POINTS : 1;
    size_t point_stride = unfolding->channels_first ? 1 : channels;
    for (size_t point = 0; point < UNFOLDED_POINTS; point++) {
        // Before the first line or column, these wrap around to beyond the last.
        size_t y = 2 * line + point / UNFOLDED_SIDE - unfolding->pads_top;
        size_t x = 2 * place + point % UNFOLDED_SIDE - 1;
        bool is_inside = y < unfolding->height && x < unfolding->width;
        for (size_t i = 0; i < channels; i++) {
            out[point * point_stride + i * channel_stride] =
                is_inside ? unfolding->picture[(y * unfolding->width + x) * channels + i] : 0;
        }
    }
}

static void unfold_line(const void *context, size_t line, size_t worker) {
    (void)worker;
    const Unfolding *unfolding = context;
    size_t places = unfolding->width / 2;
    size_t window = UNFOLDED_POINTS * unfolding->channels;
    for (size_t place = 0; place < places; place++) {
        unfold_window(unfolding, line, place, unfolding->out + (line * places + place) * window);
    }
}

void cpu_unfold(Backend *backend, const Unfolding *unfolding) {
    thread_pool_run(cpu_of(backend)->pool, unfolding->lines, unfold_line, unfolding);
}

typedef struct {
    const Kernels *kernels;
    const GatedConvolution *convolution;
} ConvolutionTasks;

static void gate_row(const void *context, size_t row, size_t worker) {
    (void)worker;
    const ConvolutionTasks *tasks = context;
    size_t width = tasks->convolution->width;
    float *values = tasks->convolution->input + 2 * row * width;
    tasks->kernels->activate(values, values + width, values, width, NONLINEAR_SIGMOID);
}

static void convolve_row(const void *context, size_t row, size_t worker) {
    (void)worker;
    const GatedConvolution *convolution = context;
    size_t width = convolution->width;
    float *out = convolution->out + row * width;
    memset(out, 0, width * sizeof *out);
    for (size_t back = 0; back < size_min(convolution->taps, row + 1); back++) {
        const float *values = convolution->input + 2 * (row - back) * width;
        const float *weights = convolution->weights + (convolution->taps - 1 - back) * width;
        for (size_t i = 0; i < width; i++) {
            out[i] += values[i] * weights[i];
        }
    }
}

void cpu_convolve_gated(Backend *backend, const GatedConvolution *convolution) {
    Cpu *cpu = cpu_of(backend);
    thread_pool_run(cpu->pool, convolution->rows, gate_row,
                    &(ConvolutionTasks){cpu->kernels, convolution});
    thread_pool_run(cpu->pool, convolution->rows, convolve_row, convolution);
}

typedef struct {
    const Cpu *cpu;
    const LocalAttention *attention;
} LocalTasks;

// `at` is where the head starts within a row. The distances are summed side by side.
static void score_window(const LocalAttention *attention, const float *scales, size_t row,
                         size_t at, size_t count, float *scores) {
    size_t width = attention->heads * attention->head_size;
    for (size_t i = 0; i < attention->head_size; i++) {
        float query = attention->inputs[HEAD_QUERIES][row * width + at + i] * scales[i];
        for (size_t distance = 0; distance < count; distance++) {
            float key = attention->inputs[HEAD_KEYS][(row - distance) * width + at + i];
            float shift = attention->distance_keys[distance * width + at + i];
            scores[distance] += query * (key * attention->key_factor + shift);
        }
    }
}

// Returns the sum of the weights.
static float weigh_scores(float *scores, size_t count) {
    float largest = -INFINITY;
    for (size_t i = 0; i < count; i++) {
        largest = larger(scores[i], largest);
    }
    float total = 0;
    for (size_t i = 0; i < count; i++) {
        scores[i] = power_of_two((scores[i] - largest) * LOG2_E);
        total += scores[i];
    }
    return total;
}

static void attend_head(const LocalTasks *tasks, const float *scales, size_t row, size_t at) {
    _Static_assert(LOCAL_MAX_WINDOW <= STRIP, "the cap takes whole strips");
    const LocalAttention *attention = tasks->attention;
    const Kernels *kernels = tasks->cpu->kernels;
    size_t width = attention->heads * attention->head_size;
    size_t count = size_min(attention->window, row + 1);
    float scores[STRIP] = {0};
    score_window(attention, scales, row, at, count, scores);
    kernels->soft_cap(scores, STRIP, attention->cap);
    float total = weigh_scores(scores, count);
    float *out = attention->out + row * width + at;
    memset(out, 0, attention->head_size * sizeof *out);
    for (size_t distance = 0; distance < count; distance++) {
        kernels->add_scaled(out, attention->inputs[HEAD_VALUES] + (row - distance) * width + at,
                            scores[distance] / total, attention->head_size);
    }
}

static void attend_some_rows(const void *context, size_t task, size_t worker) {
    const LocalTasks *tasks = context;
    const LocalAttention *attention = tasks->attention;
    float *scales = cpu_scratch(tasks->cpu, worker);
    for (size_t i = 0; i < attention->head_size; i++) {
        scales[i] = attention->query_factor * (float)softplus(attention->query_scales[i]);
    }
    size_t end = size_min(attention->rows, (task + 1) * ROWS_A_TASK);
    for (size_t head = 0; head < attention->heads; head++) {
        for (size_t row = task * ROWS_A_TASK; row < end; row++) {
            attend_head(tasks, scales, row, head * attention->head_size);
        }
    }
}

void cpu_attend_locally(Backend *backend, const LocalAttention *attention) {
    Cpu *cpu = cpu_of(backend);
    thread_pool_run(cpu->pool, size_div_up(attention->rows, ROWS_A_TASK), attend_some_rows,
                    &(LocalTasks){cpu, attention});
}

void cpu_rehearse_local(Backend *backend, const LocalAttention *attention) {
    cpu_need_scratch(cpu_of(backend), attention->head_size);
}
