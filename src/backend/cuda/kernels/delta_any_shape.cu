// The delta rule for heads of any size, with no attempt at speed: a block takes one value head of
// one run, a row at a time, and leaves the state in memory.
//
// A head's state is [key size][value size], and then its convolution's last inputs,
// [taps - 1][query, key, value], oldest first.
#include "backend/cuda/kernels/delta_arithmetic.cuh"

// Where the head's `i`th channel lies in a row.
DEVICE uint32_t channel_of(const DeltaAnyTask &task, uint32_t head, uint32_t i) {
    uint32_t key_head = head / heads_a_key(task.layer);
    uint32_t part = i / task.key_size;
    if (part < 2) {
        return (part * task.layer.key_heads + key_head) * task.key_size + i % task.key_size;
    }
    return 2 * (task.layer.key_heads - 1) * task.key_size + head * task.value_size + i;
}

DEVICE uint32_t head_channels(const DeltaAnyTask &task) {
    return 2 * task.key_size + task.value_size;
}

// A row of the step, or else a saved draft.
struct Token {
    size_t row;
    const float *saved;

    // The head's channels, and then its step and its strength.
    MEMBER float input(const DeltaAnyTask &task, uint32_t head, uint32_t i) const {
        if (saved) {
            return saved[i];
        }
        if (i < head_channels(task)) {
            return task.layer.mixed[row * task.layer.channels + channel_of(task, head, i)];
        }
        const float *gates = i == head_channels(task) ? task.layer.steps : task.layer.strengths;
        return gates[row * task.layer.value_heads + head];
    }
};

DEVICE void convolve_row(const DeltaAnyTask &task, uint32_t head, Token token, float *history,
                         float *out) {
    size_t channels = task.layer.channels;
    uint32_t width = head_channels(task);
    for (uint32_t i = threadIdx.x; i < width; i += blockDim.x) {
        uint32_t channel = channel_of(task, head, i);
        float sum = 0;
        for (uint32_t tap = 0; tap < task.taps; tap++) {
            float input =
                tap + 1 < task.taps ? history[tap * width + i] : token.input(task, head, i);
            sum = fmaf(input, task.layer.convolution[tap * channels + channel], sum);
            if (tap > 0) {
                history[(tap - 1) * width + i] = input;
            }
        }
        out[i] = nonlinear(sum, NONLINEAR_SILU);
    }
}

// Every warp sums for itself.
DEVICE float sum_of_squares(const float *values, uint32_t count) {
    float sum = 0;
    for (uint32_t i = lane_index(); i < count; i += WARP_LANES) {
        sum = fmaf(values[i], values[i], sum);
    }
    return warp_sum(sum);
}

// Replaces the values with the head's result.
DEVICE void advance(const DeltaAnyTask &task, uint32_t head, Token token, float *state,
                    float *query) {
    const float *key = query + task.key_size;
    float *values = query + 2 * task.key_size;
    float query_length = sum_of_squares(query, task.key_size) + DELTA_L2_EPSILON;
    float query_factor = 1.0F / sqrtf(query_length * (float)task.key_size);
    float key_factor = 1.0F / sqrtf(sum_of_squares(key, task.key_size) + DELTA_L2_EPSILON);
    float step = token.input(task, head, head_channels(task)) + task.layer.step_biases[head];
    auto [decay, strength] = gates_of(step, token.input(task, head, head_channels(task) + 1),
                                      task.layer.log_rates[head]);
    for (uint32_t column = threadIdx.x; column < task.value_size; column += blockDim.x) {
        float recalled = 0;
        for (uint32_t i = 0; i < task.key_size; i++) {
            recalled = fmaf(state[i * task.value_size + column], key[i], recalled);
        }
        float change = (values[column] - recalled * key_factor * decay) * strength * key_factor;
        float result = 0;
        for (uint32_t i = 0; i < task.key_size; i++) {
            float updated = fmaf(change, key[i], state[i * task.value_size + column] * decay);
            state[i * task.value_size + column] = updated;
            result = fmaf(updated, query[i], result);
        }
        values[column] = result * query_factor;
    }
}

DEVICE void write_gated(const DeltaAnyTask &task, uint32_t head, size_t row, const float *result) {
    float squares = sum_of_squares(result, task.value_size);
    bool norms = task.layer.norm_epsilon > 0;
    float factor = norms ? inverse_rms(squares, task.value_size, task.layer.norm_epsilon) : 1.0F;
    size_t start = (row * task.layer.value_heads + head) * task.value_size;
    for (uint32_t i = threadIdx.x; i < task.value_size; i += blockDim.x) {
        float weight = norms && task.layer.norm_weight ? task.layer.norm_weight[i] : 1.0F;
        task.layer.out[start + i] =
            result[i] * factor * weight * nonlinear(task.layer.gates[start + i], NONLINEAR_SILU);
    }
}

DEVICE void run_token(const DeltaAnyTask &task, uint32_t head, Token token, float *state) {
    float *convolved = (float *)shared_memory();
    convolve_row(task, head, token, state + (size_t)task.key_size * task.value_size, convolved);
    __syncthreads();
    advance(task, head, token, state, convolved);
    __syncthreads();
    if (!token.saved) {
        write_gated(task, head, token.row, convolved + 2 * (size_t)task.key_size);
    }
    __syncthreads();
}

DEVICE void try_drafts(const DeltaAnyTask &task, uint32_t head, DeltaRun run, const float *state) {
    size_t place = (size_t)blockIdx.x * task.layer.value_heads + head;
    float *spare = task.spares + place * task.head_floats;
    for (uint32_t i = threadIdx.x; i < task.head_floats; i += blockDim.x) {
        spare[i] = state[i];
    }
    __syncthreads();
    for (uint32_t draft = 0; draft < run.drafts; draft++) {
        Token token = {run.first_row + run.rows - run.drafts + draft, nullptr};
        float *saved = saved_draft(task.layer, task.saves, run.page, draft);
        for (uint32_t i = threadIdx.x; i < head_channels(task) + 2; i += blockDim.x) {
            saved[i] = token.input(task, head, i);
        }
        run_token(task, head, token, spare);
    }
}

KERNEL(delta_any_shape, DeltaAnyTask, DELTA_ANY_THREADS, 1) {
    release_next();
    DeltaRun run = task.runs[blockIdx.x];
    uint32_t head = blockIdx.y;
    float *state = (float *)(run.page + task.layer.page_offset) + (size_t)head * task.head_floats;
    await_inputs();
    for (uint32_t i = 0; i < run.replayed; i++) {
        run_token(task, head, {0, saved_draft(task.layer, task.saves, run.page, i)}, state);
    }
    for (size_t row = run.first_row; row < run.first_row + run.rows - run.drafts; row++) {
        run_token(task, head, {row, nullptr}, state);
    }
    if (run.drafts > 0) {
        try_drafts(task, head, run, state);
    }
}
