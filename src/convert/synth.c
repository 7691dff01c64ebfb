#include "convert/synth.h"

#include <math.h>

#include "base/random.h"
#include "base/small_floats.h"
#include "convert/config_edit.h"
#include "convert/float_modes.h"
#include "convert/layer_count.h"
#include "convert/synth_tokenizer.h"
#include "convert/towers.h"
#include "models/drafters/head_network.h"

#define RANDOM_KEY "random_weights"
#define SCALE_SPREAD 0.25F
#define ATTENTION_DAMPING 0.0625F
// Keeps each E4M3 element below 2, and so never a NaN.
#define SMALL_E4M3_MASK 0xBFBFBFBFBFBFBFBFU
// Of uniform codes.
#define SMALL_E4M3_DEVIATION 0.6F
#define E2M1_DEVIATION 2.93F

// Uniform within `spread` of `centre`.
typedef struct {
    float centre;
    float spread;
} Range;

typedef struct {
    SynthOptions options;
    bool has_experts;
} Synth;

// A matrix's weights have variance 1 / columns, so a product keeps the size of its input. Every
// block reads a normed input, and so the residual stream grows only as the root of the depth.
static float deviation_of(const Synth *synth, const WeightSpec *spec) {
    // Random attention averages its context, which undamped would soon make every token's state
    // alike, and send them all to the same experts.
    bool is_damped = synth->has_experts && slice_ends_with(slice_of(spec->module), ".o_proj");
    return (is_damped ? ATTENTION_DAMPING : 1) / sqrtf((float)spec->columns);
}

static Range range_of(const WeightSpec *spec, float deviation) {
    Slice module = slice_of(spec->module);
    // With these, DeltaNet's heads remember for a few tokens up to a few hundred.
    if (slice_ends_with(module, ".A_log")) {
        return (Range){0, 1};
    }
    if (slice_ends_with(module, ".dt_bias")) {
        return (Range){-3, 2};
    }
    // A tower's clamps cut off only outliers.
    if (spec->shape && spec->shape->rank == 0) {
        return (Range){slice_ends_with(module, "_min") ? -6.0F : 6.0F, 1};
    }
    switch (spec->role) {
    case WEIGHT_NORM:
    case WEIGHT_PARAMETER:
        return (Range){1, 0.25F};
    case WEIGHT_BIAS:
        return (Range){0, 0.1F};
    case WEIGHT_CONVOLUTION:
        // Small taps keep SiLU near its centred part. An offset that every token shared would
        // have the routers favour the same experts.
        return (Range){0, deviation / 4};
    default:
        return (Range){0, sqrtf(3) * deviation};
    }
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

static void draw_floats(Random random, const Piece *piece, float deviation) {
    Range range = range_of(piece->spec, deviation);
    char levels[256 * sizeof(float)];
    for (size_t i = 0; i < 256; i++) {
        scalar_store(piece->type, levels, i,
                     range.centre + range.spread * ((float)i - 127.5F) / 128);
    }
    // With a constant size, each copy is one move.
    if (piece->type == SCALAR_F32) {
        pick_scalars(random, levels, 4, piece->values, piece->count);
    } else {
        pick_scalars(random, levels, 2, piece->values, piece->count);
    }
}

static void draw_affine_grids(Random random, const Piece *piece, float deviation) {
    WeightFormat format = piece->format;
    float levels = (float)(1U << format.bits);
    float typical = deviation / sqrtf((levels * levels - 1) / 12);
    for (size_t group = 0; group < piece->count / format.group; group++) {
        float draw = random_signed(&random);
        float scale = typical * (copysignf(1 - SCALE_SPREAD, draw) + 2 * SCALE_SPREAD * draw);
        scalar_store(piece->type, piece->scales, group, scale);
        float stored = scalar_load(piece->type, piece->scales, group);
        scalar_store(piece->type, piece->biases, group, -stored * (levels - 1) / 2);
    }
}

// Every group gets the scale that the quantizer gives a group of the right size.
static void set_byte_scales(const Piece *piece, float deviation) {
    WeightFormat format = piece->format;
    float reach = format.bits == 8 ? E4M3_MAX / SMALL_E4M3_DEVIATION : E2M1_MAX / E2M1_DEVIATION;
    // It rounds a power of two up, and this makes that the nearest.
    float rounding = format.encoding == ENCODING_NVFP4 ? 1 : (float)M_SQRT1_2;
    float group[AFFINE_MAX_GROUP] = {deviation * reach * rounding};
    uint8_t packed[AFFINE_MAX_GROUP];
    uint8_t scale = float_mode_quantize(format.encoding, SCALAR_F32, group, packed);
    memset(piece->scales, scale, piece->count / format.group);
}

// Random bits are uniform codes, so no float is ever made and quantized.
static void draw_packed(Random random, const Piece *piece, float deviation) {
    WeightFormat format = piece->format;
    uint64_t mask = format.encoding == ENCODING_MXFP8 ? SMALL_E4M3_MASK : UINT64_MAX;
    uint64_t *words = piece->values;
    for (size_t i = 0, count = size_div_up(piece->count * format.bits, 64); i < count; i++) {
        words[i] = random_next(&random) & mask;
    }
    if (format.encoding == ENCODING_AFFINE) {
        draw_affine_grids(random, piece, deviation);
    } else {
        set_byte_scales(piece, deviation);
    }
}

static bool fill_piece(void *context, const Piece *piece, Error *error) {
    (void)error;
    const Synth *synth = context;
    const WeightSpec *spec = piece->spec;
    if (spec->role == WEIGHT_TOKENS) {
        for (size_t i = 0; i < piece->count; i++) {
            ((int32_t *)piece->values)[i] = (int32_t)(piece->first + i);
        }
        return true;
    }
    size_t position = piece->expert * spec->rows * spec->columns + piece->first;
    Random random = {.seed = random_at(random_at(synth->options.seed, piece->index), position)};
    float deviation = deviation_of(synth, spec);
    if (piece->format.bits) {
        draw_packed(random, piece, deviation);
    } else {
        draw_floats(random, piece, deviation);
    }
    return true;
}

static ScalarType weight_type(void *context, size_t index) {
    (void)index;
    const Synth *synth = context;
    return synth->options.type;
}

static bool set_type(Arena *arena, const Json **config, ScalarType type, Error *error) {
    static const char *const names[] = {
        [SCALAR_F32] = "float32", [SCALAR_F16] = "float16", [SCALAR_BF16] = "bfloat16"};
    // transformers renamed the key. mlx-lm's converter reads only the old name.
    return config_put_text(arena, config, "dtype", error, "\"%s\"", names[type]) &&
           config_put_text(arena, config, "torch_dtype", error, "\"%s\"", names[type]);
}

static bool adapt_level(Arena *arena, const Json **config, const SynthOptions *synth,
                        Error *error) {
    return set_type(arena, config, synth->type, error) &&
           synth_tokenizer_put_ids(arena, config, error) &&
           config_put_quantization(arena, config, NULL, error);
}

// A model with towers keeps its text model's settings in text_config.
static bool adapt_config(Arena *arena, const Json **config, const SynthOptions *synth,
                         Error *error) {
    const Json *nested = json_get(*config, "text_config");
    bool is_nested = json_is(nested, JSON_OBJECT);
    const Json **text = is_nested ? &nested : config;
    if ((synth->layers && !layer_count_set(arena, text, synth->layers, error)) ||
        !adapt_level(arena, text, synth, error)) {
        return false;
    }
    return !is_nested || (adapt_level(arena, config, synth, error) &&
                          config_put(arena, config, "text_config", nested, error));
}

static bool add_towers(Arena *arena, const Json **config, Towers *towers, Error *error) {
    if (!tower_is_described(*config, MEDIA_IMAGE) && !tower_is_described(*config, MEDIA_AUDIO)) {
        return error_set(error, ERROR_INVALID, "config.json describes no tower that Apus runs");
    }
    return towers_declare(towers, arena->budget, *config, error) &&
           synth_tokenizer_put_media_ids(arena, config, error);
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

static bool has_experts(Inventory inventory) {
    for (size_t i = 0; i < inventory.count; i++) {
        if (inventory.specs[i].role == WEIGHT_EXPERTS) {
            return true;
        }
    }
    return false;
}

static bool write_checkpoint(Arena *arena, const Json *original, const SynthOptions *synth,
                             Towers *towers, const OutputOptions *options, Error *error) {
    const Json *config = original;
    Inventory inventory;
    if ((options->head_alone && !config_of_head(arena, &config, error)) ||
        !adapt_config(arena, &config, synth, error) ||
        !config_put_text(arena, &config, RANDOM_KEY, error, "true") ||
        !inventory_from_config(arena, config, &inventory, error) ||
        (synth->with_towers && !add_towers(arena, &config, towers, error)) ||
        !towers_trim_config(towers, arena, &config, error)) {
        return false;
    }
    const WeightFormat *formats = recipe_choose(arena, original, inventory, options->format, error);
    if (!formats || !recipe_describe(arena, &config, inventory, options->format, formats, error)) {
        return false;
    }
    Synth context = {*synth, has_experts(inventory)};
    WeightSource weights = {inventory, formats, &context, weight_type, .fill = fill_piece};
    if (!towers_append(towers, arena, &weights, error)) {
        return false;
    }
    bool is_head = head_type_is_known(json_get(config, "model_type")->text.bytes);
    Output output;
    bool ok = output_open(&output, options, error) &&
              (is_head || synth_tokenizer_write(&output, vocabulary_of(inventory),
                                                synth->with_towers, error)) &&
              shards_write(&output, &weights, error) && output_finish(&output, config, error);
    output_close(&output);
    return ok;
}

bool synth_checkpoint(const char *config_path, const SynthOptions *synth,
                      const OutputOptions *options, Error *error) {
    Arena arena = {.budget = options->budget};
    const Json *config = read_config(&arena, config_path, error);
    Towers towers = {0};
    bool ok = config && write_checkpoint(&arena, config, synth, &towers, options, error);
    towers_free(&towers);
    arena_free(&arena);
    return ok;
}

bool synth_wrote(Budget *budget, const char *folder) {
    Arena arena = {.budget = budget};
    Error ignored;
    bool is_random = json_is_true(json_get(read_config(&arena, folder, &ignored), RANDOM_KEY));
    arena_free(&arena);
    return is_random;
}
