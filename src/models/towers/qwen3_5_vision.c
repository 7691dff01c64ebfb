// The vision tower of Qwen3.5 and later: LayerNorms, biases, and an MLP without a gate.
#include <math.h>

#include "base/checked.h"
#include "models/towers/tensors.h"
#include "models/towers/vision.h"

#define NORM_EPSILON 1e-6F
#define MAX_FRAMES 16

typedef struct {
    Norm norm;
    float *bias;
} LayerNorm;

typedef struct {
    LayerNorm before;
    Matrix first;
    Matrix second;
} Mlp;

typedef struct {
    LayerNorm before_attention;
    Matrix heads;
    Matrix output;
    Mlp mlp;
} Layer;

typedef struct {
    Vision vision;
    size_t table_side; // The learned positions are a square, which is stretched over the image.
    WeightShape patch_shape;
    Layer *layers;
    Mlp merger;
} Qwen;

static const Qwen *qwen_of(const Vision *vision) {
    return (const Qwen *)vision;
}

static size_t count_positions(const Vision *vision, const MediaItem *item) {
    (void)item;
    return vision->position_table.rows;
}

static size_t position_row(const Vision *vision, const MediaItem *item, size_t index) {
    (void)vision;
    (void)item;
    return index;
}

// The two nearest places of the table along one axis. The corners of both grids coincide.
static void tap_axis(size_t coordinate, size_t length, size_t table_side, Tap taps[2]) {
    float place = (float)coordinate * (float)(table_side - 1) / (float)size_max(length - 1, 1);
    size_t below = size_min((size_t)place, table_side - 1);
    float fraction = place - (float)below;
    taps[0] = (Tap){(uint32_t)below, 1 - fraction};
    taps[1] = (Tap){(uint32_t)size_min(below + 1, table_side - 1), fraction};
}

static void tap_positions(const Vision *vision, const MediaItem *item, Cell cell, Tap *taps) {
    size_t side = qwen_of(vision)->table_side;
    Tap down[2];
    Tap across[2];
    tap_axis(cell.y, item->grid_height, side, down);
    tap_axis(cell.x, item->grid_width, side, across);
    for (size_t i = 0; i < 4; i++) {
        taps[i] = (Tap){down[i / 2].row * (uint32_t)side + across[i % 2].row,
                        down[i / 2].weight * across[i % 2].weight};
    }
}

// The processor puts channels first, and MLX's weights have them last.
static void prepare_patches(const Vision *vision, float *patches, size_t count) {
    if (qwen_of(vision)->patch_shape.channels_first) {
        return;
    }
    size_t pixels = vision->patch_width / VISION_CHANNELS;
    for (size_t row = 0; row < count; row++) {
        float *patch = patches + row * vision->patch_width;
        memcpy(vision->spare_patch, patch, vision->patch_width * sizeof *patch);
        for (size_t pixel = 0; pixel < pixels; pixel++) {
            for (size_t channel = 0; channel < VISION_CHANNELS; channel++) {
                *patch++ = vision->spare_patch[channel * pixels + pixel];
            }
        }
    }
}

// Into the narrow buffer.
static void apply_norm(const Vision *vision, const TowerPass *pass, LayerNorm norm,
                       const float *values, size_t rows) {
    RowMap map = {
        values,           rows, vision->width, vision->narrow, .centres = true, .norm = norm.norm,
        .bias = norm.bias};
    PASS_RUN(pass, map_rows, &map);
}

static void make_heads(const Vision *vision, size_t index, const VisionBand *band,
                       TwoWayInputs *inputs) {
    const Layer *layer = &qwen_of(vision)->layers[index];
    apply_norm(vision, band->pass, layer->before_attention, band->residual, band->count);
    pass_project(band->pass, &layer->heads, (Input){vision->narrow, .rows = band->count},
                 (Destination){vision->wide[0], false});
    inputs->stride = HEAD_ROLES * vision->width;
    for (size_t role = 0; role < HEAD_ROLES; role++) {
        inputs->heads[role].values = buffer_from(vision->wide[0], role * vision->width);
    }
}

// Its input is in the narrow buffer.
static void run_mlp(const Vision *vision, const TowerPass *pass, const Mlp *mlp, size_t rows,
                    Curve curve, Destination out) {
    float *hidden = vision->wide[1];
    pass_project(pass, &mlp->first, (Input){vision->narrow, .rows = rows},
                 (Destination){hidden, false});
    RowMap bending = {hidden, rows, mlp->first.rows, hidden, .curve = curve};
    PASS_RUN(pass, map_rows, &bending);
    pass_project(pass, &mlp->second, (Input){hidden, .rows = rows}, out);
}

static void finish_layer(const Vision *vision, size_t index, const VisionBand *band) {
    const Layer *layer = &qwen_of(vision)->layers[index];
    Destination residual = {band->residual, true};
    pass_project(band->pass, &layer->output, (Input){vision->narrow, .rows = band->count},
                 residual);
    apply_norm(vision, band->pass, layer->mlp.before, band->residual, band->count);
    run_mlp(vision, band->pass, &layer->mlp, band->count, CURVE_GELU, residual);
}

// A block's patches are adjacent rows, so they are already the merger's one row.
static const float *make_tokens(const Vision *vision, const VisionBand *band) {
    const Mlp *merger = &qwen_of(vision)->merger;
    size_t block = vision->merge * vision->merge;
    apply_norm(vision, band->pass, merger->before,
               buffer_from(band->residual, band->first * block * vision->width),
               band->count * block);
    run_mlp(vision, band->pass, merger, band->count, CURVE_EXACT_GELU,
            (Destination){vision->wide[0], false});
    return vision->wide[0];
}

static const VisionFamily FAMILY = {
    .layout = IMAGE_LAYOUT_QWEN,
    .position_taps = 4,
    .count_positions = count_positions,
    .position_row = position_row,
    .tap_positions = tap_positions,
    .prepare_patches = prepare_patches,
    .make_heads = make_heads,
    .finish_layer = finish_layer,
    .make_tokens = make_tokens,
};

static void add_bias(Network *network, float **bias, const char *module, size_t width) {
    WeightSpec spec = {module, WEIGHT_BIAS, .rows = 1, .columns = width};
    network_add_weight(network, (DeclaredWeight){spec, .vector = bias});
}

static void add_norm(Network *network, LayerNorm *norm, const char *module, size_t width) {
    network_add_norm(network, &norm->norm, module, width, (NormStyle){.epsilon = NORM_EPSILON});
    add_bias(network, &norm->bias, module, width);
}

static void add_mlp(Network *network, Mlp *mlp, const char *module, size_t inputs, size_t inner,
                    size_t outputs) {
    network_add_linear(network, &mlp->first, network_name(network, module, "linear_fc1"), inner,
                       inputs, true);
    network_add_linear(network, &mlp->second, network_name(network, module, "linear_fc2"), outputs,
                       inner, true);
}

static void declare_layer(Network *network, const Vision *vision, Layer *layer,
                          const char *module) {
    size_t width = vision->width;
    add_norm(network, &layer->before_attention, network_name(network, module, "norm1"), width);
    network_add_linear(network, &layer->heads, network_name(network, module, "attn.qkv"),
                       HEAD_ROLES * width, width, true);
    network_add_linear(network, &layer->output, network_name(network, module, "attn.proj"), width,
                       width, true);
    add_norm(network, &layer->mlp.before, network_name(network, module, "norm2"), width);
    add_mlp(network, &layer->mlp, network_name(network, module, "mlp"), width, vision->inner_width,
            width);
}

static void refuse_variants(Config config, const Vision *vision, size_t output_width) {
    tower_check_activation(config, "hidden_act", "gelu_pytorch_tanh");
    if (vision->heads * vision->head_size != vision->width) {
        config_fail(config, ERROR_INVALID, "num_heads", "must divide hidden_size");
    }
    if (config_size(config, "in_channels", VISION_CHANNELS) != VISION_CHANNELS) {
        config_fail(config, ERROR_UNSUPPORTED, "in_channels", "must be 3");
    }
    if (config_size(config, "out_hidden_size", 3584) != output_width) {
        config_fail(config, ERROR_INVALID, "out_hidden_size",
                    "must be the text model's hidden_size, %zu", output_width);
    }
    const Json *deepstack = json_get(config.object, "deepstack_visual_indexes");
    if (!json_is(deepstack, JSON_ARRAY) || deepstack->count > 0) {
        config_refuse(config, "deepstack_visual_indexes");
    }
}

// The fallbacks are those of transformers.
static void read_settings(Config config, Qwen *qwen) {
    size_t patch = config_count(config, "patch_size", 16, VISION_MAX_PATCH_SIZE);
    size_t frames = config_count(config, "temporal_patch_size", 2, MAX_FRAMES);
    Vision *vision = &qwen->vision;
    *vision = (Vision){
        .family = &FAMILY,
        .width = config_size(config, "hidden_size", 1152),
        .inner_width = config_size(config, "intermediate_size", 4304),
        .layer_count = config_count(config, "depth", 27, NETWORK_MAX_LAYERS),
        .heads = config_count(config, "num_heads", 16, VISION_MAX_HEADS),
        .merge = config_count(config, "spatial_merge_size", 2, VISION_MAX_MERGE),
        .patch_width = VISION_CHANNELS * frames * patch * patch,
        .longest_side = SIZE_MAX,
    };
    vision->head_size = vision->width / vision->heads;
    vision->scale = 1 / sqrtf((float)size_max(vision->head_size, 1));
    qwen->patch_shape = (WeightShape){
        5, {vision->width, frames, patch, patch, VISION_CHANNELS}, .has_channels = true};
}

static void declare_ends(Network *network, Qwen *qwen, size_t output_width) {
    Vision *vision = &qwen->vision;
    size_t width = vision->width;
    tower_add_shaped_matrix(network, &vision->patch_projection,
                            "vision_tower.patch_embed.proj.weight", &qwen->patch_shape, width,
                            vision->patch_width);
    add_bias(network, &vision->patch_projection.bias, "vision_tower.patch_embed.proj", width);
    size_t positions = config_size(network->config, "num_position_embeddings", 2304);
    qwen->table_side = (size_t)sqrt((double)positions);
    network_add_embedding(network, &vision->position_table, "vision_tower.pos_embed", positions,
                          width);
    size_t merged = width * vision->merge * vision->merge;
    add_norm(network, &qwen->merger.before, "vision_tower.merger.norm", width);
    add_mlp(network, &qwen->merger, "vision_tower.merger", merged, merged, output_width);
}

void qwen3_5_vision_declare(Tower *tower) {
    Network *network = &tower->network;
    Qwen *qwen = network_alloc(network, sizeof *qwen);
    if (!qwen) {
        return;
    }
    read_settings(network->config, qwen);
    tower->output_width = tower_text_width(network);
    refuse_variants(network->config, &qwen->vision, tower->output_width);
    vision_declare(tower, &qwen->vision, 10000);
    declare_ends(network, qwen, tower->output_width);
    qwen->layers = network_alloc(network, qwen->vision.layer_count * sizeof *qwen->layers);
    for (size_t i = 0; qwen->layers && i < qwen->vision.layer_count; i++) {
        declare_layer(network, &qwen->vision, &qwen->layers[i],
                      tower_layer_name(network, "vision_tower.blocks", i));
    }
}
