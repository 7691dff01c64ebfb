#include "convert/layer_count.h"

#include <stdlib.h>

#include "base/checked.h"
#include "convert/config_edit.h"

// With fewer layers the first ones are kept. With more, the pattern repeats.
typedef struct {
    Arena *arena;
    const Json *config;
    size_t before;
    size_t after;
    Error *error;
} Resize;

// A list with an item for each layer.
static bool resize_list(Resize *resize, const JsonMember *list) {
    Json *items = arena_alloc(resize->arena, size_mul(resize->after, sizeof *items), resize->error);
    if (!items) {
        return false;
    }
    for (size_t i = 0; i < resize->after; i++) {
        items[i] = list->value.items[i % resize->before];
    }
    Json resized = {.type = JSON_ARRAY, .count = resize->after, .items = items};
    return config_put(resize->arena, &resize->config, list->key.bytes, &resized, resize->error);
}

// An object with a member for some layers, whose numbers are its keys.
static bool resize_table(Resize *resize, const JsonMember *table) {
    size_t most = size_mul(size_div_up(resize->after, resize->before), table->value.count);
    JsonMember *members =
        arena_alloc(resize->arena, size_mul(most, sizeof *members), resize->error);
    if (!members) {
        return false;
    }
    Json resized = {.type = JSON_OBJECT, .members = members};
    for (size_t i = 0; i < table->value.count; i++) {
        const JsonMember *member = &table->value.members[i];
        size_t first = strtoul(member->key.bytes, NULL, 10);
        for (size_t layer = first; first < resize->before && layer < resize->after;
             layer += resize->before) {
            const char *key = arena_printf(resize->arena, resize->error, "%zu", layer);
            if (!key) {
                return false;
            }
            members[resized.count++] = (JsonMember){slice_of(key), member->value};
        }
    }
    return config_put(resize->arena, &resize->config, table->key.bytes, &resized, resize->error);
}

// How many layers it takes for each type to appear.
static size_t layers_with_every_type(const Json *types) {
    size_t count = 1;
    for (size_t i = 1; json_is(types, JSON_ARRAY) && i < types->count; i++) {
        const Json *type = &types->items[i];
        bool is_new = type->type == JSON_STRING;
        for (size_t j = 0; is_new && j < count; j++) {
            is_new = !json_is_text(&types->items[j], type->text.bytes);
        }
        count = is_new ? i + 1 : count;
    }
    return count;
}

// The same share of the layers borrow keys and values, as far as each has a layer to borrow from.
static bool resize_shared(Resize *resize) {
    const char *key = "num_kv_shared_layers";
    int64_t shared = 0;
    if (!json_to_int(json_get(resize->config, key), &shared) || shared <= 0) {
        return true;
    }
    const Json *types = json_get(resize->config, "layer_types");
    size_t lenders = size_min(layers_with_every_type(types), resize->after);
    size_t share = size_mul((size_t)shared, resize->after) / resize->before;
    return config_put_text(resize->arena, &resize->config, key, resize->error, "%zu",
                           size_min(share, resize->after - lenders));
}

static bool resize_member(Resize *resize, const JsonMember *member) {
    if (member->value.type == JSON_OBJECT && slice_is(member->key, "per_layer_config")) {
        return resize_table(resize, member);
    }
    // mlp_only_layers lists numbers of layers, and those past the last do no harm.
    bool is_per_layer = member->value.type == JSON_ARRAY && member->value.count == resize->before &&
                        strstr(member->key.bytes, "layer") &&
                        !slice_is(member->key, "mlp_only_layers");
    return !is_per_layer || resize_list(resize, member);
}

bool layer_count_set(Arena *arena, const Json **config, size_t layers, Error *error) {
    const Json *original = *config;
    int64_t before = 0;
    json_to_int(json_get(original, "num_hidden_layers"), &before);
    Resize resize = {arena, original, (size_t)before, layers, error};
    bool ok = config_put_text(arena, &resize.config, "num_hidden_layers", error, "%zu", layers);
    for (size_t i = 0; ok && before > 0 && i < original->count; i++) {
        ok = resize_member(&resize, &original->members[i]);
    }
    ok = ok && (before <= 0 || resize_shared(&resize));
    *config = resize.config;
    return ok;
}
