// From a config.json to the family that it names.
#include "models/families.h"

#include <stdio.h>

#include "base/checked.h"
#include "models/drafters/head_network.h"
#include "models/model.h"
#include "models/quantization.h"

typedef struct {
    const char *model_type;
    void (*declare)(Network *network);
    bool multimodal;
} Family;

#define FAMILY_ENTRY(model_type, declare, multimodal) {model_type, declare, multimodal},
static const Family FAMILIES[] = {EACH_FAMILY(FAMILY_ENTRY)};

static void declare_as(Network *network, const Family *family) {
    network->family = family->model_type;
    network->prefix = family->multimodal ? "language_model.model" : "model";
    network->head_name = family->multimodal ? "language_model.lm_head" : "lm_head";
    if (family->multimodal && config_has(network->config, "text_config")) {
        network->config = config_object(network->config, "text_config");
    }
    family->declare(network);
}

static void declare_family(Network *network) {
    const char *model_type = config_text(network->config, "model_type", NULL);
    if (head_type_is_known(model_type)) {
        config_fail(network->config, ERROR_INVALID, "model_type",
                    "\"%s\" only drafts for another model: give it to --mtp-assistant-model",
                    model_type);
    }
    char known[256] = "";
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        if (strcmp(model_type, FAMILIES[i].model_type) == 0) {
            declare_as(network, &FAMILIES[i]);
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
    Config outer = {.object = config, .error = error};
    *network = (Network){.arena = arena, .config = outer, .outer_config = outer};
    declare_family(network);
    quantization_check_config(outer);
    network->config = (Config){0};
    network->outer_config = (Config){0};
    return error->code == ERROR_NONE;
}

bool model_check_config(const Json *config, Budget *budget, Error *error) {
    Arena arena = {.budget = budget};
    Network network;
    bool ok = network_declare(&network, &arena, config, error);
    arena_free(&arena);
    return ok;
}

bool network_declare_any(Network *network, Arena *arena, const Json *config, Error *error) {
    const Json *type = json_get(config, "model_type");
    return json_is(type, JSON_STRING) && head_type_is_known(type->text.bytes)
               ? head_network_declare(network, arena, config, NULL, error)
               : network_declare(network, arena, config, error);
}

bool inventory_from_config(Arena *arena, const Json *config, Inventory *inventory, Error *error) {
    Network network;
    if (!network_declare_any(&network, arena, config, error)) {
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
