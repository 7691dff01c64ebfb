#include "models/blocks/decoder.h"

#include "base/checked.h"
#include "models/blocks/attention.h"
#include "models/blocks/rope.h"

#define DEFAULT_EPSILON 1e-6
#define DEFAULT_ROPE_BASE 1e4

typedef struct {
    Attention attention;
    Norm mlp_norm;
    GatedMlp mlp;
} Layer;

typedef struct {
    Matrix embedding;
    Matrix own_head; // Unused if the head is tied to the embedding.
    Norm final_norm;
    AttentionBuffers buffers;
    float *residual; // [rows][hidden]
    size_t layer_count;
    Layer layers[];
} Decoder;

static void forward(const Network *network, const Step *step) {
    const Decoder *decoder = network->layers;
    float *residual = decoder->residual;
    STEP_RUN(step, embed, &decoder->embedding, step->rows, step->row_count, residual);
    STEP_RUN(step, prepare_rotary, &decoder->buffers.rotary, step->rows, step->row_count);
    size_t rows = step->row_count;
    for (size_t i = 0; i < decoder->layer_count; i++) {
        const Layer *layer = &decoder->layers[i];
        if (i + 1 < decoder->layer_count || step->output_count == rows) {
            attention_add(network, step, &layer->attention, &decoder->buffers, residual);
        } else {
            attention_add_outputs(network, step, &layer->attention, &decoder->buffers, residual);
            rows = step->output_count;
        }
        if (rows == 0) {
            return;
        }
        STEP_RUN(step, add_mlp, &layer->mlp, &(Input){residual, rows, layer->mlp_norm}, residual);
    }
    Projection head = {.input = {residual, rows, decoder->final_norm},
                       .count = 1,
                       .matrices = {network->head},
                       .outputs = {step->logits}};
    STEP_RUN(step, project, &head);
}

static void declare_layer(Network *network, Layer *layer, size_t index, AttentionShape shape,
                          bool mlp_biases) {
    size_t hidden = shape.hidden;
    size_t inner = config_size(network->config, "intermediate_size", CONFIG_REQUIRED);
    const char *name =
        arena_printf(network->arena, network->config.error, "model.layers.%zu", index);
    network_add_norm(network, &layer->attention.input_norm,
                     network_name(network, name, "input_layernorm"), hidden, shape.epsilon);
    attention_declare(network, &layer->attention, network_name(network, name, "self_attn"), shape);
    network_add_norm(network, &layer->mlp_norm,
                     network_name(network, name, "post_attention_layernorm"), hidden,
                     shape.epsilon);
    network_add_linear(network, &layer->mlp.gate, network_name(network, name, "mlp.gate_proj"),
                       inner, hidden, mlp_biases);
    network_add_linear(network, &layer->mlp.up, network_name(network, name, "mlp.up_proj"), inner,
                       hidden, mlp_biases);
    network_add_linear(network, &layer->mlp.down, network_name(network, name, "mlp.down_proj"),
                       hidden, inner, mlp_biases);
}

// Settings that relatives of these families use, and that turn up in their fine-tunes.
static void refuse_variants(Config config) {
    static const char *const refused[] = {
        "attn_logit_softcapping",
        "final_logit_softcapping",
        "dual_chunk_attention_config",
        "attention_chunk_size",
        "use_bidirectional_attention",
        "no_rope_layers",
        "per_layer_config",
        "clip_qkv",
        "query_pre_attn_scalar",
    };
    static const char *const multipliers[] = {"embedding_multiplier", "residual_multiplier",
                                              "logits_scaling", "logit_scale"};
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        config_refuse(config, refused[i]);
    }
    for (size_t i = 0; i < COUNT_OF(multipliers); i++) {
        if (config_positive(config, multipliers[i], 1) != 1) {
            config_refuse(config, multipliers[i]);
        }
    }
    if (!config_flag(config, "is_causal", true)) {
        config_fail(config, ERROR_UNSUPPORTED, "is_causal", "false is not supported");
    }
    const char *activation = config_text(config, "hidden_act", "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0) {
        config_fail(config, ERROR_UNSUPPORTED, "hidden_act",
                    "\"%.100s\" is not supported; this family uses silu", activation);
    }
}

static void check_layer_types(Config config, size_t layer_count) {
    const Json *types = json_get(config.object, "layer_types");
    if (!json_is_set(types)) {
        return;
    }
    if (!json_is(types, JSON_ARRAY) || types->count != layer_count) {
        config_fail(config, ERROR_INVALID, "layer_types",
                    "must list all %zu layers of num_hidden_layers", layer_count);
        return;
    }
    for (size_t i = 0; i < types->count; i++) {
        if (!json_is_text(&types->items[i], "full_attention")) {
            config_fail(config, ERROR_UNSUPPORTED, "layer_types",
                        "other than full_attention are not supported");
        }
    }
}

void decoder_declare(Network *network, DecoderTraits traits) {
    Config config = network->config;
    refuse_variants(config);
    size_t hidden = config_size(config, "hidden_size", CONFIG_REQUIRED);
    size_t layer_count =
        config_count(config, "num_hidden_layers", CONFIG_REQUIRED, NETWORK_MAX_LAYERS);
    check_layer_types(config, layer_count);
    network->vocabulary = config_size(config, "vocab_size", CONFIG_REQUIRED);
    network->trained_context = config_count(config, "max_position_embeddings",
                                            traits.default_context, NETWORK_MAX_CONTEXT);
    AttentionShape shape = attention_read_shape(config, hidden, traits.default_head_size);
    shape.input_biases = traits.attention_input_biases;
    shape.output_bias = traits.attention_output_bias;
    shape.head_norms = traits.head_norms;
    shape.epsilon = (float)config_positive(config, "rms_norm_eps", DEFAULT_EPSILON);

    Decoder *decoder = network_alloc(network, sizeof *decoder + layer_count * sizeof(Layer));
    if (!decoder) {
        return;
    }
    decoder->layer_count = layer_count;
    network_add_buffer(network, &decoder->residual, hidden);
    attention_declare_buffers(network, &decoder->buffers, shape);
    rope_declare(network, &decoder->buffers.rotary, shape.head_size, DEFAULT_ROPE_BASE);
    network_add_embedding(network, &decoder->embedding, "model.embed_tokens", network->vocabulary,
                          hidden);
    for (size_t i = 0; i < layer_count && config_ok(config); i++) {
        declare_layer(network, &decoder->layers[i], i, shape, traits.mlp_biases);
    }
    network_add_norm(network, &decoder->final_norm, "model.norm", hidden, shape.epsilon);
    network->head = &decoder->embedding;
    if (!config_flag(config, "tie_word_embeddings", false)) {
        network_add_linear(network, &decoder->own_head, "lm_head", network->vocabulary, hidden,
                           false);
        network->head = &decoder->own_head;
    }
    network->layers = decoder;
    network->forward = forward;
}
