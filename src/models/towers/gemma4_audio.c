// Gemma 4's audio tower. Two convolutions turn every four frames into a token, and conformer layers
// follow. Nothing in those looks ahead.
//
// A clip passes through it in pieces: its entry, a band of tokens at a time; each of a layer's four
// blocks, for the whole clip; and its exit.
#include <math.h>

#include "base/checked.h"
#include "base/elementary.h"
#include "models/towers/clamped_linear.h"
#include "models/towers/subsampling.h"
#include "models/towers/tensors.h"

#define MLP_GROWTH 4
#define MAX_TAPS 64
#define LONGEST_TIMESCALE 10000.0
// Most of a layer's norms ignore rms_norm_eps.
#define FIXED_EPSILON 1e-6F
// Training clips activations to `gradient_clipping`. From here up, that only averts an overflow.
#define HARMLESS_CLIPPING 1e9

typedef enum {
    BLOCK_FIRST_MLP,
    BLOCK_ATTENTION,
    BLOCK_CONVOLUTION,
    BLOCK_SECOND_MLP,
    BLOCKS_A_LAYER
} Block;

typedef struct {
    Norm before;
    ClampedLinear up;
    ClampedLinear down;
    Norm after;
} Mlp;

typedef struct {
    Norm before;
    ClampedLinear heads[HEAD_ROLES];
    Matrix distance_keys;
    float *query_scales;
    ClampedLinear output;
    Norm after;
} Attention;

typedef struct {
    Norm before;
    ClampedLinear start; // To values, and then their gates.
    float *taps;
    Norm norm;
    ClampedLinear end;
} Convolution;

typedef struct {
    Mlp mlps[2];
    Attention attention;
    Convolution convolution;
    Norm last;
} Layer;

typedef struct {
    size_t width;
    size_t heads;
    size_t layer_count;
    size_t window; // How many tokens a token attends to, with itself.
    size_t taps;
    float logit_cap;
    float mlp_weight;
    float epsilon;
    bool clamps;
    WeightShape taps_shape;
    Subsampling subsampling;
    Layer *layers;
    Matrix output;
    Matrix projection;

    float *residual;      // [tokens][width]
    float *narrow;        // The same.
    float *wide;          // For each token, the MLP's row, its heads, or the exit's two rows.
    float *distances;     // [window][width]
    float *distance_keys; // The same.
    float *staged;        // The same, on the host.
} Audio;

static MediaItem largest_item(const Tower *tower, size_t tokens) {
    const Audio *audio = tower->parts;
    return (MediaItem){.kind = MEDIA_AUDIO,
                       .token_count = tokens,
                       .row_count = size_mul(tokens, FRAMES_A_TOKEN),
                       .row_width = audio->subsampling.bins};
}

static void lay_out(Tower *tower, const MediaItem *largest, Room *device, Room *host) {
    Audio *audio = tower->parts;
    size_t tokens = largest->token_count;
    size_t row_size = audio->width * sizeof(float);
    size_t wide = size_max(MLP_GROWTH * audio->width, audio->output.rows + tower->output_width);
    subsampling_lay_out(&audio->subsampling, tokens, device, host);
    audio->residual = room_take(device, tokens, row_size);
    audio->narrow = room_take(device, tokens, row_size);
    audio->wide = room_take(device, tokens, wide * sizeof(float));
    audio->distances = room_take(device, audio->window, row_size);
    audio->distance_keys = room_take(device, audio->window, row_size);
    audio->staged = room_take(host, audio->window, row_size);
}

static bool check_item(const Tower *tower, const MediaItem *item, Error *error) {
    const Audio *audio = tower->parts;
    if (item->row_width != audio->subsampling.bins ||
        item->token_count != size_div_up(item->row_count, FRAMES_A_TOKEN)) {
        return error_set(error, ERROR_INVALID,
                         "the clip's %zu frames of %zu bins for %zu tokens do not suit the audio "
                         "tower, which makes a token of %zu frames of %zu bins",
                         item->row_count, item->row_width, item->token_count, FRAMES_A_TOKEN,
                         audio->subsampling.bins);
    }
    return true;
}

// A distance between two tokens is encoded as its sines on many scales, and then its cosines.
static void send_distances(const Audio *audio, Backend *backend) {
    size_t half = audio->width / 2;
    double step = elementary_log(LONGEST_TIMESCALE) / (double)size_max(half - 1, 1);
    for (size_t i = 0; i < half; i++) {
        double frequency = elementary_exp(-step * (double)i);
        for (size_t distance = 0; distance < audio->window; distance++) {
            double sine;
            double cosine;
            elementary_sincos((double)distance * frequency, &sine, &cosine);
            audio->staged[distance * audio->width + i] = (float)sine;
            audio->staged[distance * audio->width + half + i] = (float)cosine;
        }
    }
    backend->copy(backend, audio->distances, audio->staged,
                  audio->window * audio->width * sizeof(float));
}

static void add_to_residual(const Audio *audio, const TowerPass *pass, const float *term,
                            Norm norm) {
    RowSum sum = {.term = {term, pass->item->token_count, norm},
                  .width = audio->width,
                  .out = {audio->residual, true},
                  .factor = 1};
    PASS_RUN(pass, sum_rows, &sum);
}

static void run_mlp(const Audio *audio, const TowerPass *pass, const Mlp *mlp) {
    size_t rows = pass->item->token_count;
    float *hidden = audio->wide;
    float *result = audio->narrow;
    clamped_linear_run(pass, &mlp->up, (Input){audio->residual, rows, mlp->before}, audio->narrow,
                       hidden);
    RowMap bending = {hidden, rows, mlp->up.matrix.rows, hidden, .curve = CURVE_SILU};
    PASS_RUN(pass, map_rows, &bending);
    clamped_linear_run(pass, &mlp->down, (Input){hidden, .rows = rows}, hidden, result);
    RowMap weighing = {
        result, rows, audio->width, result, .norm = mlp->after, .factor = audio->mlp_weight};
    PASS_RUN(pass, map_rows, &weighing);
    add_to_residual(audio, pass, result, (Norm){0});
}

static void run_attention(const Audio *audio, const TowerPass *pass, const Attention *attention) {
    size_t rows = pass->item->token_count;
    size_t head_size = audio->width / audio->heads;
    LocalAttention local = {.rows = rows,
                            .heads = audio->heads,
                            .head_size = head_size,
                            .window = audio->window,
                            .distance_keys = audio->distance_keys,
                            .query_scales = attention->query_scales,
                            .query_factor = (float)(M_LOG2E / sqrt((double)head_size)),
                            .key_factor = (float)(M_LOG2E * elementary_log(1 + M_E)),
                            .cap = audio->logit_cap,
                            .out = audio->narrow};
    for (size_t role = 0; role < HEAD_ROLES; role++) {
        float *heads = buffer_from(audio->wide, role * rows * audio->width);
        clamped_linear_run(pass, &attention->heads[role],
                           (Input){audio->residual, rows, attention->before}, audio->narrow, heads);
        local.inputs[role] = heads;
    }
    pass_project(pass, &attention->distance_keys, (Input){audio->distances, .rows = audio->window},
                 (Destination){audio->distance_keys, false});
    PASS_RUN(pass, attend_locally, &local);
    clamped_linear_run(pass, &attention->output, (Input){audio->narrow, .rows = rows},
                       audio->narrow, audio->wide);
    add_to_residual(audio, pass, audio->wide, attention->after);
}

static void run_convolution(const Audio *audio, const TowerPass *pass, const Convolution *block) {
    size_t rows = pass->item->token_count;
    size_t width = audio->width;
    float *narrow = audio->narrow;
    clamped_linear_run(pass, &block->start, (Input){audio->residual, rows, block->before}, narrow,
                       audio->wide);
    GatedConvolution convolution = {audio->wide, rows, width, block->taps, audio->taps, narrow};
    PASS_RUN(pass, convolve_gated, &convolution);
    RowMap bending = {narrow, rows, width, narrow, .norm = block->norm, .curve = CURVE_SILU};
    PASS_RUN(pass, map_rows, &bending);
    clamped_linear_run(pass, &block->end, (Input){narrow, .rows = rows}, narrow, audio->wide);
    add_to_residual(audio, pass, audio->wide, (Norm){0});
}

static void run_block(const Audio *audio, const TowerPass *pass, const Layer *layer, Block block) {
    if (block == BLOCK_FIRST_MLP) {
        run_mlp(audio, pass, &layer->mlps[0]);
    } else if (block == BLOCK_ATTENTION) {
        run_attention(audio, pass, &layer->attention);
    } else if (block == BLOCK_CONVOLUTION) {
        run_convolution(audio, pass, &layer->convolution);
    } else {
        run_mlp(audio, pass, &layer->mlps[1]);
        RowMap norm = {audio->residual, pass->item->token_count, audio->width, audio->residual,
                       .norm = layer->last};
        PASS_RUN(pass, map_rows, &norm);
    }
}

static void leave(const Audio *audio, const TowerPass *pass) {
    size_t rows = pass->item->token_count;
    float *outputs = audio->wide;
    float *tokens = buffer_from(audio->wide, rows * audio->output.rows);
    pass_project(pass, &audio->output, (Input){audio->residual, .rows = rows},
                 (Destination){outputs, false});
    RowMap norm = {outputs, rows, audio->output.rows, outputs, .norm.epsilon = audio->epsilon};
    PASS_RUN(pass, map_rows, &norm);
    pass_project(pass, &audio->projection, (Input){outputs, .rows = rows},
                 (Destination){tokens, false});
    if (!pass->is_dry) {
        pass->backend->copy(pass->backend, pass->embeddings, tokens,
                            rows * audio->projection.rows * sizeof *tokens);
    }
}

static size_t count_pieces(const Tower *tower, const MediaItem *item) {
    const Audio *audio = tower->parts;
    return subsampling_count_bands(item) + audio->layer_count * BLOCKS_A_LAYER + 1;
}

static void run_piece(const Tower *tower, const TowerPass *pass, size_t piece) {
    const Audio *audio = tower->parts;
    size_t bands = subsampling_count_bands(pass->item);
    if (piece == 0 && !pass->is_dry) {
        send_distances(audio, pass->backend);
    }
    if (piece < bands) {
        subsampling_run_band(&audio->subsampling, pass, piece, audio->residual);
    } else if (piece - bands < audio->layer_count * BLOCKS_A_LAYER) {
        run_block(audio, pass, &audio->layers[(piece - bands) / BLOCKS_A_LAYER],
                  (Block)((piece - bands) % BLOCKS_A_LAYER));
    } else {
        leave(audio, pass);
    }
}

static const TowerDesign DESIGN = {largest_item, lay_out, check_item, count_pieces, run_piece};

// What a block's weights are declared within.
typedef struct {
    Network *network;
    Audio *audio;
    const char *module;
} Scope;

static const char *name_in(Scope scope, const char *name) {
    return network_name(scope.network, scope.module, name);
}

static Scope scope_in(Scope scope, const char *name) {
    return (Scope){scope.network, scope.audio, name_in(scope, name)};
}

static void add_norm(Scope scope, Norm *norm, const char *name, float epsilon) {
    network_add_norm(scope.network, norm, name_in(scope, name), scope.audio->width,
                     (NormStyle){.epsilon = epsilon});
}

static void add_linear(Scope scope, ClampedLinear *linear, const char *name, size_t rows,
                       size_t columns) {
    clamped_linear_declare(scope.network, linear, name_in(scope, name), rows, columns,
                           scope.audio->clamps);
}

static void declare_mlp(Scope scope, Mlp *mlp) {
    size_t width = scope.audio->width;
    add_norm(scope, &mlp->before, "pre_layer_norm", FIXED_EPSILON);
    add_linear(scope, &mlp->up, "ffw_layer_1", MLP_GROWTH * width, width);
    add_linear(scope, &mlp->down, "ffw_layer_2", width, MLP_GROWTH * width);
    add_norm(scope, &mlp->after, "post_layer_norm", FIXED_EPSILON);
}

static void declare_attention(Scope scope, Attention *attention) {
    size_t width = scope.audio->width;
    add_norm(scope, &attention->before, "norm_pre_attn", FIXED_EPSILON);
    add_linear(scope, &attention->heads[HEAD_QUERIES], "self_attn.q_proj", width, width);
    add_linear(scope, &attention->heads[HEAD_KEYS], "self_attn.k_proj", width, width);
    add_linear(scope, &attention->heads[HEAD_VALUES], "self_attn.v_proj", width, width);
    network_add_linear(scope.network, &attention->distance_keys,
                       name_in(scope, "self_attn.relative_k_proj"), width, width, false);
    network_add_parameter(scope.network, &attention->query_scales,
                          name_in(scope, "self_attn.per_dim_scale"), width / scope.audio->heads);
    add_linear(scope, &attention->output, "self_attn.post", width, width);
    add_norm(scope, &attention->after, "norm_post_attn", FIXED_EPSILON);
}

static void declare_convolution(Scope scope, Convolution *block) {
    Audio *audio = scope.audio;
    size_t width = audio->width;
    add_norm(scope, &block->before, "pre_layer_norm", audio->epsilon);
    add_linear(scope, &block->start, "linear_start", 2 * width, width);
    WeightSpec taps = {name_in(scope, "depthwise_conv1d.weight"), WEIGHT_TENSOR, width, audio->taps,
                       .shape = &audio->taps_shape};
    network_add_weight(scope.network, (DeclaredWeight){taps, .vector = &block->taps});
    add_norm(scope, &block->norm, "conv_norm", audio->epsilon);
    add_linear(scope, &block->end, "linear_end", width, width);
}

static void declare_layer(Scope scope, Layer *layer) {
    declare_mlp(scope_in(scope, "feed_forward1"), &layer->mlps[0]);
    declare_attention(scope, &layer->attention);
    declare_convolution(scope_in(scope, "lconv1d"), &layer->convolution);
    declare_mlp(scope_in(scope, "feed_forward2"), &layer->mlps[1]);
    add_norm(scope, &layer->last, "norm_out", FIXED_EPSILON);
}

// With a chunk of another size, transformers would also shift the distances.
static void refuse_variants(Config config, const Audio *audio) {
    tower_check_activation(config, "hidden_act", "silu");
    if (audio->width % 2 != 0 || audio->width % audio->heads != 0) {
        config_fail(config, ERROR_INVALID, "hidden_size",
                    "must be even, and a multiple of num_attention_heads");
    }
    if (config_size(config, "attention_context_left", 13) != audio->window + 1) {
        config_fail(config, ERROR_UNSUPPORTED, "attention_context_left",
                    "must be one more than attention_chunk_size");
    }
    if (config_count_or_zero(config, "attention_context_right", 0, CONFIG_MAX_SIZE) != 0) {
        config_fail(config, ERROR_UNSUPPORTED, "attention_context_right", "must be 0");
    }
    if (config_positive(config, "gradient_clipping", 1e10) < HARMLESS_CLIPPING) {
        config_fail(config, ERROR_UNSUPPORTED, "gradient_clipping", "must be at least 1e9");
    }
}

// The fallbacks are those of transformers.
static void read_settings(Config config, Audio *audio) {
    *audio = (Audio){
        .width = config_size(config, "hidden_size", 1024),
        .heads = config_size(config, "num_attention_heads", 8),
        .layer_count = config_count(config, "num_hidden_layers", 12, NETWORK_MAX_LAYERS),
        .window = config_count(config, "attention_chunk_size", 12, LOCAL_MAX_WINDOW),
        .taps = config_count(config, "conv_kernel_size", 5, MAX_TAPS),
        .logit_cap = (float)config_positive(config, "attention_logit_cap", 50),
        .mlp_weight = (float)config_positive(config, "residual_weight", 0.5),
        .epsilon = (float)config_positive(config, "rms_norm_eps", 1e-6),
        .clamps = config_flag(config, "use_clipped_linears", true),
    };
    audio->taps_shape = (WeightShape){3, {audio->width, audio->taps, 1}, .has_channels = true};
    refuse_variants(config, audio);
}

void gemma4_audio_declare(Tower *tower) {
    Network *network = &tower->network;
    Audio *audio = network_alloc(network, sizeof *audio);
    if (!audio) {
        return;
    }
    read_settings(network->config, audio);
    tower->design = &DESIGN;
    tower->parts = audio;
    tower->output_width = tower_text_width(network);
    subsampling_declare(network, &audio->subsampling, audio->width, audio->epsilon);
    audio->layers = network_alloc(network, audio->layer_count * sizeof *audio->layers);
    for (size_t i = 0; audio->layers && i < audio->layer_count; i++) {
        const char *module = tower_layer_name(network, "audio_tower.layers", i);
        declare_layer((Scope){network, audio, module}, &audio->layers[i]);
    }
    size_t outputs = config_size(network->config, "output_proj_dims", 1536);
    network_add_linear(network, &audio->output, "audio_tower.output_proj", outputs, audio->width,
                       true);
    network_add_linear(network, &audio->projection, "embed_audio.embedding_projection",
                       tower->output_width, outputs, false);
}
