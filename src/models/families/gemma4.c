// Gemma 4: mostly sliding windows, and a norm on both sides of every block. Some sizes run routed
// experts beside the MLP; others have per-layer embeddings, and last layers that keep no KV.
#include "models/families/gemma4.h"

#include <math.h>

#include "models/blocks/feed_forward.h"
#include "models/blocks/per_layer_inputs.h"
#include "models/families.h"
#include "models/families/gemma4_attention.h"

typedef struct {
    Norm router_norm;
    Matrix router;
    Norm input_norm;
    Experts experts;
    Norm mlp_output_norm;
    Norm experts_output_norm;
} Mixture;

typedef struct {
    Norm before_attention;
    Attention attention;
    Norm after_attention;
    Norm before_mlp;
    GatedMlp mlp;
    Mixture mixture;
    Norm after_mlp;
    PerLayerStep per_layer;
    float *scalar;
} Layer;

typedef struct {
    Ends ends;
    NormStyle norms;
    Gemma4Attention attention;
    PerLayerInputs per_layer;
    Buffers buffers;
    float *branch; // [rows][hidden]: a block's result, before its norm.
    bool has_experts;
    size_t kv_layers; // The first so many keep keys and values.
    Layer *layers;
} Gemma;

// out = (out + norm(branch)) * scalar
static void sum_normed(const Step *step, const Gemma *gemma, const float *branch, Norm norm,
                       Destination out, const float *scalar) {
    RowSum sum = {.term = {branch, step->row_count, norm},
                  .width = gemma->ends.hidden,
                  .out = out,
                  .scalar = scalar,
                  .factor = 1};
    STEP_RUN(step, sum_rows, &sum);
}

// The dense MLP runs while the routed experts may still be on their way from the disk.
static void run_feed_forward(const Step *step, const Gemma *gemma, const Layer *layer) {
    const Mixture *mixture = &layer->mixture;
    const float *residual = gemma->ends.residual;
    float *scores = gemma->buffers.queries;
    float *routed = gemma->buffers.mixed;
    Destination branch = {gemma->branch, false};
    ExpertSource *source = step_source(step, &mixture->experts);
    if (gemma->has_experts) {
        project_one(step, &mixture->router, residual, mixture->router_norm,
                    (Destination){scores, false});
        STEP_RUN(step, route, &mixture->experts, source, scores, step->row_count);
    }
    STEP_RUN(step, run_mlp, &layer->mlp, &(Input){residual, step->row_count, layer->before_mlp},
             branch);
    if (gemma->has_experts) {
        Input input = {residual, step->row_count, mixture->input_norm};
        sum_normed(step, gemma, gemma->branch, mixture->mlp_output_norm, branch, NULL);
        STEP_RUN(step, run_experts, &mixture->experts, source, &input,
                 (Destination){routed, false});
        sum_normed(step, gemma, routed, mixture->experts_output_norm,
                   (Destination){gemma->branch, true}, NULL);
    }
}

static void run_layer(const Network *network, Step *step, const Gemma *gemma, size_t index) {
    const Layer *layer = &gemma->layers[index];
    Destination residual = {gemma->ends.residual, .accumulate = true};
    Input input = {residual.values, step->row_count, layer->before_attention};
    attention_run(network, step, &layer->attention, &gemma->buffers, input,
                  (Destination){gemma->branch, false}, index + 1 == gemma->kv_layers);
    sum_normed(step, gemma, gemma->branch, layer->after_attention, residual, NULL);
    run_feed_forward(step, gemma, layer);
    if (gemma->per_layer.width == 0) {
        sum_normed(step, gemma, gemma->branch, layer->after_mlp, residual, layer->scalar);
        return;
    }
    sum_normed(step, gemma, gemma->branch, layer->after_mlp, residual, NULL);
    per_layer_run(step, &gemma->per_layer, &layer->per_layer, index, &gemma->buffers,
                  residual.values, gemma->branch);
    sum_normed(step, gemma, gemma->branch, layer->per_layer.norm, residual, layer->scalar);
}

static void forward(const Network *network, Step *step) {
    const Gemma *gemma = network->layers;
    const Ends *ends = &gemma->ends;
    ends_embed(step, ends, embedding_scale(&ends->embedding, ends->hidden));
    STEP_RUN(step, prepare_rotary, &gemma->attention.sliding_rotary, step->rows, step->row_count);
    STEP_RUN(step, prepare_rotary, &gemma->attention.full_rotary, step->rows, step->row_count);
    if (gemma->per_layer.width > 0) {
        per_layer_prepare(step, &gemma->per_layer, &gemma->buffers, ends);
    }
    for (size_t i = 0; i < ends->layer_count; i++) {
        network_enter_layer(network, step, i);
        run_layer(network, step, gemma, i);
    }
    ends_write_logits(network, step, ends);
}

const Ends *gemma4_ends(const Network *network) {
    return &((const Gemma *)network->layers)->ends;
}

void gemma4_run_assistant_layers(const Network *network, Step *step) {
    const Gemma *gemma = network->layers;
    STEP_RUN(step, prepare_rotary, &gemma->attention.sliding_rotary, step->rows, step->row_count);
    STEP_RUN(step, prepare_rotary, &gemma->attention.full_rotary, step->rows, step->row_count);
    for (size_t i = 0; i < gemma->ends.layer_count; i++) {
        run_layer(network->target, step, gemma, i);
    }
}

static void declare_norm(Network *network, const Gemma *gemma, Norm *norm, const char *layer,
                         const char *name) {
    network_add_norm(network, norm, network_name(network, layer, name), gemma->ends.hidden,
                     gemma->norms);
}

static void declare_mixture(Network *network, Gemma *gemma, Mixture *mixture, const char *layer) {
    size_t hidden = gemma->ends.hidden;
    size_t inner = config_size(network->config, "moe_intermediate_size", CONFIG_REQUIRED);
    ExpertNames names = {.module = network_name(network, layer, "experts.switch_glu"),
                         .hf_module = network_name(network, layer, "experts"),
                         .count_key = "num_experts",
                         .chosen_key = "top_k_experts"};
    Experts *experts = &mixture->experts;
    experts_declare(network, experts, names,
                    (MlpShape){hidden, inner, .nonlinearity = NONLINEAR_GELU});
    experts->score_factor = 1 / sqrtf((float)hidden);
    size_t count = experts->bank.count;
    mixture->router_norm.epsilon = gemma->norms.epsilon;
    network_add_parameter(network, &mixture->router_norm.weight,
                          network_name(network, layer, "router.scale"), hidden);
    network_add_router(network, &mixture->router, network_name(network, layer, "router.proj"),
                       count, hidden);
    network_add_parameter(network, &experts->expert_scales,
                          network_name(network, layer, "router.per_expert_scale"), count);
    declare_norm(network, gemma, &mixture->input_norm, layer, "pre_feedforward_layernorm_2");
    declare_norm(network, gemma, &mixture->mlp_output_norm, layer, "post_feedforward_layernorm_1");
    declare_norm(network, gemma, &mixture->experts_output_norm, layer,
                 "post_feedforward_layernorm_2");
    network_add_buffer(network, &gemma->buffers.queries, count);
    network_add_buffer(network, &gemma->buffers.mixed, hidden);
}

static void declare_layer(Network *network, Gemma *gemma, size_t index) {
    Config config = network->config;
    Layer *layer = &gemma->layers[index];
    const char *name = network_start_layer(network, index);
    bool full = layer_is_full(config, GEMMA4_LAYERS, index, gemma->ends.layer_count);
    bool borrows_kv = index >= gemma->kv_layers;
    if (borrows_kv && !network->as_head &&
        network->states[full ? STATE_FULL : STATE_WINDOW].layers == 0) {
        config_fail(config, ERROR_INVALID, "num_kv_shared_layers",
                    "leaves layer %zu no cache of its type to share", index);
    }
    declare_norm(network, gemma, &layer->before_attention, name, "input_layernorm");
    attention_declare(network, &layer->attention, &gemma->buffers,
                      network_name(network, name, "self_attn"),
                      full ? gemma->attention.full : gemma->attention.sliding, borrows_kv);
    declare_norm(network, gemma, &layer->after_attention, name, "post_attention_layernorm");

    size_t inner = config_size(config, "intermediate_size", CONFIG_REQUIRED);
    bool doubled = config_flag(config, "use_double_wide_mlp", false) && borrows_kv;
    MlpShape shape = {gemma->ends.hidden, doubled ? 2 * inner : inner,
                      .nonlinearity = NONLINEAR_GELU};
    declare_norm(network, gemma, &layer->before_mlp, name, "pre_feedforward_layernorm");
    mlp_declare(network, &layer->mlp, network_name(network, name, "mlp"), shape);
    if (gemma->has_experts) {
        declare_mixture(network, gemma, &layer->mixture, name);
    }
    declare_norm(network, gemma, &layer->after_mlp, name, "post_feedforward_layernorm");
    if (gemma->per_layer.width > 0) {
        per_layer_declare_step(network, &layer->per_layer, &gemma->per_layer, name, gemma->norms);
    }
    network_add_parameter(network, &layer->scalar, network_name(network, name, "layer_scalar"), 1);
}

static void refuse_variants(Config config) {
    const char *activation = config_text(config, "hidden_activation", "gelu_pytorch_tanh");
    if (strcmp(activation, "gelu_pytorch_tanh") != 0) {
        config_fail(config, ERROR_UNSUPPORTED, "hidden_activation",
                    "\"%.100s\" is not supported; this family uses gelu_pytorch_tanh", activation);
    }
}

static MediaTraits read_media_traits(Config config) {
    bool two_way = json_is_text(json_get(config.object, "use_bidirectional_attention"), "vision");
    if (!two_way) {
        config_refuse(config, "use_bidirectional_attention");
    }
    size_t padding = config_count_or_zero(config, "pad_token_id", 0, CONFIG_MAX_SIZE);
    return (MediaTraits){.token = (int32_t)padding, .two_way = two_way};
}

void gemma4_declare(Network *network) {
    Config config = network->config;
    refuse_variants(config);
    network->media = read_media_traits(config);
    Gemma *gemma = network_alloc(network, sizeof *gemma);
    if (!gemma) {
        return;
    }
    Ends *ends = &gemma->ends;
    ends_declare_start(network, ends, 131072);
    if (config_has(config, "final_logit_softcapping")) {
        ends->soft_cap = (float)config_positive(config, "final_logit_softcapping", CONFIG_REQUIRED);
    }
    gemma->norms.epsilon = (float)config_positive(config, "rms_norm_eps", 1e-6);
    gemma->has_experts = config_flag(config, "enable_moe_block", false);
    if (!network->as_head) {
        size_t most = ends->layer_count - 1;
        gemma->kv_layers =
            ends->layer_count - config_count_or_zero(config, "num_kv_shared_layers", 0, most);
    }
    gemma4_attention_declare(network, &gemma->attention, ends, gemma->norms);
    per_layer_declare(network, &gemma->per_layer, &gemma->buffers, ends, gemma->norms);
    network_add_buffer(network, &gemma->branch, ends->hidden);
    gemma->layers = network_alloc(network, ends->layer_count * sizeof(Layer));
    for (size_t i = 0; gemma->layers && i < ends->layer_count; i++) {
        declare_layer(network, gemma, i);
    }
    ends_declare_head(network, ends, gemma->norms, true);
    network->layers = gemma;
    network->forward = forward;
}
