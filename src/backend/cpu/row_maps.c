// The towers' operations that need no product.
#include "backend/cpu/arithmetic.h"
#include "backend/cpu/towers.h"

#define ROWS_A_TASK 8

// With Abramowitz and Stegun's 7.1.26 for erfc, which is within 1.5e-7.
static float exact_gelu(float x) {
    static const float terms[] = {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F,
                                  0.254829592F};
    float z = fabsf(x) * (float)M_SQRT1_2;
    float t = 1 / (1 + 0.3275911F * z);
    float series = 0;
    for (size_t i = 0; i < COUNT_OF(terms); i++) {
        series = (series + terms[i]) * t;
    }
    float tail = 0.5F * series * power_of_two(-z * z * LOG2_E);
    return x * (x < 0 ? tail : 1 - tail);
}

static void bend(const Kernels *kernels, Curve curve, float *row, const float *factors,
                 size_t width) {
    if (curve == CURVE_GELU || curve == CURVE_SILU) {
        kernels->activate(row, row, factors, width,
                          curve == CURVE_GELU ? NONLINEAR_GELU : NONLINEAR_SILU);
        return;
    }
    if (curve == CURVE_RELU) {
        kernels->clamp(row, row, 0, INFINITY, width);
    }
    for (size_t i = 0; i < width; i++) {
        row[i] = (curve == CURVE_EXACT_GELU ? exact_gelu(row[i]) : row[i]) * factors[i];
    }
}

static void map_row(const Kernels *kernels, const RowMap *map, size_t row, const float *ones) {
    size_t width = map->width;
    const float *values = map->values + row * width;
    float *out = map->out + row * width;
    if (map->centres) {
        kernels->centre(out, values, width);
    } else if (out != values) {
        memcpy(out, values, width * sizeof *out);
    }
    if (map->offset) {
        kernels->add_scaled(out, map->offset, -1, width);
    }
    if (map->norm.epsilon > 0) {
        kernels->normalize(out, out, map->norm.weight, width, map->norm.epsilon);
    }
    if (map->bias) {
        kernels->add_scaled(out, map->bias, 1, width);
    }
    if (map->curve != CURVE_NONE || map->factors) {
        bend(kernels, map->curve, out,
             map->factors ? map->factors + row * map->factor_stride : ones, width);
    }
    if (map->factor != 0) {
        kernels->scale(out, out, map->factor, width);
    }
    if (map->bounds.low) {
        kernels->clamp(out, out, *map->bounds.low, *map->bounds.high, width);
    }
}

typedef struct {
    const Cpu *cpu;
    const RowMap *map;
} MapTasks;

static void map_some_rows(const void *context, size_t task, size_t worker) {
    const Cpu *cpu = ((const MapTasks *)context)->cpu;
    const RowMap *map = ((const MapTasks *)context)->map;
    float *ones = cpu_scratch(cpu, worker);
    for (size_t i = 0; map->curve != CURVE_NONE && !map->factors && i < map->width; i++) {
        ones[i] = 1;
    }
    size_t end = size_min(map->rows, (task + 1) * ROWS_A_TASK);
    for (size_t row = task * ROWS_A_TASK; row < end; row++) {
        map_row(cpu->kernels, map, row, ones);
    }
}

void cpu_map_rows(Backend *backend, const RowMap *map) {
    Cpu *cpu = cpu_of(backend);
    thread_pool_run(cpu->pool, size_div_up(map->rows, ROWS_A_TASK), map_some_rows,
                    &(MapTasks){cpu, map});
}

void cpu_rehearse_map(Backend *backend, const RowMap *map) {
    cpu_need_scratch(cpu_of(backend), map->width);
}

typedef struct {
    const Kernels *kernels;
    const RowMix *mix;
} MixTasks;

static void mix_row(const void *context, size_t row, size_t worker) {
    (void)worker;
    const Kernels *kernels = ((const MixTasks *)context)->kernels;
    const RowMix *mix = ((const MixTasks *)context)->mix;
    float *out = mix->out.values + row * mix->width;
    if (!mix->out.accumulate) {
        memset(out, 0, mix->width * sizeof *out);
    }
    for (size_t i = 0; i < mix->taps_each; i++) {
        Tap tap = mix->taps[row * mix->taps_each + i];
        kernels->add_scaled(out, mix->table + tap.row * mix->width, tap.weight, mix->width);
    }
}

void cpu_mix_rows(Backend *backend, const RowMix *mix) {
    Cpu *cpu = cpu_of(backend);
    thread_pool_run(cpu->pool, mix->rows, mix_row, &(MixTasks){cpu->kernels, mix});
}
