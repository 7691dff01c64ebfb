#include "convert/recipe.h"

#include "base/checked.h"
#include "base/json_writer.h"
#include "convert/config_edit.h"
#include "models/quantization.h"

static const WeightFormat UNQUANTIZED = {0};
static const WeightFormat ROUTER = {ENCODING_AFFINE, .bits = 8, .group = 64};

static bool same_format(WeightFormat a, WeightFormat b) {
    return a.encoding == b.encoding && a.bits == b.bits && a.group == b.group;
}

static bool fits(const WeightSpec *spec, WeightFormat format) {
    return format.bits > 0 && is_quantizable(spec) && spec->columns % format.group == 0;
}

static WeightFormat choose(const WeightSpec *spec, WeightFormat usual) {
    if (!fits(spec, usual)) {
        return UNQUANTIZED;
    }
    if (spec->is_router) {
        return fits(spec, ROUTER) ? ROUTER : UNQUANTIZED;
    }
    return usual;
}

static bool is_quantized_to(const Json *config, WeightFormat usual) {
    Error fault = {0};
    quantization_check_config((Config){.object = config, .error = &fault});
    return fault.code == ERROR_NONE && usual.bits > 0 &&
           same_format(quantization_expected(config, "", usual.group, usual.scalar), usual);
}

const WeightFormat *recipe_choose(Arena *arena, const Json *config, Inventory inventory,
                                  WeightFormat usual, Error *error) {
    bool keeps_recipe = is_quantized_to(config, usual);
    WeightFormat *formats = arena_alloc(arena, size_mul(inventory.count, sizeof *formats), error);
    for (size_t i = 0; formats && i < inventory.count; i++) {
        const WeightSpec *spec = &inventory.specs[i];
        formats[i] = keeps_recipe && is_quantizable(spec)
                         ? quantization_expected(config, spec->module, spec->columns, usual.scalar)
                         : choose(spec, usual);
    }
    return formats;
}

static void write_format(JsonWriter *json, WeightFormat format) {
    json_write_int(json, "group_size", (int64_t)format.group);
    json_write_int(json, "bits", (int64_t)format.bits);
}

static const Json *describe(Arena *arena, Inventory inventory, WeightFormat usual,
                            const WeightFormat *formats, Error *error) {
    Buffer text = {.budget = arena->budget};
    JsonWriter json = {.out = &text};
    json_begin_object(&json, NULL);
    write_format(&json, usual);
    json_write_text(&json, "mode", encoding_mode(usual.encoding));
    for (size_t i = 0; i < inventory.count; i++) {
        const WeightSpec *spec = &inventory.specs[i];
        if (formats[i].bits > 0 && (spec->is_router || !same_format(formats[i], usual))) {
            json_begin_object(&json, spec->module);
            write_format(&json, formats[i]);
            if (formats[i].encoding != ENCODING_AFFINE) {
                json_write_text(&json, "mode", encoding_mode(formats[i].encoding));
            }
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

bool recipe_describe(Arena *arena, const Json **config, Inventory inventory, WeightFormat usual,
                     const WeightFormat *formats, Error *error) {
    const Json *settings = usual.bits ? describe(arena, inventory, usual, formats, error) : NULL;
    return (settings || usual.bits == 0) && config_put_quantization(arena, config, settings, error);
}
