#include "models/blocks/decoder.h"

#include "models/blocks/attention.h"
#include "models/blocks/delta_net.h"
#include "models/blocks/feed_forward.h"
#include "models/blocks/rope.h"

#define DEFAULT_EPSILON 1e-6
#define DEFAULT_ROPE_BASE 1e4

typedef struct {
    bool is_full;
    bool has_experts;
    Norm mixer_norm;
    Norm feed_forward_norm;
    union {
        Attention attention;
        DeltaNet delta_net;
    };
    union {
        GatedMlp mlp;
        QwenMoe moe;
    };
} Layer;

typedef struct {
    Ends ends;
    Rotary rotary;
    Buffers buffers;
    Layer *layers;
} Decoder;

static void run_layer(const Network *network, Step *step, const Decoder *decoder, size_t index) {
    const Layer *layer = &decoder->layers[index];
    const Buffers *buffers = &decoder->buffers;
    Destination residual = {decoder->ends.residual, .accumulate = true};
    bool last = index + 1 == decoder->ends.layer_count && !network->follower.needs_every_row;
    Input input = {residual.values, step->row_count, layer->mixer_norm};
    if (layer->is_full) {
        attention_run(network, step, &layer->attention, buffers, input, residual, last);
    } else {
        delta_net_run(network, step, &layer->delta_net, buffers, input, residual, last);
    }
    input = (Input){residual.values, step->row_count, layer->feed_forward_norm};
    if (layer->has_experts) {
        qwen_moe_add(step, &layer->moe, buffers, input, residual.values);
    } else {
        STEP_RUN(step, run_mlp, &layer->mlp, &input, residual);
    }
}

static void forward(const Network *network, Step *step) {
    const Decoder *decoder = network->layers;
    const Ends *ends = &decoder->ends;
    ends_embed(step, ends, 1);
    STEP_RUN(step, prepare_rotary, &decoder->rotary, step->rows, step->row_count);
    for (size_t i = 0; i < ends->layer_count; i++) {
        network_enter_layer(network, step, i);
        run_layer(network, step, decoder, i);
    }
    ends_write_logits(network, step, ends);
}

static void declare_layer(Network *network, Decoder *decoder, size_t index, AttentionShape shape,
                          const DecoderTraits *traits) {
    Config config = network->config;
    Layer *layer = &decoder->layers[index];
    Buffers *buffers = &decoder->buffers;
    size_t hidden = shape.hidden;
    const char *name = network_start_layer(network, index);
    layer->is_full = network->as_head ||
                     layer_is_full(config, traits->delta_layers, index, decoder->ends.layer_count);
    layer->has_experts = traits->has_experts && traits->has_experts(config, index);

    network_add_norm(network, &layer->mixer_norm, network_name(network, name, "input_layernorm"),
                     hidden, shape.norms);
    if (layer->is_full) {
        attention_declare(network, &layer->attention, buffers,
                          network_name(network, name, "self_attn"), shape, false);
    } else {
        delta_net_declare(network, &layer->delta_net, buffers,
                          network_name(network, name, "linear_attn"), hidden, shape.norms.epsilon);
    }
    network_add_norm(network, &layer->feed_forward_norm,
                     network_name(network, name, "post_attention_layernorm"), hidden, shape.norms);
    const char *module = network_name(network, name, "mlp");
    if (layer->has_experts) {
        qwen_moe_declare(network, &layer->moe, buffers, module, hidden, traits->moe);
    } else {
        size_t inner = config_size(config, "intermediate_size", CONFIG_REQUIRED);
        mlp_declare(network, &layer->mlp, module,
                    (MlpShape){hidden, inner, NONLINEAR_SILU, traits->mlp_biases});
    }
}

static void refuse_variants(Config config) {
    config_refuse(config, "final_logit_softcapping");
    config_refuse(config, "use_bidirectional_attention");
    config_refuse(config, "per_layer_config");
    const char *activation = config_text(config, "hidden_act", "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0) {
        config_fail(config, ERROR_UNSUPPORTED, "hidden_act",
                    "\"%.100s\" is not supported; this family uses silu", activation);
    }
}

static AttentionShape read_attention(Config config, const Decoder *decoder,
                                     const DecoderTraits *traits) {
    AttentionShape shape =
        attention_read_shape(config, decoder->ends.hidden, traits->default_head_size);
    shape.rotary = &decoder->rotary;
    shape.norms.epsilon = (float)config_positive(config, "rms_norm_eps", DEFAULT_EPSILON);
    shape.norms.centred = traits->centred_norms;
    shape.input_biases = traits->attention_input_biases;
    shape.output_bias = traits->attention_output_bias;
    shape.head_norms = traits->head_norms;
    shape.gated = traits->gated_attention;
    return shape;
}

static void declare_layers(Network *network, Decoder *decoder, size_t count, AttentionShape shape,
                           const DecoderTraits *traits) {
    RopeDefaults defaults = {DEFAULT_ROPE_BASE, traits->default_rotary_share, "default"};
    rope_declare(network, &decoder->rotary, rope_settings(network->config), shape.head_size,
                 defaults);
    if (traits->grid_positions) {
        rope_declare_grid(network, &decoder->rotary, rope_settings(network->config));
    }
    decoder->layers = network_alloc(network, count * sizeof(Layer));
    for (size_t i = 0; decoder->layers && i < count; i++) {
        declare_layer(network, decoder, i, shape, traits);
    }
    network->layers = decoder;
}

void decoder_declare(Network *network, DecoderTraits traits) {
    Config config = network->config;
    refuse_variants(config);
    Decoder *decoder = network_alloc(network, sizeof *decoder);
    if (!decoder) {
        return;
    }
    ends_declare_start(network, &decoder->ends, traits.default_context);
    AttentionShape shape = read_attention(config, decoder, &traits);
    declare_layers(network, decoder, decoder->ends.layer_count, shape, &traits);
    ends_declare_head(network, &decoder->ends, shape.norms, false);
    network->forward = forward;
}

const Ends *decoder_declare_lone_layer(Network *network, DecoderTraits traits) {
    Config config = network->config;
    refuse_variants(config);
    Decoder *decoder = network_alloc(network, sizeof *decoder);
    if (!decoder) {
        return NULL;
    }
    Ends *ends = &decoder->ends;
    ends->hidden = config_size(config, "hidden_size", CONFIG_REQUIRED);
    network->trained_context = config_count(config, "max_position_embeddings",
                                            traits.default_context, NETWORK_MAX_CONTEXT);
    // What storing uses is carried: see HeadNetwork.
    network_add_carried_buffer(network, &ends->residual, ends->hidden);
    network_add_carried_buffer(network, &decoder->buffers.keys, 0);
    network_add_carried_buffer(network, &decoder->buffers.values, 0);
    AttentionShape shape = read_attention(config, decoder, &traits);
    declare_layers(network, decoder, 1, shape, &traits);
    network_add_norm(network, &ends->final_norm, "norm", ends->hidden, shape.norms);
    return ends;
}

void decoder_store_lone_layer(const Network *network, const Step *step) {
    const Decoder *decoder = network->layers;
    const Layer *layer = decoder->layers;
    STEP_RUN(step, prepare_rotary, &decoder->rotary, step->rows, step->row_count);
    attention_store(network->target, step, &layer->attention, &decoder->buffers,
                    (Input){decoder->ends.residual, step->row_count, layer->mixer_norm});
}

void decoder_run_lone_layer(const Network *network, Step *step) {
    const Decoder *decoder = network->layers;
    STEP_RUN(step, prepare_rotary, &decoder->rotary, step->rows, step->row_count);
    run_layer(network->target, step, decoder, 0);
}
