// Gemma 4's assistant: a narrow Gemma between two projections, which attends to its target's cache
// and keeps none of its own.
#include "models/blocks/per_layer_inputs.h"
#include "models/drafters/head_network.h"
#include "models/families.h"
#include "models/families/gemma4.h"

typedef struct {
    HeadNetwork head;
    Matrix pre_projection;
    Matrix post_projection;
    // The small assistants give logits only to the tokens of a few clusters.
    Clusters clusters;
    Matrix centroids;
    float *cluster_scores; // [rows][clusters]
} Assistant;

static void draft(const Network *network, Step *step) {
    const Assistant *assistant = (const Assistant *)network->as_head;
    const Ends *ends = gemma4_ends(network);
    project_one(step, &assistant->pre_projection, assistant->head.joined, (Norm){0},
                (Destination){ends->residual, false});
    gemma4_run_assistant_layers(network, step);
    project_one(step, &assistant->post_projection, ends->residual, ends->final_norm,
                (Destination){assistant->head.results, false});
    project_one(step, network->head, ends->residual, ends->final_norm,
                (Destination){step->logits, false});
    if (assistant->clusters.count > 0) {
        project_one(step, &assistant->centroids, ends->residual, ends->final_norm,
                    (Destination){assistant->cluster_scores, false});
        STEP_RUN(step, mask_clusters, &assistant->clusters, assistant->cluster_scores,
                 step->row_count, step->logits);
    }
}

static void declare_clusters(Network *network, Assistant *assistant, size_t hidden) {
    Config config = network->outer_config;
    Clusters *clusters = &assistant->clusters;
    clusters->count = config_size(config, "num_centroids", 2048);
    clusters->chosen = config_count(config, "centroid_intermediate_top_k", 32, clusters->count);
    clusters->size = network->vocabulary / clusters->count;
    if (network->vocabulary % clusters->count != 0) {
        config_fail(config, ERROR_INVALID, "num_centroids",
                    "is %zu, which does not divide vocab_size, %zu", clusters->count,
                    network->vocabulary);
    }
    network_add_linear(network, &assistant->centroids, "masked_embedding.centroids",
                       clusters->count, hidden, false);
    WeightSpec ordering = {"masked_embedding.token_ordering", WEIGHT_TOKENS, .rows = 1,
                           .columns = network->vocabulary};
    network_add_weight(network, (DeclaredWeight){ordering, .vector = &clusters->tokens});
    network_add_buffer(network, &assistant->cluster_scores, clusters->count);
}

static void join_target(Network *network, HeadNetwork *head) {
    Network *target = network->target;
    head->embedding_factor = embedding_scale(target->embedding, head->width);
    if (target->states[STATE_FULL].layers == 0) {
        config_fail(network->config, ERROR_UNSUPPORTED, "layer_types",
                    "suits only a model without full attention, which is not supported");
    }
    // A draft sees what the last token saw, which starts one slot before what the next will.
    if (target->states[STATE_WINDOW].layers > 0) {
        target->states[STATE_WINDOW].window++;
    }
}

void gemma4_assistant_declare(Network *network) {
    Config config = network->config;
    Assistant *assistant = network_alloc(network, sizeof *assistant);
    if (!assistant) {
        return;
    }
    HeadNetwork *head = &assistant->head;
    head->draft = draft;
    head_declare_start(network, head, network->outer_config, "backbone_hidden_size");
    if (config_count_or_zero(config, "hidden_size_per_layer_input", 1, CONFIG_MAX_SIZE) != 0) {
        config_fail(config, ERROR_INVALID, "hidden_size_per_layer_input", "must be 0");
    }
    gemma4_declare(network);
    if (!config_ok(config)) {
        return;
    }
    size_t hidden = gemma4_ends(network)->hidden;
    network_add_linear(network, &assistant->pre_projection, "pre_projection", hidden,
                       2 * head->width, false);
    network_add_linear(network, &assistant->post_projection, "post_projection", head->width, hidden,
                       false);
    if (config_flag(network->outer_config, "use_ordered_embeddings", false)) {
        declare_clusters(network, assistant, hidden);
    }
    if (network->target) {
        join_target(network, head);
    }
}
