#include "engine/logit_file.h"

#include "base/checked.h"

#define FORMAT "apus-logits"
#define VERSION "1"

enum {
    WINDOW,
    TOKENS,
    LOGITS
};

SafetensorsWriter *logit_file_create(Budget *budget, const char *path, const ScoredText *text,
                                     Error *error) {
    const TensorDeclaration tensors[] = {
        [WINDOW] = {"window", TENSOR_U32, 1, {1}},
        [TOKENS] = {"tokens", TENSOR_U32, 1, {text->count}},
        [LOGITS] = {"logits", TENSOR_F32, 2, {text->count, text->vocabulary}},
    };
    const MetadataEntry metadata[] = {{"format", FORMAT}, {"version", VERSION}};
    SafetensorsContents contents = {tensors, COUNT_OF(tensors), metadata, COUNT_OF(metadata)};
    SafetensorsWriter *writer = safetensors_writer_create(budget, path, &contents, error);
    uint32_t window = (uint32_t)text->window;
    if (writer && safetensors_writer_append(writer, WINDOW, &window, sizeof window, error) &&
        safetensors_writer_append(writer, TOKENS, text->tokens, text->count * sizeof(int32_t),
                                  error)) {
        return writer;
    }
    safetensors_writer_free(writer);
    return NULL;
}

bool logit_file_append(SafetensorsWriter *writer, const float *logits, size_t count, Error *error) {
    return safetensors_writer_append(writer, LOGITS, logits, count * sizeof *logits, error);
}

static bool check_version(const Checkpoint *file, const char *path, Error *error) {
    const Json *metadata = checkpoint_metadata(file);
    if (!json_is_text(json_get(metadata, "format"), FORMAT)) {
        return error_set(error, ERROR_INVALID, "%s was not written by 'apus score --save'", path);
    }
    if (!json_is_text(json_get(metadata, "version"), VERSION)) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "%s is not version " VERSION " of the format, which this Apus reads",
                         path);
    }
    return true;
}

static const Tensor *find(const Checkpoint *file, const char *path, const char *name,
                          TensorType type, size_t rank, Error *error) {
    const Tensor *tensor = checkpoint_find(file, name);
    if (!tensor || tensor->type != type || tensor->rank != rank) {
        error_format(error, ERROR_INVALID, "%s: tensor %s is missing, or of the wrong type or rank",
                     path, name);
        return NULL;
    }
    return tensor;
}

static bool check_tokens(const Tensor *tokens, const ScoredText *text, Error *error) {
    if (tokens->shape[0] < text->count) {
        return error_set(error, ERROR_INVALID,
                         "%s holds %zu tokens, and the text has %zu; use --max-tokens",
                         tokens->path, tokens->shape[0], text->count);
    }
    for (size_t i = 0; i < text->count; i++) {
        int32_t token;
        if (!tensor_read(tokens, i * sizeof token, sizeof token, &token, error)) {
            return false;
        }
        if (token != text->tokens[i]) {
            return error_set(error, ERROR_INVALID,
                             "%s is for another text or tokenizer: token %zu differs", tokens->path,
                             i);
        }
    }
    return true;
}

bool logit_file_open(Budget *budget, const char *path, const ScoredText *text, LogitFile *opened,
                     Error *error) {
    Checkpoint *file = checkpoint_open_file(budget, path, error);
    *opened = (LogitFile){.file = file};
    if (!file || !check_version(file, path, error)) {
        return false;
    }
    const Tensor *window = find(file, path, "window", TENSOR_U32, 1, error);
    const Tensor *tokens = find(file, path, "tokens", TENSOR_U32, 1, error);
    const Tensor *logits = find(file, path, "logits", TENSOR_F32, 2, error);
    uint32_t size;
    if (!window || !tokens || !logits || !check_tokens(tokens, text, error) ||
        !tensor_read(window, 0, sizeof size, &size, error)) {
        return false;
    }
    if (logits->shape[0] != tokens->shape[0] || logits->shape[1] != text->vocabulary) {
        return error_set(error, ERROR_INVALID,
                         "%s: tensor logits has shape [%zu, %zu], not [%zu, %zu]", path,
                         logits->shape[0], logits->shape[1], tokens->shape[0], text->vocabulary);
    }
    if (size < 2) {
        return error_set(error, ERROR_INVALID, "%s: tensor window must be at least 2", path);
    }
    *opened = (LogitFile){file, logits, size};
    return true;
}

bool logit_file_read(const LogitFile *opened, size_t first_row, size_t rows, float *out,
                     Error *error) {
    size_t row_size = opened->logits->shape[1] * sizeof *out;
    return tensor_read(opened->logits, first_row * row_size, rows * row_size, out, error);
}
