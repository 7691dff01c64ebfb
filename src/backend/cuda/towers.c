#include "backend/cuda/towers.h"

#include <math.h>

_Static_assert(sizeof(DeviceTap) == sizeof(Tap), "taps are copied as they are");
_Static_assert(TWO_WAY_ROLES == HEAD_ROLES, "the store has every role");
_Static_assert(LOCAL_MAX_WINDOW <= WARP_LANES, "a lane has the score of one distance");

static NormedRows normed(const float *values, Norm norm, size_t width) {
    return (NormedRows){values, norm.epsilon > 0 ? norm.weight : NULL, norm.epsilon,
                        (uint32_t)width};
}

void cuda_map_rows(Backend *backend, const RowMap *map) {
    MapTask task = {.input = normed(map->values, map->norm, map->width),
                    .out = map->out,
                    .offset = map->offset,
                    .bias = map->bias,
                    .factors = map->factors,
                    .factor_stride = map->factor_stride,
                    .low = map->bounds.low,
                    .high = map->bounds.high,
                    .centres = map->centres,
                    .curve = map->curve,
                    .factor = map->factor != 0 ? map->factor : 1};
    launch_map_rows(cuda_of(backend), grid_of(map->rows, 1, ROW_THREADS), &task);
}

void cuda_mix_rows(Backend *backend, const RowMix *mix) {
    MixTask task = {.table = mix->table,
                    .taps = (const DeviceTap *)mix->taps,
                    .out = mix->out.values,
                    .width = (uint32_t)mix->width,
                    .taps_each = (uint32_t)mix->taps_each,
                    .accumulate = mix->out.accumulate};
    launch_mix_rows(cuda_of(backend), grid_of(mix->rows, 1, ROW_THREADS), &task);
}

static uint32_t padded_columns(size_t head_size) {
    return head_size <= 64 ? 64 : head_size <= 72 ? 72 : TWO_WAY_MAX_HEAD_SIZE;
}

static TwoWayStore store_of(const TwoWayAttention *attention) {
    return (TwoWayStore){attention->store, (uint32_t)attention->rows, (uint32_t)attention->heads,
                         (uint32_t)attention->head_size, padded_columns(attention->head_size)};
}

size_t cuda_two_way_store_size(const TwoWayAttention *attention) {
    size_t halves = attention->heads * HEAD_ROLES * padded_columns(attention->head_size);
    return size_mul(attention->rows, halves * sizeof(uint16_t));
}

void cuda_store_two_way(Backend *backend, const TwoWayAttention *attention,
                        const TwoWayInputs *inputs) {
    TwoWayStoreTask task = {.store = store_of(attention),
                            .turns = inputs->turns,
                            .first = (uint32_t)inputs->first,
                            .sections = (uint32_t)inputs->sections};
    for (size_t role = 0; role < HEAD_ROLES; role++) {
        Heads heads = inputs->heads[role];
        task.roles[role] = normed(heads.values, heads.norm, inputs->stride);
    }
    size_t blocks = size_div_up(HEAD_ROLES * attention->heads, ROW_THREADS / WARP_LANES);
    launch_store_two_way(cuda_of(backend), grid_of(inputs->count, blocks, ROW_THREADS), &task);
}

void cuda_attend_two_way(Backend *backend, const TwoWayAttention *attention, size_t first,
                         size_t count, float *out) {
    TwoWayTask task = {store_of(attention), out, (uint32_t)first, (uint32_t)count,
                       .scale = attention->scale * (float)M_LOG2E};
    size_t columns = task.store.columns;
    Grid grid = grid_of(size_div_up(count, TWO_WAY_QUERIES), attention->heads, TWO_WAY_THREADS);
    size_t tile_size = TWO_WAY_KEYS * TWO_WAY_PITCH(columns) * sizeof(uint16_t);
    grid.shared_size = (uint32_t)(tile_size * 2 * TWO_WAY_STAGES);
    if (columns == 64) {
        launch_attend_two_way_64(cuda_of(backend), grid, &task);
    } else if (columns == 72) {
        launch_attend_two_way_72(cuda_of(backend), grid, &task);
    } else {
        launch_attend_two_way_128(cuda_of(backend), grid, &task);
    }
}

void cuda_unfold(Backend *backend, const Unfolding *unfolding) {
    UnfoldTask task = {.picture = unfolding->picture,
                       .out = unfolding->out,
                       .height = (uint32_t)unfolding->height,
                       .width = (uint32_t)unfolding->width,
                       .channels = (uint32_t)unfolding->channels,
                       .pads_top = unfolding->pads_top,
                       .channels_first = unfolding->channels_first};
    Grid grid = grid_of(unfolding->width / 2, unfolding->lines, ROW_THREADS);
    launch_unfold(cuda_of(backend), grid, &task);
}

void cuda_convolve_gated(Backend *backend, const GatedConvolution *convolution) {
    ConvolutionTask task = {convolution->input, convolution->weights, convolution->out,
                            (uint32_t)convolution->width, (uint32_t)convolution->taps};
    launch_convolve_gated(cuda_of(backend), grid_of(convolution->rows, 1, ROW_THREADS), &task);
}

void cuda_attend_locally(Backend *backend, const LocalAttention *attention) {
    LocalTask task = {.queries = attention->inputs[HEAD_QUERIES],
                      .keys = attention->inputs[HEAD_KEYS],
                      .values = attention->inputs[HEAD_VALUES],
                      .distance_keys = attention->distance_keys,
                      .query_scales = attention->query_scales,
                      .out = attention->out,
                      .heads = (uint32_t)attention->heads,
                      .head_size = (uint32_t)attention->head_size,
                      .window = (uint32_t)attention->window,
                      .query_factor = attention->query_factor,
                      .key_factor = attention->key_factor,
                      .cap = attention->cap};
    size_t blocks = size_div_up(attention->heads, ROW_THREADS / WARP_LANES);
    launch_attend_locally(cuda_of(backend), grid_of(attention->rows, blocks, ROW_THREADS), &task);
}
