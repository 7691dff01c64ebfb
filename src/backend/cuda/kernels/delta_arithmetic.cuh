// The delta rule's arithmetic for heads of DELTA_HEAD. Stepping and scanning give the same bits
// because every sum of theirs is here. A warp holds a vector of a head as a Quad in each lane.
#pragma once

#include "backend/cuda/kernels/arithmetic.cuh"
#include "backend/cuda/kernels/delta_rule.h"

struct alignas(16) Quad {
    float at[4];
};

DEVICE Quad load_quad(const float *values, uint32_t index) {
    return ((const Quad *)values)[index];
}

DEVICE void store_quad(float *values, uint32_t index, Quad quad) {
    ((Quad *)values)[index] = quad;
}

// For a page, which this step does not read again. nvcc would split a plain store to one in four.
DEVICE void keep_quad(float *values, uint32_t index, Quad quad) {
    __stcs((float4 *)values + index, make_float4(quad.at[0], quad.at[1], quad.at[2], quad.at[3]));
}

DEVICE DeltaHeadState *head_state(const DeltaLayer &layer, uint8_t *page, uint32_t head) {
    return (DeltaHeadState *)(in_global(page) + layer.page_offset) + head;
}

// Of the block's value head.
DEVICE float *saved_draft(const DeltaLayer &layer, DeltaSaves saves, uint8_t *page,
                          uint32_t index) {
    size_t place = (size_t)index * layer.value_heads + blockIdx.y;
    return (float *)(in_global(page) + saves.offset) + place * saves.head_floats;
}

DEVICE uint32_t heads_a_key(const DeltaLayer &layer) {
    return layer.value_heads / layer.key_heads;
}

// Where a vector of a value head starts in a row.
DEVICE uint32_t first_channel(const DeltaLayer &layer, uint32_t head, uint32_t vector) {
    uint32_t index = vector == DELTA_VALUE ? head : head / heads_a_key(layer);
    return (vector * layer.key_heads + index) * DELTA_HEAD;
}

DEVICE float silu(float x) {
    return x * fast_reciprocal(1.0F + fast_exp2(x * -LOG2_E));
}

DEVICE float convolve(const float inputs[DELTA_GROUP], const float taps[DELTA_GROUP]) {
    float sum = inputs[0] * taps[0];
#pragma unroll
    for (int tap = 1; tap < DELTA_GROUP; tap++) {
        sum = fmaf(inputs[tap], taps[tap], sum);
    }
    return silu(sum);
}

DEVICE Quad convolve(const Quad inputs[DELTA_GROUP], const Quad taps[DELTA_GROUP]) {
    Quad out;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        float channel[] = {inputs[0].at[i], inputs[1].at[i], inputs[2].at[i], inputs[3].at[i]};
        float weights[] = {taps[0].at[i], taps[1].at[i], taps[2].at[i], taps[3].at[i]};
        out.at[i] = convolve(channel, weights);
    }
    return out;
}

DEVICE float dot(const float a[4], const float b[4]) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        sum = fmaf(a[i], b[i], sum);
    }
    return sum;
}

DEVICE float warp_dot(Quad a, Quad b) {
    return warp_sum(dot(a.at, b.at));
}

struct Gates {
    float decay;
    float strength;
};

DEVICE Gates gates_of(float step, float strength, float log_rate) {
    float softplus = step > 30 ? step : log1pf(expf(step));
    return {expf(-expf(log_rate) * softplus), nonlinear(strength, NONLINEAR_SIGMOID)};
}

// A token's products with the keys of its group. Those with later keys are 0.
struct Overlaps {
    float key[DELTA_GROUP];
    float query[DELTA_GROUP];
    float key_square;
    float query_square;
};

// As in DeltaFactors, for one surprise.
struct TokenFactors {
    float result;
    float recall;
    float answer;
};

// The recurrence within a group, run on factors instead of vectors. A lane follows one surprise.
struct Shares {
    float of_key[DELTA_GROUP] = {};
    float decay = 1;

    MEMBER TokenFactors add(uint32_t place, uint32_t surprise, Gates gates,
                            const Overlaps &overlaps) {
        float key_norm = fast_inverse_root(overlaps.key_square + DELTA_L2_EPSILON);
        float query_norm =
            fast_inverse_root((overlaps.query_square + DELTA_L2_EPSILON) * DELTA_HEAD);
        decay *= gates.decay;
#pragma unroll
        for (uint32_t j = 0; j < DELTA_GROUP; j++) {
            of_key[j] *= gates.decay;
        }
        float unknown = surprise == place ? 1.0F : -key_norm * dot(overlaps.key, of_key);
#pragma unroll
        for (uint32_t j = 0; j < DELTA_GROUP; j++) {
            of_key[j] = j == place ? gates.strength * key_norm * unknown : of_key[j];
        }
        return {query_norm * dot(overlaps.query, of_key), decay * key_norm, decay * query_norm};
    }
};

// A lane's rows of some columns of the matrix. Vectors meet it four rows at a time.
#define PART_QUADS (DELTA_PART_ROWS / 4)

DEVICE uint32_t part_index() {
    return lane_index() / (WARP_LANES / DELTA_PARTS);
}

DEVICE Quad load_part(const float *vector, uint32_t quad) {
    return load_quad(vector, quad * DELTA_PARTS + part_index());
}

template <int COLUMNS> struct Columns {
    float rows[DELTA_PART_ROWS][COLUMNS];

    // Continues the lane's sums, which start at 0. Those of the parts are then added as a
    // butterfly, at distances of 2, 1 and 4 parts.
    MEMBER void multiply(int quad, Quad vector, float sums[COLUMNS]) const {
#pragma unroll
        for (int i = 0; i < 4; i++) {
#pragma unroll
            for (int column = 0; column < COLUMNS; column++) {
                sums[column] = fmaf(rows[4 * quad + i][column], vector.at[i], sums[column]);
            }
        }
    }

    MEMBER void decay(int quad, const float factors[COLUMNS]) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
#pragma unroll
            for (int column = 0; column < COLUMNS; column++) {
                rows[4 * quad + i][column] *= factors[column];
            }
        }
    }

    // A part adds a group's keys in the order of `place ^ part`.
    MEMBER void add(int quad, Quad key, const float changes[COLUMNS]) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
#pragma unroll
            for (int column = 0; column < COLUMNS; column++) {
                float &entry = rows[4 * quad + i][column];
                entry = fmaf(key.at[i], changes[column], entry);
            }
        }
    }
};

DEVICE Quad norm_weights(const DeltaLayer &layer) {
    bool weighs = layer.norm_weight && layer.norm_epsilon > 0;
    return weighs ? load_quad(layer.norm_weight, lane_index()) : Quad{{1, 1, 1, 1}};
}

DEVICE Quad gated_norm(const DeltaLayer &layer, Quad result, Quad weights, Quad gates) {
    float mean_square = warp_dot(result, result) * (1.0F / DELTA_HEAD);
    float epsilon = layer.norm_epsilon;
    float factor = epsilon > 0 ? fast_inverse_root(mean_square + epsilon) : 1.0F;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        result.at[i] = result.at[i] * factor * (weights.at[i] * silu(gates.at[i]));
    }
    return result;
}
