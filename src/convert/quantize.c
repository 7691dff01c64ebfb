#include "convert/quantize.h"

#include <math.h>

#include "convert/config_edit.h"
#include "convert/float_modes.h"
#include "convert/towers.h"
#include "models/affine.h"
#include "models/naming.h"
#include "models/tied_head.h"

#define LARGEST_COMPANION (256 * MIB)
#define TOKENS_A_READ 1024

// What a checkpoint needs beside its config and weights, here or in the Python tools.
static const char *const COMPANIONS[] = {
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
    "processor_config.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
    "LICENSE",
};

typedef struct {
    Arena arena;
    Checkpoint *checkpoint;
    const Json *config;
    Inventory inventory;
    const Binding *bindings; // One for each weight of the inventory.
    Towers towers;
    void *room; // For one piece, or one row of a convolution.
} Source;

static bool check_not_quantized(const Checkpoint *checkpoint, Error *error) {
    const Json *config = checkpoint_config(checkpoint);
    if (json_is_set(json_get(config, "quantization")) ||
        json_is_set(json_get(config, "quantization_config"))) {
        return error_set(error, ERROR_INVALID,
                         "%s is already quantized: start from the model's float weights",
                         checkpoint_folder(checkpoint));
    }
    return true;
}

static bool narrow_to_head(Source *source, Error *error) {
    return config_of_head(&source->arena, &source->config, error) &&
           (naming_finds_head(source->checkpoint) ||
            error_set(error, ERROR_INVALID,
                      "%s has no mtp tensors: start from Qwen's own checkpoint",
                      checkpoint_folder(source->checkpoint)));
}

// Binding checks the tensors as loading does, so what cannot be served is not quantized either.
static bool open_source(Source *source, const char *folder, const OutputOptions *options,
                        Error *error) {
    Arena *arena = &source->arena;
    source->checkpoint = checkpoint_open(arena->budget, folder, error);
    if (!source->checkpoint || !check_not_quantized(source->checkpoint, error)) {
        return false;
    }
    source->config = checkpoint_config(source->checkpoint);
    Network network;
    if ((options->head_alone && !narrow_to_head(source, error)) ||
        !network_declare_any(&network, arena, source->config, error) ||
        !inventory_from_config(arena, source->config, &source->inventory, error)) {
        return false;
    }
    source->bindings = bind_weights(&network, source->checkpoint, error);
    if (!source->bindings ||
        !tied_head_check(&network, source->bindings, source->checkpoint, error)) {
        return false;
    }
    return options->head_alone ||
           towers_bind(&source->towers, arena->budget, source->checkpoint, &options->log, error);
}

static bool moves_channels(const WeightSpec *spec) {
    return spec->shape && spec->shape->channels_first;
}

static bool take_room(Source *source, Inventory written, Error *error) {
    size_t count = PIECE_ELEMENTS;
    for (size_t i = 0; i < written.count; i++) {
        count = size_max(count, moves_channels(&written.specs[i]) ? written.specs[i].columns : 0);
    }
    source->room = arena_alloc(&source->arena, count * sizeof(float), error);
    return source->room != NULL;
}

static const Binding *binding_at(const Source *source, size_t index) {
    size_t own = source->inventory.count;
    return index < own ? &source->bindings[index] : towers_binding(&source->towers, index - own);
}

static ScalarType source_type(void *context, size_t index) {
    return (ScalarType)binding_at(context, index)->stored->values->type;
}

// False if a value is not finite.
static bool quantize_group(const void *floats, const Piece *piece, size_t group) {
    WeightFormat format = piece->format;
    size_t first = group * format.group;
    float values[AFFINE_LARGEST_GROUP];
    bool finite = true;
    for (size_t i = 0; i < format.group; i++) {
        values[i] = scalar_load(piece->type, floats, first + i);
        finite &= isfinite(values[i]) != 0;
    }
    if (!finite) {
        return false;
    }
    uint8_t *packed = (uint8_t *)piece->values + first / 8 * format.bits;
    if (format.encoding != ENCODING_AFFINE) {
        uint8_t *scales = piece->scales;
        scales[group] = float_mode_quantize(format.encoding, piece->type, values, packed);
        return true;
    }
    AffineGroup grid = affine_quantize((AffineFormat){format.bits, format.group}, values, packed);
    scalar_store(piece->type, piece->scales, group, grid.scale);
    scalar_store(piece->type, piece->biases, group, grid.bias);
    return true;
}

// In each row of a convolution, Hugging Face has the channels first, and MLX has them last.
static bool move_channels(const Source *source, const Tensor *tensor, const Piece *piece,
                          Error *error) {
    const WeightShape *shape = piece->spec->shape;
    size_t channels = shape->sizes[shape->rank - 1];
    size_t columns = piece->spec->columns;
    size_t scalar = scalar_size(piece->type);
    for (size_t i = 0; i < piece->count; i++) {
        size_t column = (piece->first + i) % columns;
        size_t start = (piece->first + i - column) * scalar;
        if ((i == 0 || column == 0) &&
            !tensor_read(tensor, start, columns * scalar, source->room, error)) {
            return false;
        }
        size_t stored = column % channels * (columns / channels) + column / channels;
        memcpy((char *)piece->values + i * scalar, (char *)source->room + stored * scalar, scalar);
    }
    return true;
}

static bool fill_tokens(const Tensor *tensor, const Piece *piece, Error *error) {
    size_t size = tensor->size / tensor->shape[0];
    for (size_t first = 0; first < piece->count; first += TOKENS_A_READ) {
        int64_t stored[TOKENS_A_READ];
        size_t count = size_min(TOKENS_A_READ, piece->count - first);
        if (!tensor_read(tensor, (piece->first + first) * size, count * size, stored, error)) {
            return false;
        }
        for (size_t i = 0; i < count; i++) {
            int64_t token;
            if (!stored_token_read(tensor, stored, i, &token, error)) {
                return false;
            }
            ((int32_t *)piece->values)[first + i] = (int32_t)token;
        }
    }
    return true;
}

static bool fill_piece(void *context, const Piece *piece, Error *error) {
    const Source *source = context;
    const Binding *binding = binding_at(source, piece->index);
    const StoredMatrix *stored = &binding->stored[piece->expert];
    const Tensor *tensor = stored->values;
    if (moves_channels(piece->spec)) {
        return move_channels(source, tensor, piece, error);
    }
    if (piece->spec->role == WEIGHT_TOKENS) {
        return fill_tokens(tensor, piece, error);
    }
    size_t first = stored->first_row * piece->spec->columns + piece->first;
    size_t scalar = scalar_size(piece->type);
    void *floats = piece->format.bits ? source->room : piece->values;
    if (!tensor_read(tensor, first * scalar, piece->count * scalar, floats, error)) {
        return false;
    }
    for (size_t i = 0; binding->adds_one && i < piece->count; i++) {
        scalar_store(piece->type, floats, i, scalar_load(piece->type, floats, i) + 1);
    }
    size_t groups = piece->format.bits ? piece->count / piece->format.group : 0;
    for (size_t group = 0; group < groups; group++) {
        if (!quantize_group(floats, piece, group)) {
            return error_set(error, ERROR_INVALID, "%s: %s holds an infinity or a NaN",
                             tensor->path, tensor->name);
        }
    }
    return true;
}

static bool copy_companions(const char *folder, Output *output, Error *error) {
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(COMPANIONS); i++) {
        Path path;
        ok = path_format(&path, error, "%s/%s", folder, COMPANIONS[i]);
        if (ok && path_is_file(path.text)) {
            Buffer contents = {.budget = output->options->budget};
            ok = file_read_all(path.text, LARGEST_COMPANION, &contents, error) &&
                 output_write(output, COMPANIONS[i], &contents, error);
            buffer_free(&contents);
        }
    }
    return ok;
}

static bool write_checkpoint(Source *source, const OutputOptions *options, Error *error) {
    const Json *config = source->config;
    Arena *arena = &source->arena;
    Inventory inventory = source->inventory;
    const WeightFormat *formats = recipe_choose(arena, config, inventory, options->format, error);
    WeightSource weights = {inventory, formats, source, source_type, .fill = fill_piece};
    if (!formats || !recipe_describe(arena, &config, inventory, options->format, formats, error) ||
        !towers_trim_config(&source->towers, arena, &config, error) ||
        !towers_append(&source->towers, arena, &weights, error) ||
        !take_room(source, weights.inventory, error)) {
        return false;
    }
    Output output;
    bool ok = output_open(&output, options, error) &&
              copy_companions(checkpoint_folder(source->checkpoint), &output, error) &&
              shards_write(&output, &weights, error) && output_finish(&output, config, error);
    output_close(&output);
    return ok;
}

bool quantize_checkpoint(const char *source_folder, const OutputOptions *options, Error *error) {
    Source source = {.arena.budget = options->budget};
    bool ok = open_source(&source, source_folder, options, error) &&
              write_checkpoint(&source, options, error);
    towers_free(&source.towers);
    checkpoint_close(source.checkpoint);
    arena_free(&source.arena);
    return ok;
}
