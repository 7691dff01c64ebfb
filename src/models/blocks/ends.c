#include "models/blocks/ends.h"

#include "base/checked.h"

// Settings that relatives of these families use, and that turn up in their fine-tunes.
static void refuse_variants(Config config) {
    static const char *const refused[] = {
        "attn_logit_softcapping",
        "dual_chunk_attention_config",
        "attention_chunk_size",
        "no_rope_layers",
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
}

void ends_declare_start(Network *network, Ends *ends, size_t default_context) {
    Config config = network->config;
    refuse_variants(config);
    ends->hidden = config_size(config, "hidden_size", CONFIG_REQUIRED);
    ends->layer_count =
        config_count(config, "num_hidden_layers", CONFIG_REQUIRED, NETWORK_MAX_LAYERS);
    network->vocabulary = config_size(config, "vocab_size", CONFIG_REQUIRED);
    network->trained_context =
        config_count(config, "max_position_embeddings", default_context, NETWORK_MAX_CONTEXT);
    network->layer_count = ends->layer_count;
    network->declared_layer = NETWORK_ENTRY;
    network->embedding = &ends->embedding;
    network_add_carried_buffer(network, &ends->residual, ends->hidden);
    network_add_embedding(network, &ends->embedding,
                          network_name(network, network->prefix, "embed_tokens"),
                          network->vocabulary, ends->hidden);
}

void ends_declare_head(Network *network, Ends *ends, NormStyle norms, bool tied_by_default) {
    network->declared_layer = ends->layer_count;
    network_add_norm(network, &ends->final_norm, network_name(network, network->prefix, "norm"),
                     ends->hidden, norms);
    network->head = &ends->embedding;
    // A multimodal config may say this at its top, in its text model's part, or in both.
    bool tied =
        config_flag(network->outer_config, "tie_word_embeddings", false) ||
        config_flag(network->config, "tie_word_embeddings",
                    config_flag(network->outer_config, "tie_word_embeddings", tied_by_default));
    if (!tied) {
        network_add_linear(network, &ends->own_head, network->head_name, network->vocabulary,
                           ends->hidden, false);
        network->head = &ends->own_head;
    }
}

void embed_rows(const Step *step, const Matrix *table, float factor, float *out) {
    const Row *rows = step->rows;
    STEP_RUN(step, embed, table, rows, step->row_count, factor, out);
    // A sequence's embeddings are adjacent, in the step and in the host's memory.
    for (size_t first = 0, end = 1; first < step->row_count; first = end++) {
        if (!rows[first].embedding) {
            continue;
        }
        while (end < step->row_count && rows[end].embedding &&
               rows[end].sequence == rows[first].sequence) {
            end++;
        }
        step->backend->copy(step->backend, out + first * table->columns, rows[first].embedding,
                            (end - first) * table->columns * sizeof(float));
    }
}

void ends_embed(const Step *step, const Ends *ends, float factor) {
    embed_rows(step, &ends->embedding, factor, ends->residual);
}

void ends_write_logits(const Network *network, Step *step, const Ends *ends) {
    const Follower *follower = &network->follower;
    if (follower->follow) {
        follower->follow(follower->context, step,
                         (Input){ends->residual, step->row_count, ends->final_norm});
        network_keep_outputs(network, step);
    }
    Projection head = {.input = {ends->residual, step->row_count, ends->final_norm},
                       .count = 1,
                       .matrices = {network->head},
                       .outputs = {step->logits},
                       .soft_cap = ends->soft_cap};
    STEP_RUN(step, project, &head);
}
