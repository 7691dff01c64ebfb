// Products with strips of any format. Each warp reads its operands straight from global memory.
#include "backend/cuda/kernels/host_tile.cuh"
#include "backend/encoding.h"
#include "base/small_floats.h"

#define WORD_ROW (STRIP * CODE_WORD)

// Of the formats whose scales are bytes.
DEVICE float byte_scale(const StripOperand &operand, const uint8_t *group, uint32_t output) {
    return operand.encoding == ENCODING_NVFP4 ? e4m3_to_f32(group[output])
                                              : e8m0_to_f32(group[output]);
}

DEVICE void read_scales(LaneWeights &weights, const StripOperand &operand, const uint8_t *group) {
    uint32_t first = Tile::first_lane_output();
    if (operand.encoding != ENCODING_AFFINE) {
#pragma unroll
        for (uint32_t i = 0; i < LANE_OUTPUTS; i++) {
            float scale = byte_scale(operand, group, first + i);
            weights.scales[i] = scale * E2M1_SCALE_FACTOR;
            weights.biases[i] = scale * E2M1_BIAS_FACTOR;
        }
    } else if (operand.scalar == SCALAR_F32) {
#pragma unroll
        for (uint32_t i = 0; i < LANE_OUTPUTS; i++) {
            weights.scales[i] = ((const float *)group)[first + i];
            weights.biases[i] = ((const float *)group)[STRIP + first + i];
        }
    } else {
        widen_scales(weights.scales, group + first * sizeof(uint16_t), operand.scalar);
        widen_scales(weights.biases, group + (STRIP + first) * sizeof(uint16_t), operand.scalar);
    }
}

DEVICE void add_field(LaneWeights &weights, uint32_t step, const uint8_t *run, CodeField field,
                      uint32_t place) {
    const uint8_t *from = run + field.word * WORD_ROW + Tile::first_lane_output() * CODE_WORD;
    uint32_t words[LANE_OUTPUTS];
    load_words(words, from);
    load_words(words + 4, from + 4 * CODE_WORD);
#pragma unroll
    for (uint32_t i = 0; i < LANE_OUTPUTS; i++) {
        weights.codes[i][step] |= (words[i] >> field.shift & field_mask(field)) << place;
    }
}

// Each of four bytes picks one of a table's sixteen.
DEVICE uint32_t look_up(const uint32_t table[4], uint32_t bytes) {
    uint32_t selectors = __byte_perm(bytes | bytes >> 4, 0, 0x20) & 0x7777;
    uint32_t is_high = (bytes >> 3 & EACH_BYTE) * 0xFF;
    return (__byte_perm(table[0], table[1], selectors) & ~is_high) |
           (__byte_perm(table[2], table[3], selectors) & is_high);
}

// A lane has fewer steps of a short block, and zeros for the rest.
DEVICE LaneWeights read_block(const StripTask &task, const StripOperand &operand,
                              const uint8_t *group, uint32_t column, uint32_t steps) {
    LaneWeights weights = {};
    read_scales(weights, operand, group);
#pragma unroll
    for (uint32_t i = 0; i < LANE_STEPS; i++) {
        if (i >= steps) {
            break;
        }
        uint32_t step = column / STEP_COLUMNS + Tile::quarter() * steps + i;
        const uint8_t *run =
            group + operand.codes_offset + step / RUN_STEPS * operand.bits * WORD_ROW;
        CodeField low = low_field(operand.bits, step % RUN_STEPS);
        add_field(weights, i, run, low, 0);
        if (low.bits < operand.bits) {
            add_field(weights, i, run, high_field(operand.bits, step % RUN_STEPS), low.bits);
        }
        if (operand.encoding != ENCODING_AFFINE) {
#pragma unroll
            for (uint32_t output = 0; output < LANE_OUTPUTS; output++) {
                weights.codes[output][i] = look_up(task.e2m1_codes, weights.codes[output][i]);
            }
        }
    }
    return weights;
}

DEVICE void add_integers(Tile &tile, const StripOperand &operand, const uint8_t *strip) {
    const EncodedRows &input = operand.input;
    uint32_t steps = input.block / (4 * STEP_COLUMNS);
    for (uint32_t column = 0, block = 0; column < input.columns; column += input.block, block++) {
        uint4 inputs[OCTETS];
        float2 scales[OCTETS][2];
#pragma unroll
        for (uint32_t octet = 0; octet < OCTETS; octet++) {
            const uint8_t *row = row_at(input, tile.rows.inputs[Tile::supplied_row(octet)]);
            const uint32_t *codes = (const uint32_t *)(row + column) + Tile::quarter() * steps;
            inputs[octet] = make_uint4(codes[0], steps > 1 ? codes[1] : 0, steps > 2 ? codes[2] : 0,
                                       steps > 2 ? codes[3] : 0);
        }
        const uint8_t *group = strip + column / operand.group * operand.group_size;
        LaneWeights weights = read_block(tile.task, operand, group, column % operand.group, steps);
#pragma unroll
        for (uint32_t octet = 0; octet < OCTETS; octet++) {
#pragma unroll
            for (uint32_t i = 0; i < 2; i++) {
                const uint8_t *row = row_at(input, tile.rows.inputs[Tile::summed_row(octet, i)]);
                scales[octet][i] = ((const float2 *)(row + input.scales_offset))[block];
            }
            tile.add_block(octet, weights, inputs[octet], scales[octet]);
        }
    }
}

DEVICE void read_column(float weights[LANE_OUTPUTS], const StripOperand &operand,
                        const uint8_t *strip, uint32_t column) {
    uint32_t first = Tile::first_lane_output();
    size_t at = (size_t)column * STRIP + first;
    if (operand.encoding == ENCODING_MXFP8) {
        const uint8_t *group = strip + column / operand.group * operand.group_size;
        const uint8_t *elements = group + operand.codes_offset + column % operand.group * STRIP;
#pragma unroll
        for (uint32_t i = 0; i < LANE_OUTPUTS; i++) {
            weights[i] = e4m3_to_f32(elements[first + i]) * byte_scale(operand, group, first + i);
        }
    } else if (operand.scalar == SCALAR_F32) {
#pragma unroll
        for (uint32_t i = 0; i < LANE_OUTPUTS; i++) {
            weights[i] = ((const float *)strip)[at + i];
        }
    } else {
        widen_scales(weights, strip + at * sizeof(uint16_t), operand.scalar);
    }
}

DEVICE void add_floats(Tile &tile, const StripOperand &operand, const uint8_t *strip) {
    for (uint32_t column = 0; column < operand.input.columns; column++) {
        float weights[LANE_OUTPUTS];
        read_column(weights, operand, strip, column);
#pragma unroll
        for (uint32_t i = 0; i < 2 * OCTETS; i++) {
            uint32_t row = tile.rows.inputs[Tile::summed_row(i / 2, i % 2)];
            float input = ((const float *)row_at(operand.input, row))[column];
            input = operand.rounds_inputs ? nearest_bf16(input) : input;
#pragma unroll
            for (uint32_t output = 0; output < LANE_OUTPUTS; output++) {
                float &sum = tile.sums[i / 2][i % 2][output];
                sum = fmaf(weights[output], input, sum);
            }
        }
    }
}

KERNEL(multiply_any_strips, StripTask, STRIP_THREADS, 2) {
    __shared__ TileRows rows;
    flush_denormals();
    await_inputs();
    release_next();
    Tile tile(task, rows);
    const StripOperand &operand = task.operands[Tile::half()];
    if (tile.warp_has_rows() && operand.input.block) {
        add_integers(tile, operand, tile.strip(Tile::half()));
    } else if (tile.warp_has_rows()) {
        add_floats(tile, operand, tile.strip(Tile::half()));
    }
    tile.write();
}
