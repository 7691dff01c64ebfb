#include "convert/recipe.h"

#include "backend/formats.h"
#include "base/checked.h"
#include "base/json_writer.h"
#include "convert/config_edit.h"

static const AffineFormat UNQUANTIZED = {0};
static const AffineFormat ROUTER = {.bits = 8, .group_size = 64};

static bool same_format(AffineFormat a, AffineFormat b) {
    return a.bits == b.bits && a.group_size == b.group_size;
}

static bool fits(const WeightSpec *spec, AffineFormat format) {
    return format.bits > 0 && is_quantizable(spec) && spec->columns % format.group_size == 0;
}

// Unquantized, unless `settings` name a format that can be written.
static AffineFormat read_format(const Json *settings) {
    int64_t bits = 0;
    int64_t group_size = 0;
    json_to_int(json_get(settings, "bits"), &bits);
    json_to_int(json_get(settings, "group_size"), &group_size);
    AffineFormat format = {.bits = (size_t)bits, .group_size = (size_t)group_size};
    bool known = affine_bits_supported(format.bits) && affine_group_supported(format.group_size);
    return known ? format : UNQUANTIZED;
}

static AffineFormat choose(const WeightSpec *spec, AffineFormat usual, const Json *exceptions) {
    const Json *exception = json_get(exceptions, spec->module);
    if (json_is_set(exception) && !json_is_true(exception)) {
        AffineFormat format = read_format(exception);
        return fits(spec, format) ? format : UNQUANTIZED;
    }
    if (!fits(spec, usual)) {
        return UNQUANTIZED;
    }
    if (spec->is_router) {
        return fits(spec, ROUTER) ? ROUTER : UNQUANTIZED;
    }
    return usual;
}

const AffineFormat *recipe_choose(Arena *arena, const Json *config, Inventory inventory,
                                  AffineFormat usual, Error *error) {
    const Json *settings = json_get(config, "quantization");
    bool is_same_recipe = usual.bits > 0 && same_format(read_format(settings), usual);
    AffineFormat *formats = arena_alloc(arena, size_mul(inventory.count, sizeof *formats), error);
    for (size_t i = 0; formats && i < inventory.count; i++) {
        formats[i] = choose(&inventory.specs[i], usual, is_same_recipe ? settings : NULL);
    }
    return formats;
}

static void write_format(JsonWriter *json, AffineFormat format) {
    json_write_int(json, "group_size", (int64_t)format.group_size);
    json_write_int(json, "bits", (int64_t)format.bits);
}

static const Json *describe(Arena *arena, Inventory inventory, AffineFormat usual,
                            const AffineFormat *formats, Error *error) {
    Buffer text = {.budget = arena->budget};
    JsonWriter json = {.out = &text};
    json_begin_object(&json, NULL);
    write_format(&json, usual);
    json_write_text(&json, "mode", "affine");
    for (size_t i = 0; i < inventory.count; i++) {
        const WeightSpec *spec = &inventory.specs[i];
        if (formats[i].bits > 0 && (spec->is_router || !same_format(formats[i], usual))) {
            json_begin_object(&json, spec->module);
            write_format(&json, formats[i]);
            json_end_object(&json);
        } else if (formats[i].bits == 0 && fits(spec, usual)) {
            json_write_bool(&json, spec->module, false);
        }
    }
    json_end_object(&json);
    const Json *settings = buffer_check(&text, error)
                               ? json_parse(arena, buffer_slice(&text), (JsonOptions){0}, error)
                               : NULL;
    buffer_free(&text);
    return settings;
}

bool recipe_describe(Arena *arena, const Json **config, Inventory inventory, AffineFormat usual,
                     const AffineFormat *formats, Error *error) {
    const Json *settings = usual.bits ? describe(arena, inventory, usual, formats, error) : NULL;
    return (settings || usual.bits == 0) && config_put_quantization(arena, config, settings, error);
}
