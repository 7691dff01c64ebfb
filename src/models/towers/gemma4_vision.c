// Gemma 4's vision tower. Its layers have the text model's four norms, and its heads are normed.
#include <math.h>

#include "models/towers/clamped_linear.h"
#include "models/towers/tensors.h"
#include "models/towers/vision.h"

typedef struct {
    Norm before_attention;
    ClampedLinear heads[HEAD_ROLES];
    Norm head_norms[HEAD_ROLES];
    ClampedLinear output;
    Norm after_attention;
    Norm before_mlp;
    ClampedLinear gate;
    ClampedLinear up;
    ClampedLinear down;
    Norm after_mlp;
} Layer;

typedef struct {
    Vision vision;
    bool clamps;
    float epsilon;
    WeightShape table_shape;
    Layer *layers;
    bool standardizes;
    float *standard_bias;
    float *standard_scale;
    Matrix projection;
} Gemma;

static const Gemma *gemma_of(const Vision *vision) {
    return (const Gemma *)vision;
}

// The table has a row for each x, and then one for each y.
static size_t count_positions(const Vision *vision, const MediaItem *item) {
    (void)vision;
    return item->grid_width + item->grid_height;
}

static size_t position_row(const Vision *vision, const MediaItem *item, size_t index) {
    return index < item->grid_width ? index : vision->longest_side + index - item->grid_width;
}

static void tap_positions(const Vision *vision, const MediaItem *item, Cell cell, Tap *taps) {
    (void)vision;
    taps[0] = (Tap){(uint32_t)cell.x, 1};
    taps[1] = (Tap){(uint32_t)(item->grid_width + cell.y), 1};
}

static void prepare_patches(const Vision *vision, float *patches, size_t count) {
    for (size_t i = 0; i < count * vision->patch_width; i++) {
        patches[i] = 2 * (patches[i] - 0.5F);
    }
}

static void make_heads(const Vision *vision, size_t index, const VisionBand *band,
                       TwoWayInputs *inputs) {
    const Gemma *gemma = gemma_of(vision);
    const Layer *layer = &gemma->layers[index];
    Projection all = {.input = {band->residual, band->count, layer->before_attention},
                      .count = HEAD_ROLES};
    inputs->stride = vision->heads * vision->head_size;
    for (size_t role = 0; role < HEAD_ROLES; role++) {
        all.matrices[role] = &layer->heads[role].matrix;
        all.outputs[role] = buffer_from(vision->wide[0], role * band->count * inputs->stride);
        inputs->heads[role] = (Heads){all.outputs[role], layer->head_norms[role]};
    }
    if (!gemma->clamps) {
        PASS_RUN(band->pass, project, &all);
        return;
    }
    for (size_t role = 0; role < HEAD_ROLES; role++) {
        clamped_linear_run(band->pass, &layer->heads[role], all.input, vision->narrow,
                           all.outputs[role]);
    }
}

// Leaves its result in the narrow buffer.
static void run_mlp(const Gemma *gemma, const Layer *layer, const VisionBand *band) {
    const Vision *vision = &gemma->vision;
    Input input = {band->residual, band->count, layer->before_mlp};
    if (!gemma->clamps) {
        GatedMlp mlp = {layer->gate.matrix, layer->up.matrix, layer->down.matrix, NONLINEAR_GELU};
        PASS_RUN(band->pass, run_mlp, &mlp, &input, (Destination){vision->narrow, false});
        return;
    }
    float *hidden = vision->wide[0];
    clamped_linear_run(band->pass, &layer->gate, input, vision->narrow, hidden);
    clamped_linear_run(band->pass, &layer->up, input, vision->narrow, vision->wide[1]);
    RowMap gating = {hidden,
                     band->count,
                     vision->inner_width,
                     hidden,
                     .curve = CURVE_GELU,
                     .factors = vision->wide[1],
                     .factor_stride = vision->inner_width};
    PASS_RUN(band->pass, map_rows, &gating);
    clamped_linear_run(band->pass, &layer->down, (Input){hidden, .rows = band->count}, hidden,
                       vision->narrow);
}

static void add_normed(const Vision *vision, const VisionBand *band, const float *term, Norm norm) {
    RowSum sum = {.term = {term, band->count, norm},
                  .width = vision->width,
                  .out = {band->residual, true},
                  .factor = 1};
    PASS_RUN(band->pass, sum_rows, &sum);
}

static void finish_layer(const Vision *vision, size_t index, const VisionBand *band) {
    const Layer *layer = &gemma_of(vision)->layers[index];
    clamped_linear_run(band->pass, &layer->output, (Input){vision->narrow, .rows = band->count},
                       vision->narrow, vision->wide[0]);
    add_normed(vision, band, vision->wide[0], layer->after_attention);
    run_mlp(gemma_of(vision), layer, band);
    add_normed(vision, band, vision->narrow, layer->after_mlp);
}

// A token is its block's mean, times the root of the width.
static void stage_pooling(const Vision *vision, const VisionBand *band) {
    size_t side = vision->merge;
    size_t grid_width = band->pass->item->grid_width;
    size_t across = grid_width / side;
    float weight = sqrtf((float)vision->width) / (float)(side * side);
    Tap *tap = vision->staged_taps;
    for (size_t token = band->first; token < band->first + band->count; token++) {
        size_t corner = (token / across * grid_width + token % across) * side;
        for (size_t i = 0; i < side * side; i++) {
            *tap++ = (Tap){(uint32_t)(corner + i / side * grid_width + i % side), weight};
        }
    }
}

static const float *make_tokens(const Vision *vision, const VisionBand *band) {
    const Gemma *gemma = gemma_of(vision);
    const TowerPass *pass = band->pass;
    float *pooled = vision->narrow;
    size_t taps = vision->merge * vision->merge;
    if (!pass->is_dry) {
        stage_pooling(vision, band);
    }
    RowMix pooling = {.table = band->residual,
                      .width = vision->width,
                      .taps = vision_send_taps(vision, pass, band->count * taps),
                      .taps_each = taps,
                      .rows = band->count,
                      .out = {pooled, false}};
    PASS_RUN(pass, mix_rows, &pooling);
    if (gemma->standardizes) {
        RowMap standard = {pooled,
                           band->count,
                           vision->width,
                           pooled,
                           .offset = gemma->standard_bias,
                           .factors = gemma->standard_scale};
        PASS_RUN(pass, map_rows, &standard);
    }
    RowMap norm = {pooled, band->count, vision->width, pooled, .norm.epsilon = gemma->epsilon};
    PASS_RUN(pass, map_rows, &norm);
    pass_project(pass, &gemma->projection, (Input){pooled, .rows = band->count},
                 (Destination){vision->wide[0], false});
    return vision->wide[0];
}

static const VisionFamily FAMILY = {
    .layout = IMAGE_LAYOUT_GEMMA,
    .position_taps = 2,
    .count_positions = count_positions,
    .position_row = position_row,
    .tap_positions = tap_positions,
    .prepare_patches = prepare_patches,
    .make_heads = make_heads,
    .finish_layer = finish_layer,
    .make_tokens = make_tokens,
};

// What a layer's weights are declared within.
typedef struct {
    Network *network;
    const Gemma *gemma;
    const char *module;
} Scope;

static void add_norm(Scope scope, Norm *norm, const char *name, size_t width) {
    network_add_norm(scope.network, norm, network_name(scope.network, scope.module, name), width,
                     (NormStyle){.epsilon = scope.gemma->epsilon});
}

static void add_linear(Scope scope, ClampedLinear *linear, const char *name, size_t rows,
                       size_t columns) {
    clamped_linear_declare(scope.network, linear, network_name(scope.network, scope.module, name),
                           rows, columns, scope.gemma->clamps);
}

static void declare_layer(Scope scope, Layer *layer) {
    const Vision *vision = &scope.gemma->vision;
    size_t width = vision->width;
    size_t heads_width = vision->heads * vision->head_size;
    add_norm(scope, &layer->before_attention, "input_layernorm", width);
    add_linear(scope, &layer->heads[HEAD_QUERIES], "self_attn.q_proj", heads_width, width);
    add_linear(scope, &layer->heads[HEAD_KEYS], "self_attn.k_proj", heads_width, width);
    add_linear(scope, &layer->heads[HEAD_VALUES], "self_attn.v_proj", heads_width, width);
    add_norm(scope, &layer->head_norms[HEAD_QUERIES], "self_attn.q_norm", vision->head_size);
    add_norm(scope, &layer->head_norms[HEAD_KEYS], "self_attn.k_norm", vision->head_size);
    layer->head_norms[HEAD_VALUES].epsilon = scope.gemma->epsilon;
    add_linear(scope, &layer->output, "self_attn.o_proj", width, heads_width);
    add_norm(scope, &layer->after_attention, "post_attention_layernorm", width);
    add_norm(scope, &layer->before_mlp, "pre_feedforward_layernorm", width);
    add_linear(scope, &layer->gate, "mlp.gate_proj", vision->inner_width, width);
    add_linear(scope, &layer->up, "mlp.up_proj", vision->inner_width, width);
    add_linear(scope, &layer->down, "mlp.down_proj", width, vision->inner_width);
    add_norm(scope, &layer->after_mlp, "post_feedforward_layernorm", width);
}

// The fallbacks are those of transformers.
static void read_settings(Config config, Gemma *gemma) {
    size_t patch = config_count(config, "patch_size", 16, VISION_MAX_PATCH_SIZE);
    gemma->vision = (Vision){
        .family = &FAMILY,
        .width = config_size(config, "hidden_size", 768),
        .inner_width = config_size(config, "intermediate_size", 3072),
        .layer_count = config_count(config, "num_hidden_layers", 16, NETWORK_MAX_LAYERS),
        .heads = config_count(config, "num_attention_heads", 12, VISION_MAX_HEADS),
        .head_size = config_size(config, "head_dim", 64),
        .scale = 1,
        .merge = config_count(config, "pooling_kernel_size", 3, VISION_MAX_MERGE),
        .patch_width = VISION_CHANNELS * patch * patch,
        .longest_side = config_size(config, "position_embedding_size", 10240),
    };
    gemma->clamps = config_flag(config, "use_clipped_linears", false);
    gemma->standardizes = config_flag(config, "standardize", false);
    gemma->epsilon = (float)config_positive(config, "rms_norm_eps", 1e-6);
    tower_check_activation(config, "hidden_activation", "gelu_pytorch_tanh");
    if (config_size(config, "num_key_value_heads", 12) != gemma->vision.heads) {
        config_fail(config, ERROR_UNSUPPORTED, "num_key_value_heads",
                    "must equal num_attention_heads");
    }
}

static void declare_ends(Network *network, Gemma *gemma, size_t output_width) {
    Vision *vision = &gemma->vision;
    size_t width = vision->width;
    network_add_linear(network, &vision->patch_projection, "vision_tower.patch_embedder.input_proj",
                       width, vision->patch_width, false);
    gemma->table_shape = (WeightShape){.rank = 3, .sizes = {2, vision->longest_side, width}};
    tower_add_shaped_matrix(network, &vision->position_table,
                            "vision_tower.patch_embedder.position_embedding_table",
                            &gemma->table_shape, 2 * vision->longest_side, width);
    if (gemma->standardizes) {
        network_add_parameter(network, &gemma->standard_bias, "vision_tower.std_bias", width);
        network_add_parameter(network, &gemma->standard_scale, "vision_tower.std_scale", width);
    }
    network_add_linear(network, &gemma->projection, "embed_vision.embedding_projection",
                       output_width, width, false);
}

void gemma4_vision_declare(Tower *tower) {
    Network *network = &tower->network;
    Gemma *gemma = network_alloc(network, sizeof *gemma);
    if (!gemma) {
        return;
    }
    read_settings(network->config, gemma);
    tower->output_width = tower_text_width(network);
    vision_declare(tower, &gemma->vision, 100);
    declare_ends(network, gemma, tower->output_width);
    gemma->layers = network_alloc(network, gemma->vision.layer_count * sizeof *gemma->layers);
    for (size_t i = 0; gemma->layers && i < gemma->vision.layer_count; i++) {
        const char *module = tower_layer_name(network, "vision_tower.encoder.layers", i);
        declare_layer((Scope){network, gemma, module}, &gemma->layers[i]);
    }
}
