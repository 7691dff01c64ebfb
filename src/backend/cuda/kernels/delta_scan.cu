// The recurrence over whole groups. A block holds one strip of each of a few value heads that share
// their queries and keys, and a lane holds one part of a column of each.
//
// A lane's own place in a group is its part modulo 4, and it takes the tokens in the order of
// `place ^ m`. So partners always hold what the other needs under the same index, and sums cross
// lanes with no selection.
#include "backend/cuda/kernels/delta_arithmetic.cuh"

#define PART_LANES (WARP_LANES / DELTA_PARTS)
#define STRIP_QUADS (DELTA_STRIP / 4)
#define FACTOR_QUADS (DELTA_GROUP * sizeof(DeltaFactors) / sizeof(Quad))
#define INPUT_QUADS (DELTA_WINDOW * STRIP_QUADS)
// So many quads of a group's recall are done in the turn before. The others give its own turn work
// while the queries load.
#define EARLY_QUADS 2

DEVICE float from_part(float value, int distance) {
    return __shfl_xor_sync(ALL_LANES, value, distance * PART_LANES);
}

DEVICE uint32_t own_place() {
    return part_index() % DELTA_GROUP;
}

DEVICE uint32_t own_column() {
    return warp_index() * PART_LANES + lane_index() % PART_LANES;
}

// To the same member of a group further on in shared memory.
template <class Member> DEVICE void move_by(Member *&member, int groups) {
    member = (Member *)((uint8_t *)member + groups * (int)sizeof(DeltaStaged));
}

// One thread's share of copying a run to shared memory, a group at a time: a quad of a query, one
// of a key, and for most threads an extra one of factors or inputs.
struct Stager {
    int32_t groups_left;
    const float *query;
    float *query_to;
    const float *extra = NULL;
    float *extra_to;
    const float *first_extra = NULL; // The first group's earlier inputs come from the state.
    uint32_t extra_stride = 0;

    MEMBER Stager(const DeltaScanTask &task, DeltaRun run, uint32_t first_head, uint32_t heads,
                  const DeltaProbes *probes, DeltaStaged *ring)
        : groups_left((int32_t)(run.rows / DELTA_GROUP)),
          query(probes[warp_index()].query + 4 * lane_index()),
          query_to(ring->probes[warp_index()].query + 4 * lane_index()), extra_to(query_to) {
        static_assert(DELTA_SCAN_MOST_HEADS * (FACTOR_QUADS + INPUT_QUADS) <= DELTA_SCAN_THREADS);
        uint32_t index = threadIdx.x / (FACTOR_QUADS + INPUT_QUADS);
        uint32_t quad = threadIdx.x % (FACTOR_QUADS + INPUT_QUADS);
        if (index < heads && quad < INPUT_QUADS) {
            take_inputs(task.layer, run, first_head + index, quad, ring->inputs[index]);
        } else if (index < heads) {
            size_t row = (size_t)(first_head + index) * task.rows + run.first_row;
            first_extra = extra = (const float *)(task.factors + row) + 4 * (quad - INPUT_QUADS);
            extra_to = (float *)ring->factors[index] + 4 * (quad - INPUT_QUADS);
            extra_stride = 4 * FACTOR_QUADS;
        }
    }

    MEMBER void take_inputs(const DeltaLayer &layer, DeltaRun run, uint32_t head, uint32_t quad,
                            float to[DELTA_WINDOW][DELTA_STRIP + 4]) {
        uint32_t row = quad / STRIP_QUADS;
        uint32_t column = blockIdx.x * DELTA_STRIP + 4 * (quad % STRIP_QUADS);
        extra = layer.mixed + ((ptrdiff_t)run.first_row + row - DELTA_HISTORY) * layer.channels +
                first_channel(layer, head, DELTA_VALUE) + column;
        extra_to = to[row] + column % DELTA_STRIP;
        extra_stride = DELTA_GROUP * layer.channels;
        const DeltaHeadState *state = head_state(layer, run.page, head);
        first_extra = row < DELTA_HISTORY ? state->inputs[1 + row][DELTA_VALUE] + column : extra;
    }

    // Past the end of the run, it writes zeros.
    MEMBER void fetch(bool is_first = false) {
        constexpr uint32_t GROUP_FLOATS = DELTA_GROUP * 2 * DELTA_HEAD;
        copy_async_or_zero(query_to, query, groups_left > 0);
        copy_async_or_zero(query_to + DELTA_HEAD, query + GROUP_FLOATS + DELTA_HEAD,
                           groups_left > 1);
        if (extra_stride > 0) {
            copy_async_or_zero(extra_to, is_first ? first_extra : extra, groups_left > 0);
        }
        groups_left--;
        query += GROUP_FLOATS;
        extra += extra_stride;
        move(1);
    }

    MEMBER void move(int groups) {
        move_by(query_to, groups);
        move_by(extra_to, groups);
    }
};

// Where a lane reads in a staged group.
struct Cursor {
    const float *probes[DELTA_GROUP];
    const DeltaFactors *factors;
    const float *inputs;

    MEMBER explicit Cursor(const DeltaStaged *staged)
        : factors(&staged->factors[0][own_place()]),
          inputs(&staged->inputs[0][own_place()][own_column()]) {
#pragma unroll
        for (uint32_t m = 0; m < DELTA_GROUP; m++) {
            probes[m] = staged->probes[own_place() ^ m].query + 4 * part_index();
        }
    }

    MEMBER void move(int groups) {
#pragma unroll
        for (uint32_t m = 0; m < DELTA_GROUP; m++) {
            move_by(probes[m], groups);
        }
        move_by(factors, groups);
        move_by(inputs, groups);
    }

    MEMBER Quad query(int m, int quad) const {
        return load_quad(probes[m], quad * DELTA_PARTS);
    }

    MEMBER Quad next_key(int m, int quad) const {
        return load_quad(probes[m] + DELTA_HEAD, quad * DELTA_PARTS);
    }

    MEMBER const DeltaFactors &factors_of(int head) const {
        return factors[head * DELTA_GROUP];
    }

    MEMBER float input(int head, int tap) const {
        return inputs[(head * DELTA_WINDOW + tap) * (DELTA_STRIP + 4)];
    }
};

template <int HEADS> struct Scanner {
    struct Update {
        float decays[HEADS];
        float changes[DELTA_GROUP][HEADS];
    };

    Columns<HEADS> matrix;
    float taps[HEADS][DELTA_GROUP];
    // The coming group's keys, and the lane's sums of their products with the matrix.
    Quad keys[DELTA_GROUP][PART_QUADS];
    float recalls[DELTA_GROUP][HEADS];

    MEMBER void load_taps(const DeltaLayer &layer, uint32_t head) {
#pragma unroll
        for (uint32_t i = 0; i < HEADS; i++) {
            uint32_t channel = first_channel(layer, head + i, DELTA_VALUE);
#pragma unroll
            for (size_t tap = 0; tap < DELTA_GROUP; tap++) {
                taps[i][tap] = layer.convolution[tap * layer.channels + channel +
                                                 blockIdx.x * DELTA_STRIP + own_column()];
            }
        }
    }

    template <bool STORES> MEMBER void move_matrix(DeltaHeadState *states) {
#pragma unroll
        for (int row = 0; row < DELTA_PART_ROWS; row++) {
#pragma unroll
            for (int i = 0; i < HEADS; i++) {
                float &kept = states[i].matrix[blockIdx.x][row][part_index()][own_column()];
                (STORES ? kept : matrix.rows[row][i]) = STORES ? matrix.rows[row][i] : kept;
            }
        }
    }

    MEMBER void recall(int quad) {
#pragma unroll
        for (int m = 0; m < DELTA_GROUP; m++) {
#pragma unroll
            for (int i = 0; quad == 0 && i < HEADS; i++) {
                recalls[m][i] = 0;
            }
            matrix.multiply(quad, keys[m][quad], recalls[m]);
        }
    }

    MEMBER void start(const DeltaProbes *probes) {
#pragma unroll
        for (int quad = 0; quad < PART_QUADS; quad++) {
#pragma unroll
            for (int m = 0; m < DELTA_GROUP; m++) {
                keys[m][quad] = load_part(probes[own_place() ^ m].key, quad);
            }
            if (quad < EARLY_QUADS) {
                recall(quad);
            }
        }
    }

    // The whole product for the lane's own token.
    MEMBER static float total(const float sums[DELTA_GROUP][HEADS], int head) {
        float own = sums[0][head] + from_part(sums[2][head], 2);
        float other = sums[1][head] + from_part(sums[3][head], 2);
        float half = own + from_part(other, 1);
        return half + from_part(half, 4);
    }

    MEMBER static void gather(float own, float all[DELTA_GROUP]) {
        all[0] = own;
#pragma unroll
        for (int m = 1; m < DELTA_GROUP; m++) {
            all[m] = from_part(own, m);
        }
    }

    MEMBER float value(const Cursor &cursor, int head) const {
        float inputs[DELTA_GROUP];
#pragma unroll
        for (int tap = 0; tap < DELTA_GROUP; tap++) {
            inputs[tap] = cursor.input(head, tap);
        }
        return convolve(inputs, taps[head]);
    }

    MEMBER void answer(const Cursor &cursor, float answers[DELTA_GROUP][HEADS]) const {
#pragma unroll
        for (int quad = 0; quad < PART_QUADS; quad++) {
#pragma unroll
            for (int m = 0; m < DELTA_GROUP; m++) {
                matrix.multiply(quad, cursor.query(m, quad), answers[m]);
            }
        }
    }

    // Gives the lane's result, and fills in the head's share of the update.
    MEMBER float solve(const Cursor &cursor, int head, const float answers[DELTA_GROUP][HEADS],
                       Update &update) const {
        const DeltaFactors &factors = cursor.factors_of(head);
        auto [of_recall, of_answer, decay, unused] = load_quad(&factors.recall, 0).at;
        float surprises[DELTA_GROUP];
        float changes[DELTA_GROUP];
        gather(fmaf(-of_recall, total(recalls, head), value(cursor, head)), surprises);
        gather(dot(load_quad(factors.change, 0).at, surprises), changes);
#pragma unroll
        for (int m = 0; m < DELTA_GROUP; m++) {
            update.changes[m][head] = changes[m];
        }
        update.decays[head] = decay;
        float from_group = dot(load_quad(factors.result, 0).at, surprises);
        return fmaf(of_answer, total(answers, head), from_group);
    }

    // Each key's registers then take the next group's.
    MEMBER void add_group(const Cursor &cursor, const Update &update) {
#pragma unroll
        for (int quad = 0; quad < PART_QUADS; quad++) {
            matrix.decay(quad, update.decays);
#pragma unroll
            for (int m = 0; m < DELTA_GROUP; m++) {
                matrix.add(quad, keys[m][quad], update.changes[m]);
                keys[m][quad] = cursor.next_key(m, quad);
            }
            if (quad < EARLY_QUADS) {
                recall(quad);
            }
        }
    }

    // The queries' products fill the time in which the keys' cross lanes, and the other way round.
    MEMBER void advance(const Cursor &cursor, float *out) {
#pragma unroll
        for (int quad = EARLY_QUADS; quad < PART_QUADS; quad++) {
            recall(quad);
        }
        float answers[DELTA_GROUP][HEADS] = {};
        answer(cursor, answers);
        Update update;
        float results[HEADS];
#pragma unroll
        for (int i = 0; i < HEADS; i++) {
            results[i] = solve(cursor, i, answers, update);
        }
        add_group(cursor, update);
#pragma unroll
        for (int i = 0; i < HEADS; i++) {
            if (part_index() < DELTA_GROUP) {
                out[i * DELTA_HEAD] = results[i];
            }
        }
    }
};

template <int HEADS> DEVICE void scan(const DeltaScanTask &task) {
    constexpr int RING = DELTA_TILES * DELTA_TILE_GROUPS;
    constexpr uint32_t AHEAD = RING - DELTA_TILE_GROUPS;
    release_next();
    const DeltaLayer &layer = task.layer;
    DeltaStaged *ring = (DeltaStaged *)shared_memory();
    DeltaRun run = task.runs[blockIdx.z];
    uint32_t head = blockIdx.y * HEADS;
    const DeltaProbes *probes =
        task.probes + (size_t)(head / heads_a_key(layer)) * task.rows + run.first_row;
    size_t stride = (size_t)layer.value_heads * DELTA_HEAD;
    float *out = layer.out + (run.first_row + own_place()) * stride + head * DELTA_HEAD +
                 blockIdx.x * DELTA_STRIP + own_column();
    Stager stager(task, run, head, HEADS, probes, ring);
    Cursor cursor(ring);
    Scanner<HEADS> scanner;
    scanner.load_taps(layer, head);
    await_inputs();
    scanner.template move_matrix<false>(head_state(layer, run.page, head));
    for (uint32_t group = 0; group < AHEAD; group++) {
        stager.fetch(group == 0);
        if ((group + 1) % DELTA_TILE_GROUPS == 0) {
            commit_copies();
        }
    }
    scanner.start(probes);
    // While a tile is in use, the one before it is filled again.
    uint32_t tile = 0;
    for (int32_t left = (int32_t)(run.rows / DELTA_GROUP); left > 0; left -= DELTA_TILE_GROUPS) {
        await_copies<DELTA_TILES - 2>();
        __syncthreads();
        uint32_t count = min(left, DELTA_TILE_GROUPS);
#pragma unroll 1
        for (uint32_t i = 0; i < count; i++, out += DELTA_GROUP * stride) {
            scanner.advance(cursor, out);
            cursor.move(1);
            stager.fetch();
        }
        commit_copies();
        tile = (tile + 1) % DELTA_TILES;
        cursor.move(tile == 0 ? -RING : 0);
        stager.move(tile == 1 ? -RING : 0);
    }
    await_copies<0>();
    scanner.template move_matrix<true>(head_state(layer, run.page, head));
}

KERNEL(delta_scan_1, DeltaScanTask, DELTA_SCAN_THREADS, 2) {
    scan<1>(task);
}

KERNEL(delta_scan_2, DeltaScanTask, DELTA_SCAN_THREADS, 2) {
    scan<2>(task);
}

KERNEL(delta_scan_3, DeltaScanTask, DELTA_SCAN_THREADS, 2) {
    scan<3>(task);
}
