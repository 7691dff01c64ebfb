// Attention in which every row sees every row, in F16 on any card's tensor cores. A warp keeps its
// queries, scores and sums in registers, and folds the tiles of keys from left to right.
#include "backend/cuda/kernels/arithmetic.cuh"
#include "backend/cuda/kernels/towers.h"

#define LARGEST_HALF 65504.0F

enum {
    ROLE_QUERIES,
    ROLE_KEYS,
    ROLE_VALUES
};

DEVICE uint16_t *stored_row(const TwoWayStore &store, uint32_t head, uint32_t role, uint32_t row) {
    return store.halves +
           ((size_t)(head * TWO_WAY_ROLES + role) * store.rows + row) * store.columns;
}

// One head on its way into the store.
struct ArrivingHead {
    const float *values;
    const float *weight;
    const float *turns; // NULL if it does not turn.
    uint32_t size;
    uint32_t section;
    float factor;

    MEMBER void find_factor(float epsilon) {
        float squares = 0;
        for (uint32_t column = lane_index(); column < size; column += WARP_LANES) {
            squares = fmaf(values[column], values[column], squares);
        }
        factor = inverse_rms(warp_sum(squares), size, epsilon);
    }

    MEMBER float normed(uint32_t column) const {
        return values[column] * factor * (weight ? weight[column] : 1.0F);
    }

    MEMBER float turned(uint32_t column) const {
        uint32_t pairs = section / 2;
        bool is_first = (column < section ? column : column - section) < pairs;
        uint32_t first = is_first ? column : column - pairs;
        float other = is_first ? -normed(first + pairs) : normed(first);
        return fmaf(other, turns[first + pairs], normed(column) * turns[first]);
    }

    // Large values saturate, and a NaN stays.
    MEMBER float stored(uint32_t column) const {
        if (column >= size) {
            return 0;
        }
        float value = turns ? turned(column) : normed(column);
        return fabsf(value) > LARGEST_HALF ? copysignf(LARGEST_HALF, value) : value;
    }
};

KERNEL(store_two_way, TwoWayStoreTask, ROW_THREADS, 4) {
    release_next();
    await_inputs();
    uint32_t place = blockIdx.y * (ROW_THREADS / WARP_LANES) + warp_index();
    uint32_t role = place / task.store.heads;
    uint32_t head = place % task.store.heads;
    if (role >= TWO_WAY_ROLES) {
        return;
    }
    const NormedRows &input = task.roles[role];
    uint32_t size = task.store.head_size;
    ArrivingHead arriving = {input.values + (size_t)blockIdx.x * input.width + (size_t)head * size,
                             input.weight,
                             role == ROLE_VALUES ? nullptr : task.turns + (size_t)blockIdx.x * size,
                             size,
                             size / task.sections,
                             1.0F};
    if (input.epsilon > 0) {
        arriving.find_factor(input.epsilon);
    }
    uint32_t *pairs = (uint32_t *)stored_row(task.store, head, role, task.first + blockIdx.x);
    for (uint32_t pair = lane_index(); pair < task.store.columns / 2; pair += WARP_LANES) {
        pairs[pair] = pack_f16(arriving.stored(2 * pair), arriving.stored(2 * pair + 1));
    }
}

// A lane holds two of its warp's queries, 8 apart, and two of every 8 keys or columns. A head of 72
// ends with half a step of the tensor cores, whose other half is zeros.
template <uint32_t COLUMNS> struct TwoWay {
    static constexpr uint32_t OCTETS = COLUMNS / 8;
    static constexpr uint32_t STEPS = (OCTETS + 1) / 2;
    static constexpr uint32_t KEY_OCTETS = TWO_WAY_KEYS / 8;
    using Tile = uint16_t[TWO_WAY_KEYS][TWO_WAY_PITCH(COLUMNS)];
    using Scores = float[KEY_OCTETS][4];

    struct Stage {
        Tile keys;
        Tile values;
    };

    const TwoWayTask &task;
    uint32_t queries[STEPS][4] = {};
    float sums[OCTETS][4] = {};
    float largest[2] = {-INFINITY, -INFINITY};
    float totals[2] = {}; // Of this lane's keys.

    MEMBER explicit TwoWay(const TwoWayTask &whole) : task(whole) {
    }

    MEMBER static Stage &stage_of(uint32_t tile) {
        return ((Stage *)shared_memory())[tile % TWO_WAY_STAGES];
    }

    // Within the task's run.
    MEMBER static uint32_t own_query(uint32_t half) {
        return blockIdx.x * TWO_WAY_QUERIES + warp_index() * 16 + half * 8 + lane_index() / 4;
    }

    // Rows past the last become zeros.
    MEMBER void fetch(uint32_t tile) const {
        Stage &stage = stage_of(tile);
        const uint16_t *keys = stored_row(task.store, blockIdx.y, ROLE_KEYS, 0);
        const uint16_t *values = stored_row(task.store, blockIdx.y, ROLE_VALUES, 0);
        for (uint32_t i = threadIdx.x; i < TWO_WAY_KEYS * OCTETS; i += TWO_WAY_THREADS) {
            uint32_t key = i / OCTETS;
            uint32_t column = i % OCTETS * 8;
            bool real = tile * TWO_WAY_KEYS + key < task.store.rows;
            size_t at = real ? (size_t)tile * TWO_WAY_KEYS * COLUMNS + (size_t)i * 8 : 0;
            copy_async_or_zero(&stage.keys[key][column], keys + at, real);
            copy_async_or_zero(&stage.values[key][column], values + at, real);
        }
        commit_copies();
    }

    // A query past the run repeats the last one.
    MEMBER void load_queries() {
#pragma unroll
        for (uint32_t half = 0; half < 2; half++) {
            uint32_t row = task.first + min(own_query(half), task.count - 1);
            const uint32_t *pairs =
                (const uint32_t *)stored_row(task.store, blockIdx.y, ROLE_QUERIES, row);
#pragma unroll
            for (uint32_t octet = 0; octet < OCTETS; octet++) {
                queries[octet / 2][octet % 2 * 2 + half] = pairs[octet * 4 + lane_index() % 4];
            }
        }
    }

    MEMBER void score(Scores &scores, const Tile &keys) const {
#pragma unroll
        for (uint32_t step = 0; step < STEPS; step++) {
            bool is_whole = 2 * step + 1 < OCTETS;
            uint32_t column = 16 * step + (is_whole ? lane_index() & 8 : 0);
#pragma unroll
            for (uint32_t octet = 0; octet < KEY_OCTETS; octet += 2) {
                uint32_t key[4];
                load_matrices(key,
                              &keys[(octet + lane_index() / 16) * 8 + lane_index() % 8][column]);
                mma_f16(scores[octet], queries[step], key[0], is_whole ? key[1] : 0);
                mma_f16(scores[octet + 1], queries[step], key[2], is_whole ? key[3] : 0);
            }
        }
    }

    MEMBER static void hide_past(Scores &scores, uint32_t keys) {
#pragma unroll
        for (uint32_t i = 0; i < 4 * KEY_OCTETS; i++) {
            if (i / 4 * 8 + lane_index() % 4 * 2 + i % 2 >= keys) {
                scores[i / 4][i % 4] = -INFINITY;
            }
        }
    }

    // Turns one query's scores into weights, and rescales what it has summed so far to match.
    MEMBER void weigh(Scores &scores, uint32_t half) {
        float best = -INFINITY;
#pragma unroll
        for (uint32_t octet = 0; octet < KEY_OCTETS; octet++) {
            best = fmaxf(best, fmaxf(scores[octet][2 * half], scores[octet][2 * half + 1]));
        }
        best = fmaxf(best, __shfl_xor_sync(ALL_LANES, best, 1));
        best = fmaxf(best, __shfl_xor_sync(ALL_LANES, best, 2));
        best = fmaxf(largest[half], best * task.scale);
        float factor = fast_exp2(largest[half] - best);
        largest[half] = best;
        totals[half] *= factor;
#pragma unroll
        for (uint32_t i = 0; i < 2 * KEY_OCTETS; i++) {
            float &score = scores[i / 2][2 * half + i % 2];
            score = fast_exp2(fmaf(score, task.scale, -best));
            totals[half] += score;
        }
#pragma unroll
        for (uint32_t i = 0; i < 2 * OCTETS; i++) {
            sums[i / 2][2 * half + i % 2] *= factor;
        }
    }

    MEMBER void add_values(const Scores &weights, const Tile &values) {
#pragma unroll
        for (uint32_t step = 0; step < KEY_OCTETS / 2; step++) {
            uint32_t packed[4];
#pragma unroll
            for (uint32_t i = 0; i < 4; i++) {
                const float *pair = &weights[2 * step + i / 2][i % 2 * 2];
                packed[i] = pack_f16(pair[0], pair[1]);
            }
#pragma unroll
            for (uint32_t octet = 0; octet < OCTETS; octet += 2) {
                uint32_t second = octet + 1 < OCTETS ? 1 : 0;
                uint32_t column = (octet + lane_index() / 16 * second) * 8;
                uint32_t value[4];
                load_matrices_transposed(value, &values[16 * step + lane_index() % 16][column]);
                mma_f16(sums[octet], packed, value[0], value[1]);
                if (second) {
                    mma_f16(sums[octet + second], packed, value[2], value[3]);
                }
            }
        }
    }

    MEMBER void write_result(uint32_t half) const {
        float total = totals[half] + __shfl_xor_sync(ALL_LANES, totals[half], 1);
        total += __shfl_xor_sync(ALL_LANES, total, 2);
        float inverse = fast_reciprocal(total);
        uint32_t size = task.store.head_size;
        size_t start = ((size_t)own_query(half) * task.store.heads + blockIdx.y) * size;
#pragma unroll
        for (uint32_t octet = 0; octet < OCTETS; octet++) {
            uint32_t column = octet * 8 + lane_index() % 4 * 2;
            if (own_query(half) < task.count && column < size) {
                *(float2 *)(task.out + start + column) = make_float2(
                    sums[octet][2 * half] * inverse, sums[octet][2 * half + 1] * inverse);
            }
        }
    }

    // The one barrier says both that a tile has arrived, and that the one before it is done with.
    MEMBER void run() {
        release_next();
        await_inputs();
        fetch(0);
        load_queries();
        for (uint32_t tile = 0; tile * TWO_WAY_KEYS < task.store.rows; tile++) {
            uint32_t left = task.store.rows - tile * TWO_WAY_KEYS;
            await_copies<0>();
            __syncthreads();
            if (left > TWO_WAY_KEYS) {
                fetch(tile + 1);
            }
            Scores scores = {};
            score(scores, stage_of(tile).keys);
            if (left < TWO_WAY_KEYS) {
                hide_past(scores, left);
            }
            weigh(scores, 0);
            weigh(scores, 1);
            add_values(scores, stage_of(tile).values);
        }
        write_result(0);
        write_result(1);
    }
};

KERNEL(attend_two_way_64, TwoWayTask, TWO_WAY_THREADS, 4) {
    TwoWay<64>(task).run();
}

KERNEL(attend_two_way_72, TwoWayTask, TWO_WAY_THREADS, 4) {
    TwoWay<72>(task).run();
}

KERNEL(attend_two_way_128, TwoWayTask, TWO_WAY_THREADS, 2) {
    TwoWay<128>(task).run();
}
