#include "convert/synth.h"

#include <math.h>

#include "base/random.h"
#include "convert/config_edit.h"
#include "convert/shards.h"
#include "convert/synth_tokenizer.h"

#define NORM_SPREAD 0.25F
#define BIAS_SPREAD 0.1F
#define SCALE_SPREAD 0.25F

// A matrix's weights have variance 1 / columns, so a product keeps the size of its input. Every
// block reads a normed input, and so the residual stream grows only as the root of the depth.
static float deviation(const WeightSpec *spec) {
    return 1 / sqrtf((float)spec->columns);
}

// Each random byte picks one of 256 scalars. A piece has room for the last draw's extra ones.
static inline void pick_scalars(Random random, const char *levels, size_t size, char *out,
                                size_t count) {
    for (size_t first = 0; first < count; first += 8) {
        uint64_t bits = random_next(&random);
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; i++) {
            memcpy(out + (first + i) * size, levels + (bits >> (8 * i) & 0xFF) * size, size);
        }
    }
}

// Uniform within `spread` of `centre`.
static void draw_floats(Random random, const Piece *piece, float centre, float spread) {
    char levels[256 * sizeof(float)];
    for (size_t i = 0; i < 256; i++) {
        scalar_store(piece->type, levels, i, centre + spread * ((float)i - 127.5F) / 128);
    }
    // With a constant size, each copy is one move.
    if (piece->type == SCALAR_F32) {
        pick_scalars(random, levels, 4, piece->values, piece->count);
    } else {
        pick_scalars(random, levels, 2, piece->values, piece->count);
    }
}

// Random bits are uniform codes, so no float is ever made and quantized.
static void draw_packed(Random random, const Piece *piece) {
    AffineFormat format = piece->format;
    uint64_t *words = piece->values;
    for (size_t i = 0, count = size_div_up(piece->count * format.bits, 64); i < count; i++) {
        words[i] = random_next(&random);
    }
    float levels = (float)(1U << format.bits);
    float typical = deviation(piece->spec) / sqrtf((levels * levels - 1) / 12);
    for (size_t group = 0; group < piece->count / format.group_size; group++) {
        float draw = random_signed(&random);
        float scale = typical * (copysignf(1 - SCALE_SPREAD, draw) + 2 * SCALE_SPREAD * draw);
        scalar_store(piece->type, piece->scales, group, scale);
        float stored = scalar_load(piece->type, piece->scales, group);
        scalar_store(piece->type, piece->biases, group, -stored * (levels - 1) / 2);
    }
}

static bool fill_piece(void *context, const Piece *piece, Error *error) {
    (void)error;
    const SynthOptions *synth = context;
    const WeightSpec *spec = piece->spec;
    Random random = {.seed = random_at(random_at(synth->seed, piece->index), piece->first)};
    if (piece->format.bits) {
        draw_packed(random, piece);
    } else if (spec->role == WEIGHT_NORM) {
        draw_floats(random, piece, 1, NORM_SPREAD);
    } else if (spec->role == WEIGHT_BIAS) {
        draw_floats(random, piece, 0, BIAS_SPREAD);
    } else {
        draw_floats(random, piece, 0, sqrtf(3) * deviation(spec));
    }
    return true;
}

static ScalarType weight_type(void *context, size_t index) {
    (void)index;
    const SynthOptions *synth = context;
    return synth->type;
}

// A shorter list keeps the first layers, and a longer one repeats the pattern.
static bool resize_list(Arena *arena, const Json **config, const JsonMember *list, size_t layers,
                        Error *error) {
    Json *items = arena_alloc(arena, size_mul(layers, sizeof *items), error);
    if (!items) {
        return false;
    }
    for (size_t i = 0; i < layers; i++) {
        items[i] = list->value.items[i % list->value.count];
    }
    Json resized = {.type = JSON_ARRAY, .count = layers, .items = items};
    return config_put(arena, config, list->key.bytes, &resized, error);
}

static bool set_layers(Arena *arena, const Json **config, size_t layers, Error *error) {
    const Json *original = *config;
    int64_t old_layers = 0;
    json_to_int(json_get(original, "num_hidden_layers"), &old_layers);
    bool ok = config_put_text(arena, config, "num_hidden_layers", error, "%zu", layers);
    for (size_t i = 0; ok && old_layers > 0 && i < original->count; i++) {
        const JsonMember *member = &original->members[i];
        if (member->value.type == JSON_ARRAY && member->value.count == (size_t)old_layers &&
            strstr(member->key.bytes, "layer")) {
            ok = resize_list(arena, config, member, layers, error);
        }
    }
    return ok;
}

static bool set_type(Arena *arena, const Json **config, ScalarType type, Error *error) {
    static const char *const names[] = {
        [SCALAR_F32] = "float32", [SCALAR_F16] = "float16", [SCALAR_BF16] = "bfloat16"};
    // transformers renamed the key. mlx-lm's converter reads only the old name.
    return config_put_text(arena, config, "dtype", error, "\"%s\"", names[type]) &&
           config_put_text(arena, config, "torch_dtype", error, "\"%s\"", names[type]);
}

static const Json *read_config(Arena *arena, const char *config_path, Error *error) {
    Path path;
    if (!path_format(&path, error, "%s%s", config_path,
                     path_is_folder(config_path) ? "/config.json" : "")) {
        return NULL;
    }
    const Json *config = json_read_file(arena, path.text, error);
    if (config && config->type != JSON_OBJECT) {
        error_format(error, ERROR_INVALID, "%s holds %s, not an object", path.text,
                     json_describe(config));
        return NULL;
    }
    return config;
}

static size_t vocabulary_of(Inventory inventory) {
    size_t vocabulary = 0;
    for (size_t i = 0; i < inventory.count; i++) {
        if (inventory.specs[i].role == WEIGHT_EMBEDDING) {
            vocabulary = size_max(vocabulary, inventory.specs[i].rows);
        }
    }
    return vocabulary;
}

static bool write_checkpoint(const Json *config, const WeightSource *weights,
                             const OutputOptions *options, Error *error) {
    Output output;
    bool ok = output_open(&output, options, error) &&
              synth_tokenizer_write(&output, vocabulary_of(weights->inventory), error) &&
              shards_write(&output, weights, error) && output_finish(&output, config, error);
    output_close(&output);
    return ok;
}

bool synth_checkpoint(const char *config_path, const SynthOptions *synth,
                      const OutputOptions *options, Error *error) {
    Arena arena = {.budget = options->budget};
    SynthOptions context = *synth;
    WeightSource weights = {.context = &context, .type_of = weight_type, .fill = fill_piece};
    const Json *config = read_config(&arena, config_path, error);
    bool ok = config && (!synth->layers || set_layers(&arena, &config, synth->layers, error)) &&
              set_type(&arena, &config, synth->type, error) &&
              config_put_quantization(&arena, &config, options->format, error) &&
              synth_tokenizer_put_ids(&arena, &config, error) &&
              inventory_from_config(&arena, config, &weights.inventory, error) &&
              write_checkpoint(config, &weights, options, error);
    arena_free(&arena);
    return ok;
}
