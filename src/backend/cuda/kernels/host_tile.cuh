// What both products with the CPU's strips share: a block's tile, its sums and their way out.
//
// A warp has one strip and half of the tile's rows. With g = lane / 4 and t = lane % 4, a lane
// holds outputs 8g to 8g + 7 of rows t and t + 4 of every eight. An integer dot product may take
// its terms in any order, so the lane supplies quarter t of a block's columns, as they are stored.
#pragma once

#include "backend/cpu/codes.h"
#include "backend/cuda/kernels/host_encoding.cuh"

#define WARP_ROWS (STRIP_TILE_ROWS / 2)
#define OCTETS (WARP_ROWS / 8)
#define LANE_OUTPUTS 8
#define LANE_STEPS 4
// Floats from one row to the next when the sums pass through shared memory.
#define SUMS_STRIDE (2 * STRIP + 4)

static_assert(STRIP_TILE_ROWS * SUMS_STRIDE * sizeof(float) <= STRIP_SHARED_SIZE);
static_assert(STRIP_THREADS == STRIP_TILE_ROWS && STRIP_THREADS == 2 * STRIP);

// One block of columns of a lane's outputs.
struct LaneWeights {
    uint32_t codes[LANE_OUTPUTS][LANE_STEPS];
    float scales[LANE_OUTPUTS];
    float biases[LANE_OUTPUTS];
};

struct TileRows {
    uint32_t inputs[STRIP_TILE_ROWS]; // Beyond the tile's count, the last is repeated.
    uint32_t outputs[STRIP_TILE_ROWS];
};

struct Tile {
    const StripTask &task;
    const TileRows &rows;
    uint32_t count;
    size_t weights_offset;
    float sums[OCTETS][2][LANE_OUTPUTS];

    MEMBER static uint32_t half() {
        return threadIdx.x / WARP_LANES % 2;
    }

    MEMBER static uint32_t first_row() {
        return threadIdx.x / (2 * WARP_LANES) * WARP_ROWS;
    }

    MEMBER static uint32_t quarter() {
        return threadIdx.x % 4;
    }

    MEMBER static uint32_t first_lane_output() {
        return threadIdx.x % WARP_LANES / 4 * LANE_OUTPUTS;
    }

    // The row whose codes the lane supplies.
    MEMBER static uint32_t supplied_row(uint32_t octet) {
        uint32_t g = threadIdx.x % WARP_LANES / 4;
        return first_row() + 8 * octet + g / 2 + g % 2 * 4;
    }

    MEMBER static uint32_t summed_row(uint32_t octet, uint32_t which) {
        return first_row() + 8 * octet + quarter() + 4 * which;
    }

    // A last strip without a neighbour is computed twice.
    MEMBER uint32_t strip_index(uint32_t which) const {
        uint32_t last = (task.outputs - 1) / STRIP;
        return task.gated ? blockIdx.y : min(2 * blockIdx.y + which, last);
    }

    MEMBER const uint8_t *strip(uint32_t which) const {
        const StripOperand &operand = task.operands[which];
        return operand.strips + weights_offset + (size_t)strip_index(which) * operand.strip_size;
    }

    MEMBER bool warp_has_rows() const {
        return first_row() < count;
    }

    MEMBER Tile(const StripTask &whole, TileRows &shared) : task(whole), rows(shared) {
        const RowSpans &spans = task.spans;
        uint32_t index = 0;
        uint32_t skipped = blockIdx.x * STRIP_TILE_ROWS;
        for (; skipped >= spans.at[index].count; index++) {
            skipped -= ((spans.at[index].count - 1) | (STRIP_TILE_ROWS - 1)) + 1;
        }
        count = min(spans.at[index].count - skipped, (uint32_t)STRIP_TILE_ROWS);
        weights_offset = index * spans.weights_stride;
        uint32_t hidden = spans.at[index].first + skipped + min(threadIdx.x, count - 1);
        uint32_t choice = spans.choices ? spans.choices[hidden] : hidden;
        uint32_t input = spans.choices ? choice / spans.chosen : hidden;
        shared.inputs[threadIdx.x] = task.gated ? input : hidden;
        shared.outputs[threadIdx.x] = task.gated ? hidden : choice;
        start_sums();
        __syncthreads();
    }

    MEMBER void start_sums() {
        const float *bias = task.operands[half()].bias;
#pragma unroll
        for (uint32_t i = 0; i < LANE_OUTPUTS; i++) {
            uint32_t output = strip_index(half()) * STRIP + first_lane_output() + i;
            float start = bias && output < task.outputs ? bias[output] : 0.0F;
#pragma unroll
            for (uint32_t octet = 0; octet < OCTETS; octet++) {
                sums[octet][0][i] = start;
                sums[octet][1][i] = start;
            }
        }
    }

    // The steps of the CPU's add_scaled_dots. `scales` are the RowScales of the lane's two rows.
    MEMBER void add_block(uint32_t octet, const LaneWeights &weights, uint4 inputs,
                          const float2 scales[2]) {
#pragma unroll
        for (uint32_t first = 0; first < LANE_OUTPUTS; first += 2) {
            const uint32_t *upper = weights.codes[first];
            const uint32_t *lower = weights.codes[first + 1];
            uint32_t front[4] = {upper[0], lower[0], upper[1], lower[1]};
            uint32_t back[4] = {upper[2], lower[2], upper[3], lower[3]};
            int32_t dots[4] = {INTEGER_MAGIC_BITS, INTEGER_MAGIC_BITS, INTEGER_MAGIC_BITS,
                               INTEGER_MAGIC_BITS};
            mma_u8_s8(dots, front, inputs.x, inputs.y);
            mma_u8_s8(dots, back, inputs.z, inputs.w);
#pragma unroll
            for (uint32_t i = 0; i < 4; i++) {
                uint32_t output = first + i / 2;
                float2 row = scales[i % 2];
                float dot = fmaf(__int_as_float(dots[i]), row.x, block_summary(row.x, 0).offset);
                float &sum = sums[octet][i % 2][output];
                sum = fmaf(dot, weights.scales[output], sum);
                sum = fmaf(row.y, weights.biases[output], sum);
            }
        }
    }

    MEMBER void share_sums(float *shared) const {
#pragma unroll
        for (uint32_t i = 0; i < 2 * OCTETS; i++) {
            const float *own = sums[i / 2][i % 2];
            uint32_t column = half() * STRIP + first_lane_output();
            float4 *to = (float4 *)(shared + summed_row(i / 2, i % 2) * SUMS_STRIDE + column);
            to[0] = make_float4(own[0], own[1], own[2], own[3]);
            to[1] = make_float4(own[4], own[5], own[6], own[7]);
        }
    }

    MEMBER void write_hidden(const float *shared) const {
        const uint32_t row_lanes = STRIP / QUANTIZED_A_THREAD;
        uint32_t lane_output = threadIdx.x % row_lanes * QUANTIZED_A_THREAD;
        uint32_t output = blockIdx.y * STRIP + lane_output;
        for (uint32_t first = 0; first < count; first += STRIP_THREADS / row_lanes) {
            uint32_t row = first + threadIdx.x / row_lanes;
            const float *gate = shared + row * SUMS_STRIDE + lane_output;
            float values[QUANTIZED_A_THREAD];
#pragma unroll
            for (uint32_t i = 0; i < QUANTIZED_A_THREAD; i++) {
                values[i] = nonlinear(gate[i], (Nonlinearity)task.nonlinearity) * gate[STRIP + i];
            }
            uint32_t real = row < count && output < task.outputs ? task.outputs - output : 0;
            uint32_t column = task.first_output + output;
            if (task.out.block) {
                write_quantized(task.out, rows.outputs[row], column, values, real > 0);
                continue;
            }
#pragma unroll
            for (uint32_t i = 0; i < QUANTIZED_A_THREAD; i++) {
                if (i < real) {
                    ((float *)row_at(task.out, rows.outputs[row]))[column + i] = values[i];
                }
            }
        }
    }

    // A thread a column. It reads several rows before it writes any, so that the reads overlap.
    MEMBER void write_results(const float *shared) const {
        const uint32_t together = 16;
        uint32_t output = blockIdx.y * 2 * STRIP + threadIdx.x;
        for (uint32_t first = 0; output < task.outputs && first < count; first += together) {
            float *places[together];
            float values[together];
#pragma unroll
            for (uint32_t i = 0; i < together; i++) {
                places[i] = (float *)row_at(task.out, rows.outputs[first + i]);
                places[i] += task.first_output + output;
                float sum = shared[(first + i) * SUMS_STRIDE + threadIdx.x];
                values[i] = task.accumulate ? *places[i] + sum : sum;
            }
#pragma unroll
            for (uint32_t i = 0; i < together; i++) {
                if (first + i < count) {
                    *places[i] = values[i];
                }
            }
        }
    }

    MEMBER void write() const {
        float *shared = (float *)shared_memory();
        __syncthreads();
        share_sums(shared);
        __syncthreads();
        if (task.gated) {
            write_hidden(shared);
        } else {
            write_results(shared);
        }
    }
};

// Eight 16-bit floats.
DEVICE void widen_scales(float out[LANE_OUTPUTS], const uint8_t *from, uint32_t scalar) {
    uint4 packed = *(const uint4 *)from;
    uint32_t pairs[4] = {packed.x, packed.y, packed.z, packed.w};
#pragma unroll
    for (uint32_t i = 0; i < LANE_OUTPUTS; i++) {
        uint16_t half = (uint16_t)(pairs[i / 2] >> i % 2 * 16);
        out[i] = scalar == SCALAR_F16 ? widen_f16(half) : bf16_to_f32(half);
    }
}

DEVICE void load_words(uint32_t out[4], const uint8_t *from) {
    uint4 words = *(const uint4 *)from;
    out[0] = words.x;
    out[1] = words.y;
    out[2] = words.z;
    out[3] = words.w;
}
