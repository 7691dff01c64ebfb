#include "models/towers/subsampling.h"

#include "base/checked.h"
#include "models/towers/tensors.h"

#define BAND_TOKENS ((size_t)64)
#define ROOT "audio_tower.subsample_conv_projection"
#define CHANNELS_KEY "subsampling_conv_channels"

// Some consecutive lines of a picture.
typedef struct {
    size_t first;
    size_t count;
} Lines;

// Those that a halving reads to make `made`, of the `height` that there are.
static Lines lines_under(Lines made, size_t height) {
    size_t first = made.first > 0 ? 2 * made.first - 1 : 0;
    return (Lines){first, size_min(height, 2 * (made.first + made.count)) - first};
}

void subsampling_lay_out(Subsampling *subsampling, size_t max_tokens, Room *device, Room *host) {
    size_t lines = size_min(max_tokens, BAND_TOKENS);
    size_t picture = 0;
    size_t windows = 0;
    for (size_t level = HALVINGS; level > 0; level--) {
        const Matrix *matrix = &subsampling->halvings[level - 1].matrix;
        size_t points = lines * (subsampling->bins >> level);
        picture = size_max(picture, points * matrix->rows);
        windows = size_max(windows, points * matrix->columns);
        lines = 2 * lines + 1;
    }
    size_t frames = lines * subsampling->bins;
    subsampling->picture = room_take(device, size_max(picture, frames), sizeof(float));
    subsampling->windows = room_take(device, windows, sizeof(float));
    subsampling->staged = room_take(host, frames, sizeof(float));
}

size_t subsampling_count_bands(const MediaItem *item) {
    return size_div_up(item->token_count, BAND_TOKENS);
}

// From lines[0] to lines[1], in place.
static void halve(const Subsampling *subsampling, const TowerPass *pass, size_t level,
                  const Lines *lines) {
    const Halving *halving = &subsampling->halvings[level];
    float *picture = subsampling->picture;
    Unfolding unfolding = {.picture = picture,
                           .height = lines[0].count,
                           .width = subsampling->bins >> level,
                           .channels = halving->matrix.columns / UNFOLDED_POINTS,
                           .pads_top = lines[1].first == 0,
                           .channels_first = halving->shape.channels_first,
                           .lines = lines[1].count,
                           .out = subsampling->windows};
    PASS_RUN(pass, unfold, &unfolding);
    size_t points = unfolding.lines * unfolding.width / 2;
    pass_project(pass, &halving->matrix, (Input){subsampling->windows, .rows = points},
                 (Destination){picture, false});
    RowMap map = {picture,
                  points,
                  halving->matrix.rows,
                  picture,
                  .centres = true,
                  .norm = halving->norm,
                  .curve = CURVE_RELU};
    PASS_RUN(pass, map_rows, &map);
}

void subsampling_run_band(const Subsampling *subsampling, const TowerPass *pass, size_t band,
                          float *tokens) {
    const MediaItem *item = pass->item;
    size_t first = band * BAND_TOKENS;
    Lines lines[HALVINGS + 1];
    lines[HALVINGS] = (Lines){first, size_min(BAND_TOKENS, item->token_count - first)};
    for (size_t level = HALVINGS; level > 0; level--) {
        size_t height = size_div_up(item->row_count, (size_t)1 << (level - 1));
        lines[level - 1] = lines_under(lines[level], height);
    }
    if (!pass->is_dry) {
        media_read_rows(item, lines[0].first, lines[0].count, subsampling->staged);
        pass->backend->copy(pass->backend, subsampling->picture, subsampling->staged,
                            lines[0].count * subsampling->bins * sizeof(float));
    }
    for (size_t level = 0; level < HALVINGS; level++) {
        halve(subsampling, pass, level, lines + level);
    }
    const Matrix *projection = &subsampling->projection;
    pass_project(pass, projection, (Input){subsampling->picture, .rows = lines[HALVINGS].count},
                 (Destination){buffer_from(tokens, first * projection->rows), false});
}

static size_t read_channels(Config config, size_t level) {
    static const size_t usual[HALVINGS] = {128, 32};
    const Json *list = json_get(config.object, CHANNELS_KEY);
    if (!json_is_set(list)) {
        return usual[level];
    }
    int64_t count = 0;
    if (list->type != JSON_ARRAY || list->count != HALVINGS ||
        !json_to_int(&list->items[level], &count) || count < 1 ||
        count > (int64_t)CONFIG_MAX_SIZE) {
        config_fail(config, ERROR_INVALID, CHANNELS_KEY, "must list two numbers of channels");
        return usual[level];
    }
    return (size_t)count;
}

void subsampling_declare(Network *network, Subsampling *subsampling, size_t width, float epsilon) {
    static const char *const modules[HALVINGS] = {ROOT ".layer0", ROOT ".layer1"};
    // transformers takes the first convolution's channels for the number of bins too.
    subsampling->bins = read_channels(network->config, 0);
    if (subsampling->bins % FRAMES_A_TOKEN != 0) {
        config_fail(network->config, ERROR_UNSUPPORTED, CHANNELS_KEY,
                    "must start with a multiple of %zu", FRAMES_A_TOKEN);
    }
    size_t inputs = 1;
    for (size_t level = 0; level < HALVINGS; level++) {
        Halving *halving = &subsampling->halvings[level];
        size_t outputs = read_channels(network->config, level);
        halving->shape =
            (WeightShape){4, {outputs, UNFOLDED_SIDE, UNFOLDED_SIDE, inputs}, .has_channels = true};
        tower_add_shaped_matrix(network, &halving->matrix,
                                network_name(network, modules[level], "conv.weight"),
                                &halving->shape, outputs, UNFOLDED_POINTS * inputs);
        network_add_norm(network, &halving->norm, network_name(network, modules[level], "norm"),
                         outputs, (NormStyle){.epsilon = epsilon});
        inputs = outputs;
    }
    network_add_linear(network, &subsampling->projection, ROOT ".input_proj_linear", width,
                       (subsampling->bins >> HALVINGS) * inputs, false);
}
