// The parts of the delta rule before and after the scan, in which groups are independent.
#include "backend/cuda/kernels/delta_arithmetic.cuh"

DEVICE uint32_t group_index() {
    return blockIdx.y * DELTA_GROUPS_A_BLOCK + warp_index();
}

// The convolution's inputs for one vector of a group.
struct Window {
    Quad taps[DELTA_GROUP];
    Quad inputs[DELTA_WINDOW];

    MEMBER Window(const DeltaLayer &layer, DeltaGroup group, uint32_t head, uint32_t vector) {
        uint32_t channel = first_channel(layer, head, vector);
        const float *first = layer.mixed + (size_t)group.first_row * layer.channels + channel;
        const DeltaHeadState *state = head_state(layer, group.page, head);
#pragma unroll
        for (int i = -DELTA_HISTORY; i < DELTA_GROUP; i++) {
            bool kept = i < 0 && group.begins_run;
            const float *row = kept ? state->inputs[(DELTA_GROUP + i) % DELTA_GROUP][vector]
                                    : first + (ptrdiff_t)i * layer.channels;
            inputs[DELTA_HISTORY + i] = load_quad(row, lane_index());
        }
#pragma unroll
        for (size_t tap = 0; tap < DELTA_GROUP; tap++) {
            taps[tap] = load_quad(layer.convolution + tap * layer.channels + channel, lane_index());
        }
    }

    MEMBER Quad convolved(int place) const {
        return convolve(inputs + place, taps);
    }
};

DEVICE Overlaps overlaps_of(int place, Quad query, const Quad keys[DELTA_GROUP]) {
    Overlaps overlaps = {};
#pragma unroll
    for (int other = 0; other <= place; other++) {
        overlaps.key[other] = warp_dot(keys[place], keys[other]);
        overlaps.query[other] = warp_dot(query, keys[other]);
    }
    overlaps.key_square = overlaps.key[place];
    overlaps.query_square = warp_dot(query, query);
    return overlaps;
}

// Four lanes take a value head. Each has the gates of one token, and follows that token's surprise.
struct HeadLanes {
    uint32_t head;
    bool real;
    float step;
    float strength;
    float log_rate;

    MEMBER HeadLanes(const DeltaLayer &layer, DeltaGroup group, uint32_t skipped_heads) {
        uint32_t index = skipped_heads + lane_index() / DELTA_GROUP;
        real = index < heads_a_key(layer);
        head = blockIdx.x * heads_a_key(layer) + (real ? index : 0);
        size_t at = (size_t)(group.first_row + surprise()) * layer.value_heads + head;
        step = layer.steps[at] + layer.step_biases[head];
        strength = layer.strengths[at];
        log_rate = layer.log_rates[head];
    }

    MEMBER static uint32_t surprise() {
        return lane_index() % DELTA_GROUP;
    }

    MEMBER void write_factors(const DeltaScanTask &task, DeltaGroup group,
                              const Overlaps overlaps[DELTA_GROUP]) const {
        Gates own = gates_of(step, strength, log_rate);
        Shares shares;
        TokenFactors tokens[DELTA_GROUP];
#pragma unroll
        for (uint32_t place = 0; place < DELTA_GROUP; place++) {
            int lane = (int)(lane_index() - surprise() + place);
            Gates gates = {__shfl_sync(ALL_LANES, own.decay, lane),
                           __shfl_sync(ALL_LANES, own.strength, lane)};
            tokens[place] = shares.add(place, surprise(), gates, overlaps[place]);
        }
        DeltaFactors *factors = task.factors + (size_t)head * task.rows + group.first_row;
#pragma unroll
        for (uint32_t place = 0; real && place < DELTA_GROUP; place++) {
            factors[place].result[place ^ surprise()] = tokens[place].result;
            factors[place].change[place ^ surprise()] = shares.of_key[place];
            if (place == surprise()) {
                store_quad(&factors[place].recall, 0,
                           {{tokens[place].recall, tokens[place].answer, shares.decay, 0}});
            }
        }
    }
};

KERNEL(delta_prepare, DeltaScanTask, DELTA_GROUP_THREADS, 4) {
    release_next();
    const DeltaLayer &layer = task.layer;
    bool real = group_index() < task.group_count;
    DeltaGroup group = task.groups[real ? group_index() : 0];
    await_inputs();
    if (!real) {
        return;
    }
    Window query_window(layer, group, blockIdx.x * heads_a_key(layer), DELTA_QUERY);
    Window key_window(layer, group, blockIdx.x * heads_a_key(layer), DELTA_KEY);
    HeadLanes lanes(layer, group, 0);
    DeltaProbes *probes = task.probes + (size_t)blockIdx.x * task.rows + group.first_row;
    Quad keys[DELTA_GROUP];
    Overlaps overlaps[DELTA_GROUP];
#pragma unroll
    for (int place = 0; place < DELTA_GROUP; place++) {
        Quad query = query_window.convolved(place);
        keys[place] = key_window.convolved(place);
        store_quad(probes[place].query, lane_index(), query);
        store_quad(probes[place].key, lane_index(), keys[place]);
        overlaps[place] = overlaps_of(place, query, keys);
    }
    for (uint32_t done = WARP_LANES / DELTA_GROUP;; done += WARP_LANES / DELTA_GROUP) {
        lanes.write_factors(task, group, overlaps);
        if (done >= heads_a_key(layer)) {
            break;
        }
        lanes = HeadLanes(layer, group, done);
    }
}

DEVICE void remember_inputs(const DeltaLayer &layer, DeltaGroup group, uint32_t head) {
    Quad inputs[DELTA_GROUP][DELTA_VECTORS];
#pragma unroll
    for (uint32_t place = 1; place < DELTA_GROUP; place++) {
        const float *row = layer.mixed + (size_t)(group.first_row + place) * layer.channels;
#pragma unroll
        for (uint32_t vector = 0; vector < DELTA_VECTORS; vector++) {
            inputs[place][vector] =
                load_quad(row + first_channel(layer, head, vector), lane_index());
        }
    }
    DeltaHeadState *state = head_state(layer, group.page, head);
#pragma unroll
    for (uint32_t place = 1; place < DELTA_GROUP; place++) {
#pragma unroll
        for (uint32_t vector = 0; vector < DELTA_VECTORS; vector++) {
            store_quad(state->inputs[place][vector], lane_index(), inputs[place][vector]);
        }
    }
}

KERNEL(delta_finish, DeltaScanTask, DELTA_GROUP_THREADS, 8) {
    release_next();
    const DeltaLayer &layer = task.layer;
    bool real = group_index() < task.group_count;
    DeltaGroup group = task.groups[real ? group_index() : 0];
    Quad weights = norm_weights(layer);
    await_inputs();
    if (!real) {
        return;
    }
    size_t stride = (size_t)layer.value_heads * DELTA_HEAD;
    size_t start = group.first_row * stride + (size_t)blockIdx.x * DELTA_HEAD;
    Quad results[DELTA_GROUP];
    Quad gates[DELTA_GROUP];
#pragma unroll
    for (int place = 0; place < DELTA_GROUP; place++) {
        results[place] = load_quad(layer.out + start + place * stride, lane_index());
        gates[place] = load_quad(layer.gates + start + place * stride, lane_index());
    }
#pragma unroll
    for (int place = 0; place < DELTA_GROUP; place++) {
        store_quad(layer.out + start + place * stride, lane_index(),
                   gated_norm(layer, results[place], weights, gates[place]));
    }
    if (group.ends_run) {
        remember_inputs(layer, group, blockIdx.x);
    }
}
