#include "models/drafters/head_network.h"

#include "base/checked.h"
#include "models/quantization.h"

typedef struct {
    const char *model_type;
    const char *family; // How the types of the models that it drafts for begin.
    const char *prefix;
    void (*declare)(Network *network);
} HeadKind;

static const HeadKind GEMMA = {"gemma4_assistant", "gemma4", "model", gemma4_assistant_declare};
static const HeadKind QWEN = {"qwen3_5_mtp", "qwen3_5", "", qwen3_5_head_declare};

static bool is_of_family(const char *model_type, const HeadKind *kind) {
    return strncmp(model_type, kind->family, strlen(kind->family)) == 0;
}

bool head_type_is_known(const char *model_type) {
    return strcmp(model_type, GEMMA.model_type) == 0 || strcmp(model_type, QWEN.model_type) == 0;
}

bool head_is_built_in(const char *model_type) {
    return is_of_family(model_type, &QWEN);
}

void head_declare_start(Network *network, HeadNetwork *head, Config config, const char *key) {
    const Network *target = network->target;
    size_t vocabulary = config_size(network->config, "vocab_size", CONFIG_REQUIRED);
    head->width = config_size(config, key, CONFIG_REQUIRED);
    head->embedding_factor = 1;
    if (target && head->width != target->embedding->columns) {
        config_fail(config, ERROR_INVALID, key, "is %zu, but the model's hidden size is %zu",
                    head->width, target->embedding->columns);
    }
    if (target && vocabulary != target->vocabulary) {
        config_fail(network->config, ERROR_INVALID, "vocab_size", "is %zu, but the model's is %zu",
                    vocabulary, target->vocabulary);
    }
    network->as_head = head;
    network_add_carried_buffer(network, &head->joined, 2 * head->width);
    network_add_carried_buffer(network, &head->results, head->width);
}

// NULL after a failure.
static const HeadKind *find_kind(Config config, const Network *target) {
    const char *model_type = config_text(config, "model_type", NULL);
    const HeadKind *kind = head_is_built_in(model_type) ? &QWEN : &GEMMA;
    if (kind == &GEMMA && !head_type_is_known(model_type)) {
        config_fail(config, ERROR_UNSUPPORTED, "model_type",
                    "\"%.100s\" is neither %s nor %s; give a whole model to --draft-model",
                    model_type, GEMMA.model_type, QWEN.model_type);
    } else if (target && !is_of_family(target->family, kind)) {
        config_fail(config, ERROR_INVALID, "model_type",
                    "\"%.100s\" drafts for %s, but the model is %s", model_type, kind->family,
                    target->family);
    }
    return config_ok(config) ? kind : NULL;
}

static void declare_as(Network *network, const HeadKind *kind) {
    network->family = kind->model_type;
    network->prefix = kind->prefix;
    network->head_name = "lm_head";
    if (config_has(network->config, "text_config")) {
        network->config = config_object(network->config, "text_config");
    }
    if (!network->target) {
        kind->declare(network);
        return;
    }
    // The head is open to the target's state as its last layer would be.
    Network *target = network->target;
    target->config = network->config;
    target->declared_layer = target->layer_count - 1;
    kind->declare(network);
    target->config = (Config){0};
}

bool head_network_declare(Network *network, Arena *arena, const Json *config, Network *target,
                          Error *error) {
    if (!json_is(config, JSON_OBJECT)) {
        return error_set(error, ERROR_INVALID, "config.json holds %s, not an object",
                         json_describe(config));
    }
    error->code = ERROR_NONE;
    Config outer = {.object = config, .error = error};
    *network = (Network){.arena = arena, .config = outer, .outer_config = outer, .target = target};
    const HeadKind *kind = find_kind(outer, target);
    if (kind) {
        declare_as(network, kind);
    }
    quantization_check_config(outer);
    network->config = (Config){0};
    network->outer_config = (Config){0};
    return error->code == ERROR_NONE;
}
