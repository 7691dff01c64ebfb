#include "backend/cuda/kernels/compression.h"
#include "backend/cuda/kernels/softmax.cuh"
#include "backend/kv_codebook.h"

#define HEADS_WARPS (HEADS_THREADS / WARP_LANES)
#define MOST_STRIPS (WIDEST_HEAD / STRIP_COLUMNS)
// Any level times this is a finite F16.
#define LARGEST_SCALE 515.0F

using WideHead = Head<WIDEST_HEAD, 1>;

DEVICE uint32_t head_index() {
    return blockIdx.x * HEADS_WARPS + warp_index();
}

// A lane's part of a head: two adjacent columns of each strip. Those beyond the width are zeros.
struct MixedHead {
    uint32_t width;
    float numbers[2 * MOST_STRIPS];

    MEMBER static uint32_t column_of(uint32_t i) {
        return i / 2 * STRIP_COLUMNS + 2 * lane_index() + i % 2;
    }

    // Calls `visit(i)` for the numbers within the width, which are the same in all lanes.
    template <typename Visit> MEMBER void each(Visit visit) const {
#pragma unroll
        for (uint32_t i = 0; i < 2 * MOST_STRIPS; i++) {
            if (i / 2 * STRIP_COLUMNS < width) {
                visit(i);
            }
        }
    }

    MEMBER static MixedHead load(uint32_t width, const float *columns) {
        MixedHead head = {width, {}};
        head.each([&](uint32_t i) { head.numbers[i] = columns[column_of(i)]; });
        return head;
    }

    // The rotary pairs decide which columns of a Head a lane has. A warp may call this only once.
    MEMBER static MixedHead of(const CacheView &cache, const WideHead &head) {
        __shared__ float columns[HEADS_WARPS][WIDEST_HEAD];
        head.write(cache, cache.width, columns[warp_index()]);
        __syncwarp();
        return load(cache.width, columns[warp_index()]);
    }

    MEMBER void apply_signs() {
        each([&](uint32_t i) {
            bool negated = kv_signs(column_of(i) / 32) >> column_of(i) % 32 & 1;
            numbers[i] = negated ? -numbers[i] : numbers[i];
        });
    }

    MEMBER void cross_own(uint32_t distance) {
#pragma unroll
        for (uint32_t i = 0; i < 2 * MOST_STRIPS; i++) {
            if ((i & distance) == 0 && distance / 2 * STRIP_COLUMNS < width) {
                float sum = numbers[i] + numbers[i | distance];
                numbers[i | distance] = numbers[i] - numbers[i | distance];
                numbers[i] = sum;
            }
        }
    }

    MEMBER void hadamard() {
        cross_own(1);
#pragma unroll 1
        for (uint32_t distance = 1; distance < WARP_LANES; distance *= 2) {
            each([&](uint32_t i) {
                float other = __shfl_xor_sync(ALL_LANES, numbers[i], distance);
                numbers[i] = lane_index() & distance ? other - numbers[i] : numbers[i] + other;
            });
        }
#pragma unroll
        for (uint32_t distance = 2; distance <= MOST_STRIPS; distance *= 2) {
            cross_own(distance);
        }
    }

    MEMBER void mix() {
        apply_signs();
        hadamard();
    }

    // Keys and values carry the division by the width. A NaN stays.
    MEMBER uint16_t stored_scale(float scale) const {
        scale /= (float)width;
        return (uint16_t)pack_f16(scale > LARGEST_SCALE ? LARGEST_SCALE : scale, 0);
    }

    // Both write a slot's codes, from its line in the first strip on, and return its scale.
    MEMBER uint16_t encode_bytes(uint8_t *line) const {
        uint32_t largest = 0;
        each([&](uint32_t i) { largest = max(largest, __float_as_uint(fabsf(numbers[i]))); });
        uint16_t scale = stored_scale(__uint_as_float(__reduce_max_sync(ALL_LANES, largest)) / 127);
        float inverse = 1.0F / (widen_f16(scale) * (float)width);
        each([&](uint32_t i) {
            float level = fminf(fmaxf(numbers[i] * inverse, -127.0F), 127.0F);
            line[i / 2 * PAGE_SLOTS * STRIP_COLUMNS + column_of(i % 2)] =
                (uint8_t)(__float2int_rn(level) + KV_ZERO_LEVEL);
        });
        return scale;
    }

    MEMBER uint16_t encode_nibbles(uint8_t *line) const {
        float squares = 0;
        each([&](uint32_t i) { squares = fmaf(numbers[i], numbers[i], squares); });
        squares = warp_sum(squares);
        float to_levels = KV_LEVELS_A_DEVIATION / sqrtf(squares / (float)width + 0x1p-120F);
        float level_squares = 0;
        uint32_t both = 0;
        each([&](uint32_t i) {
            uint32_t index = kv_nearest_magnitude(fabsf(numbers[i]) * to_levels);
            level_squares += (float)(kv_magnitude(index) * kv_magnitude(index));
            both = both >> 4 | (index | (numbers[i] < 0 ? KV_SIGN_BIT : 0)) << 4;
            if (i % 2) {
                line[i / 2 * PAGE_SLOTS * STRIP_COLUMNS / 2 + lane_index()] = (uint8_t)both;
            }
        });
        return stored_scale(sqrtf(squares / warp_sum(level_squares)));
    }
};

DEVICE void compress_head(const CompressTask &task) {
    const CacheView &cache = task.store.cache;
    uint32_t index = head_index();
    if (index >= task.store.row_count * cache.heads * 2) {
        await_inputs();
        return;
    }
    uint32_t is_value = index % 2;
    NewHead<WIDEST_HEAD, 1> from(task.store, index / 2 / cache.heads, index / 2 % cache.heads,
                                 is_value);
    MixedHead head = MixedHead::of(cache, from.head);
    // As in F16: only a key keeps a NaN.
    head.each([&](uint32_t i) {
        float x = head.numbers[i];
        head.numbers[i] = x != x && !is_value ? x : fminf(fmaxf(x, -F16_LARGEST), F16_LARGEST);
    });
    head.mix();
    uint8_t *scales = from.layer + from.kv_head * coded_head_size(task.bits, cache.width) +
                      coded_half_offset(task.bits, cache.width, is_value);
    uint32_t bits = task.bits.of[is_value];
    uint8_t *line = scales + SCALES_BYTES + from.slot * STRIP_COLUMNS / 8 * bits;
    uint16_t scale = bits == 8 ? head.encode_bytes(line) : head.encode_nibbles(line);
    if (lane_index() == 0) {
        ((uint16_t *)scales)[from.slot] = scale;
    }
}

DEVICE void mix_query(const HeadMixTask &task) {
    const CacheView &cache = task.cache;
    size_t index = head_index();
    WideHead weights = WideHead::weights_of(cache, task.queries);
    await_inputs();
    if (index >= task.row_count * task.heads) {
        return;
    }
    WideHead query = WideHead::load(cache, task.queries.values + index * task.queries.stride);
    WideHead turns = WideHead::turns_of(cache, head_index() / task.heads);
    query.multiply(weights, query.norm_factor(cache, task.queries.epsilon));
    query.rotate(turns);
    MixedHead head = MixedHead::of(cache, query);
    head.mix();
    float *mixed = task.mixed + index * cache.width;
    head.each([&](uint32_t i) { mixed[head.column_of(i)] = head.numbers[i]; });
}

KERNEL(compress_kv, CompressTask, HEADS_THREADS, 4) {
    release_next();
    compress_head(task);
}

KERNEL(mix_queries, HeadMixTask, HEADS_THREADS, 4) {
    release_next();
    mix_query(task);
}

KERNEL(compress_and_mix, CompressMixTask, HEADS_THREADS, 4) {
    release_next();
    if (blockIdx.y == 0) {
        compress_head(task.compressed);
    } else {
        mix_query(task.mixed);
    }
}

// In place too: a lane writes only the columns that it has read.
KERNEL(unmix_results, HeadMixTask, HEADS_THREADS, 4) {
    release_next();
    await_inputs();
    size_t index = head_index();
    if (index >= task.row_count * task.heads) {
        return;
    }
    MixedHead head = MixedHead::load(task.cache.width, task.mixed + index * task.cache.width);
    head.hadamard();
    head.apply_signs();
    uint32_t size = task.cache.head_size;
    const float *gates = task.queries.values + index * task.queries.stride + size;
    head.each([&](uint32_t i) {
        uint32_t column = head.column_of(i);
        if (column < size) {
            float result = head.numbers[i];
            task.out[index * size + column] =
                task.queries.stride > size ? gated(result, gates[column]) : result;
        }
    });
}
