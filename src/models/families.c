// From a config.json to the family that it names.
#include "models/families.h"

#include <stdio.h>

#include "base/checked.h"
#include "models/model.h"
#include "models/quantization.h"

static const struct {
    const char *model_type;
    void (*declare)(Network *network);
} FAMILIES[] = {
    {"llama", llama_declare},
    {"qwen2", qwen2_declare},
    {"qwen3", qwen3_declare},
};

static void declare_family(Network *network) {
    const char *model_type = config_text(network->config, "model_type", NULL);
    char known[256] = "";
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        if (strcmp(model_type, FAMILIES[i].model_type) == 0) {
            network->family = FAMILIES[i].model_type;
            FAMILIES[i].declare(network);
            return;
        }
        size_t length = strlen(known);
        snprintf(known + length, sizeof known - length, "%s%s", i ? ", " : "",
                 FAMILIES[i].model_type);
    }
    config_fail(network->config, ERROR_UNSUPPORTED, "model_type",
                "\"%.100s\" is not supported; Apus runs %s", model_type, known);
}

bool network_declare(Network *network, Arena *arena, const Json *config, Error *error) {
    if (!json_is(config, JSON_OBJECT)) {
        return error_set(error, ERROR_INVALID, "config.json holds %s, not an object",
                         json_describe(config));
    }
    error->code = ERROR_NONE;
    *network = (Network){.arena = arena, .config = {.object = config, .error = error}};
    declare_family(network);
    quantization_check_config(network->config);
    network->config = (Config){0};
    return error->code == ERROR_NONE;
}

bool model_check_config(const Json *config, Budget *budget, Error *error) {
    Arena arena = {.budget = budget};
    Network network;
    bool ok = network_declare(&network, &arena, config, error);
    arena_free(&arena);
    return ok;
}

bool inventory_from_config(Arena *arena, const Json *config, Inventory *inventory, Error *error) {
    Network network;
    if (!network_declare(&network, arena, config, error)) {
        return false;
    }
    WeightSpec *specs = arena_alloc(arena, network.weight_count * sizeof *specs, error);
    if (!specs) {
        return false;
    }
    *inventory = (Inventory){specs, network.weight_count};
    for (const DeclaredWeight *weight = network.weights; weight; weight = weight->next) {
        *specs++ = weight->spec;
    }
    return true;
}
