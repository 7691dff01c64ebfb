// The whole delta rule in one kernel, a row at a time. A block has one value head of one run.
//
// Each warp holds a strip of the matrix. Beside that, the first three convolve a vector each, the
// fourth computes the gates, and the one with the value turns the products into the result.
#include "backend/cuda/kernels/delta_arithmetic.cuh"

#define GATES_WARP DELTA_VECTORS
#define LANE_COLUMNS 4
#define SAVED_STEP ((size_t)DELTA_VECTORS * DELTA_HEAD)

struct alignas(16) StepShared {
    float taps[DELTA_GROUP][DELTA_VECTORS][DELTA_HEAD];
    float inputs[DELTA_GROUP][DELTA_VECTORS][DELTA_HEAD];
    DeltaPending pending;
    float query[DELTA_HEAD];
    float value[DELTA_HEAD];
    // By part. The padding spreads the parts over the banks.
    float recalls[DELTA_PARTS][DELTA_HEAD + DELTA_STRIP];
    float answers[DELTA_PARTS][DELTA_HEAD + DELTA_STRIP];
    float changes[DELTA_GROUP][DELTA_HEAD];
    Overlaps overlaps;
    Gates gates;
};

// What a warp reads of a row.
struct RowInputs {
    Quad channels;
    Quad gates;
    float step;
    float strength;
};

// A draft leaves the state in memory as it is. One that is replayed has given its result before.
struct Effects {
    bool keeps;
    bool answers;
};

DEVICE float shuffle_place(float value, uint32_t place) {
    return __shfl_sync(ALL_LANES, value, (int)place);
}

DEVICE Quad sum_parts(const float parts[DELTA_PARTS][DELTA_HEAD + DELTA_STRIP]) {
    Quad p[DELTA_PARTS];
#pragma unroll
    for (int part = 0; part < DELTA_PARTS; part++) {
        p[part] = load_quad(parts[part], lane_index());
    }
    Quad sum;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        sum.at[i] = ((p[0].at[i] + p[2].at[i]) + (p[1].at[i] + p[3].at[i])) +
                    ((p[4].at[i] + p[6].at[i]) + (p[5].at[i] + p[7].at[i]));
    }
    return sum;
}

struct Stepper {
    const DeltaLayer &layer;
    StepShared &shared;
    DeltaHeadState &state;
    uint32_t head;
    uint32_t channel; // Of the warp's vector.
    float log_rate;
    float step_bias;
    Quad weights;
    Columns<LANE_COLUMNS> matrix;

    MEMBER Stepper(const DeltaLayer &of, StepShared &in, uint8_t *page)
        : layer(of), shared(in), state(*head_state(of, page, blockIdx.y)), head(blockIdx.y),
          channel(first_channel(of, head, warp_index())), log_rate(of.log_rates[head]),
          step_bias(of.step_biases[head]), weights(norm_weights(of)) {
    }

    // Later places of the group hold an earlier group's tokens, which become zeros here.
    MEMBER void fetch_tokens(uint32_t place) {
        uint32_t warp = warp_index();
        uint32_t at = 4 * lane_index();
        if (warp < DELTA_VECTORS) {
#pragma unroll
            for (uint32_t i = 0; i < DELTA_GROUP; i++) {
                copy_async(&shared.taps[i][warp][at],
                           layer.convolution + (size_t)i * layer.channels + channel + at);
                copy_async_or_zero(&shared.inputs[i][warp][at], &state.inputs[i][warp][at],
                                   i != place);
            }
        } else if (warp > GATES_WARP) {
            uint32_t i = warp - (GATES_WARP + 1);
            copy_async_or_zero(&shared.pending.keys[i][at], &state.pending.keys[i][at], i < place);
            copy_async_or_zero(&shared.pending.surprises[i][at], &state.pending.surprises[i][at],
                               i < place);
        } else if (lane_index() < DELTA_GROUP) {
            copy_async(shared.pending.shares[lane_index()], state.pending.shares[lane_index()]);
        } else if (lane_index() == DELTA_GROUP) {
            copy_async(&shared.pending.decay, &state.pending.decay);
        }
        commit_copies();
    }

    MEMBER void load_matrix() {
#pragma unroll
        for (int i = 0; i < DELTA_PART_ROWS; i++) {
            Quad row = load_quad(state.matrix[warp_index()][i][0], lane_index());
#pragma unroll
            for (int column = 0; column < LANE_COLUMNS; column++) {
                matrix.rows[i][column] = row.at[column];
            }
        }
    }

    MEMBER void store_matrix() const {
#pragma unroll
        for (int i = 0; i < DELTA_PART_ROWS; i++) {
            const float *row = matrix.rows[i];
            keep_quad(state.matrix[warp_index()][i][0], lane_index(),
                      {{row[0], row[1], row[2], row[3]}});
        }
    }

    MEMBER RowInputs read(size_t row) const {
        RowInputs inputs = {};
        size_t at = row * layer.value_heads + head;
        if (warp_index() < DELTA_VECTORS) {
            inputs.channels = load_quad(layer.mixed + row * layer.channels + channel, lane_index());
        }
        if (warp_index() == DELTA_VALUE) {
            inputs.gates = load_quad(layer.gates + at * DELTA_HEAD, lane_index());
        }
        if (warp_index() == GATES_WARP) {
            inputs.step = layer.steps[at];
            inputs.strength = layer.strengths[at];
        }
        return inputs;
    }

    MEMBER static RowInputs read_saved(const float *saved) {
        RowInputs inputs = {};
        if (warp_index() < DELTA_VECTORS) {
            inputs.channels = load_quad(saved, threadIdx.x);
        }
        if (warp_index() == GATES_WARP) {
            inputs.step = saved[SAVED_STEP];
            inputs.strength = saved[SAVED_STEP + 1];
        }
        return inputs;
    }

    MEMBER static void save(const RowInputs &inputs, float *saved) {
        if (warp_index() < DELTA_VECTORS) {
            keep_quad(saved, threadIdx.x, inputs.channels);
        } else if (threadIdx.x == GATES_WARP * WARP_LANES) {
            saved[SAVED_STEP] = inputs.step;
            saved[SAVED_STEP + 1] = inputs.strength;
        }
    }

    MEMBER void convolve_vector(uint32_t place, Quad latest, bool keeps) {
        uint32_t vector = warp_index();
        store_quad(shared.inputs[place][vector], lane_index(), latest);
        if (keeps) {
            keep_quad(state.inputs[place][vector], lane_index(), latest);
        }
        Quad inputs[DELTA_GROUP];
        Quad taps[DELTA_GROUP];
#pragma unroll
        for (uint32_t tap = 0; tap < DELTA_GROUP; tap++) {
            const float *earlier = shared.inputs[(place + 1 + tap) % DELTA_GROUP][vector];
            inputs[tap] = tap + 1 < DELTA_GROUP ? load_quad(earlier, lane_index()) : latest;
            taps[tap] = load_quad(shared.taps[tap][vector], lane_index());
        }
        Quad out = convolve(inputs, taps);
        if (vector == DELTA_KEY) {
            store_quad(shared.pending.keys[place], lane_index(), out);
            if (keeps) {
                keep_quad(state.pending.keys[place], lane_index(), out);
            }
        } else {
            store_quad(vector == DELTA_QUERY ? shared.query : shared.value, lane_index(), out);
        }
    }

    // The first four warps take the token's key, and the others its query.
    MEMBER void find_overlaps(uint32_t place) {
        uint32_t other = warp_index() % DELTA_GROUP;
        bool of_key = warp_index() < DELTA_GROUP;
        Quad own = load_quad(of_key ? shared.pending.keys[place] : shared.query, lane_index());
        float overlap = warp_dot(own, load_quad(shared.pending.keys[other], lane_index()));
        float square = warp_dot(own, own);
        Overlaps &overlaps = shared.overlaps;
        if (lane_index() == 0) {
            (of_key ? overlaps.key : overlaps.query)[other] = other <= place ? overlap : 0.0F;
        }
        if (lane_index() == 0 && other == 0) {
            (of_key ? overlaps.key_square : overlaps.query_square) = square;
        }
    }

    MEMBER static uint32_t strip_quad() {
        return (warp_index() * DELTA_STRIP) / 4 + lane_index() % (DELTA_STRIP / 4);
    }

    MEMBER void probe(uint32_t place) {
        Quad recall = {};
        Quad answer = {};
#pragma unroll
        for (int quad = 0; quad < PART_QUADS; quad++) {
            matrix.multiply(quad, load_part(shared.pending.keys[place], quad), recall.at);
            matrix.multiply(quad, load_part(shared.query, quad), answer.at);
        }
        store_quad(shared.recalls[part_index()], strip_quad(), recall);
        store_quad(shared.answers[part_index()], strip_quad(), answer);
    }

    // Sums the surprises for the token at `place`. Lane n has the factor of the `n`th.
    MEMBER Quad mix(uint32_t place, float factor) const {
        Quad sum = {};
#pragma unroll
        for (uint32_t m = 0; m < DELTA_GROUP; m++) {
            float share = shuffle_place(factor, place ^ m);
            Quad surprise = load_quad(shared.pending.surprises[place ^ m], lane_index());
#pragma unroll
            for (int i = 0; i < 4; i++) {
                sum.at[i] = fmaf(share, surprise.at[i], sum.at[i]);
            }
        }
        return sum;
    }

    MEMBER Shares load_shares(uint32_t place) const {
        Shares shares;
        if (place > 0) {
            Quad kept = load_quad(shared.pending.shares[lane_index() % DELTA_GROUP], 0);
            shares = {{kept.at[0], kept.at[1], kept.at[2], kept.at[3]}, shared.pending.decay};
        }
        return shares;
    }

    MEMBER static void store_shares(const Shares &shares, DeltaPending &pending) {
        const float *of_key = shares.of_key;
        if (lane_index() < DELTA_GROUP) {
            store_quad(pending.shares[lane_index()], 0,
                       {{of_key[0], of_key[1], of_key[2], of_key[3]}});
        }
        if (lane_index() == 0) {
            pending.decay = shares.decay;
        }
    }

    MEMBER void answer(size_t row, uint32_t place, Quad gates, Effects effects) {
        Shares shares = load_shares(place);
        TokenFactors factors =
            shares.add(place, lane_index() % DELTA_GROUP, shared.gates, shared.overlaps);
        Quad surprise = load_quad(shared.value, lane_index());
        Quad recall = sum_parts(shared.recalls);
        Quad answer = sum_parts(shared.answers);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            surprise.at[i] = fmaf(-factors.recall, recall.at[i], surprise.at[i]);
        }
        store_quad(shared.pending.surprises[place], lane_index(), surprise);
        if (effects.keeps) {
            keep_quad(state.pending.surprises[place], lane_index(), surprise);
        }
        Quad result = mix(place, factors.result);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            result.at[i] = fmaf(factors.answer, answer.at[i], result.at[i]);
        }
        if (effects.answers) {
            store_quad(layer.out + (row * layer.value_heads + head) * DELTA_HEAD, lane_index(),
                       gated_norm(layer, result, weights, gates));
        }
        __syncwarp();
        store_shares(shares, shared.pending);
        if (effects.keeps) {
            store_shares(shares, state.pending);
        }
        if (place == DELTA_GROUP - 1) {
#pragma unroll
            for (uint32_t j = 0; j < DELTA_GROUP; j++) {
                store_quad(shared.changes[j], lane_index(), mix(j, shares.of_key[j]));
            }
        }
    }

    MEMBER void add_group() {
        float decay = shared.pending.decay;
        float decays[LANE_COLUMNS] = {decay, decay, decay, decay};
#pragma unroll
        for (int quad = 0; quad < PART_QUADS; quad++) {
            matrix.decay(quad, decays);
        }
#pragma unroll
        for (uint32_t m = 0; m < DELTA_GROUP; m++) {
            uint32_t place = (part_index() ^ m) % DELTA_GROUP;
            Quad changes = load_quad(shared.changes[place], strip_quad());
#pragma unroll
            for (int quad = 0; quad < PART_QUADS; quad++) {
                matrix.add(quad, load_part(shared.pending.keys[place], quad), changes.at);
            }
        }
    }

    // `later_rows` counts those that are kept.
    MEMBER void advance(const RowInputs &inputs, size_t row, uint32_t place, uint32_t later_rows,
                        Effects effects) {
        await_copies<0>();
        __syncthreads();
        if (warp_index() < DELTA_VECTORS) {
            convolve_vector(place, inputs.channels, effects.keeps);
        } else if (threadIdx.x == GATES_WARP * WARP_LANES) {
            shared.gates = gates_of(inputs.step + step_bias, inputs.strength, log_rate);
        }
        __syncthreads();
        find_overlaps(place);
        probe(place);
        __syncthreads();
        if (warp_index() == DELTA_VALUE) {
            answer(row, place, inputs.gates, effects);
        }
        if (place == DELTA_GROUP - 1) {
            __syncthreads();
            add_group();
            if (effects.keeps && later_rows < DELTA_GROUP) {
                store_matrix();
            }
        }
    }
};

KERNEL(delta_step, DeltaStepTask, DELTA_STEP_THREADS, 2) {
    __shared__ StepShared shared;
    release_next();
    DeltaRun run = task.runs[blockIdx.x];
    Stepper stepper(task.layer, shared, run.page);
    if (!task.settled) {
        await_inputs();
    }
    stepper.fetch_tokens(run.first_slot % DELTA_GROUP);
    stepper.load_matrix();
    await_inputs();
    for (uint32_t i = 0; i < run.rows; i++) {
        stepper.advance(stepper.read(run.first_row + i), run.first_row + i,
                        (run.first_slot + i) % DELTA_GROUP, run.rows - 1 - i, {true, true});
    }
}

// The matrix stays in registers from the replayed drafts to the new ones, so it is still read once
// and written at most once.
KERNEL(delta_verify, DeltaVerifyTask, DELTA_STEP_THREADS, 1) {
    __shared__ StepShared shared;
    release_next();
    DeltaRun run = task.runs[blockIdx.x];
    Stepper stepper(task.layer, shared, run.page);
    uint32_t first_slot = run.first_slot - run.replayed;
    uint32_t kept = run.replayed + run.rows - run.drafts;
    stepper.fetch_tokens(first_slot % DELTA_GROUP);
    stepper.load_matrix();
    await_inputs();
    for (uint32_t i = 0; i < kept + run.drafts; i++) {
        Effects effects = {i < kept, i >= run.replayed};
        uint32_t row = run.first_row + i - run.replayed;
        RowInputs inputs =
            effects.answers ? stepper.read(row)
                            : Stepper::read_saved(saved_draft(task.layer, task.saves, run.page, i));
        if (!effects.keeps) {
            Stepper::save(inputs, saved_draft(task.layer, task.saves, run.page, i - kept));
        }
        stepper.advance(inputs, row, (first_slot + i) % DELTA_GROUP, kept - 1 - i, effects);
    }
}
