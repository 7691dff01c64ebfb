// The head that Qwen3.5 and later are trained with: one attention layer of the model's own kind,
// between the model's embedding and its output matrix.
#include "models/drafters/head_network.h"
#include "models/families/qwen3_5.h"

typedef struct {
    HeadNetwork head;
    Matrix entry;
    const Ends *ends;
} QwenHead;

static const QwenHead *enter(const Network *network, const Step *step) {
    const QwenHead *qwen = (const QwenHead *)network->as_head;
    project_one(step, &qwen->entry, qwen->head.joined, (Norm){0},
                (Destination){qwen->ends->residual, false});
    return qwen;
}

static void store(const Network *network, const Step *step) {
    enter(network, step);
    decoder_store_lone_layer(network, step);
}

static void draft(const Network *network, Step *step) {
    const QwenHead *qwen = enter(network, step);
    decoder_run_lone_layer(network, step);
    RowSum normed = {.term = {qwen->ends->residual, step->row_count, qwen->ends->final_norm},
                     .width = qwen->head.width,
                     .out = {qwen->head.results, false},
                     .factor = 1};
    STEP_RUN(step, sum_rows, &normed);
    project_one(step, network->target->head, qwen->head.results, (Norm){0},
                (Destination){step->logits, false});
}

void qwen3_5_head_declare(Network *network) {
    Config config = network->config;
    QwenHead *qwen = network_alloc(network, sizeof *qwen);
    if (!qwen) {
        return;
    }
    HeadNetwork *head = &qwen->head;
    head->store = store;
    head->draft = draft;
    head_declare_start(network, head, config, "hidden_size");
    config_refuse(config, "mtp_use_dedicated_embeddings");
    if (config_count_or_zero(config, "mtp_num_hidden_layers", 1, CONFIG_MAX_SIZE) > 1) {
        config_fail(config, ERROR_UNSUPPORTED, "mtp_num_hidden_layers", "above 1 is not supported");
    }
    bool has_experts = config_count_or_zero(config, "num_experts", 0, CONFIG_MAX_SIZE) > 0 ||
                       config_has(config, "num_local_experts");
    qwen->ends = decoder_declare_lone_layer(network, qwen3_5_traits(config, has_experts));
    if (!qwen->ends) {
        return;
    }
    NormStyle norms = {qwen->ends->final_norm.epsilon, .centred = true};
    network_add_norm(network, &head->embedding_norm, "pre_fc_norm_embedding", head->width, norms);
    network_add_norm(network, &head->hidden_norm, "pre_fc_norm_hidden", head->width, norms);
    network_add_linear(network, &qwen->entry, "fc", head->width, 2 * head->width, false);
}
