#include "checkpoint/safetensors.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"

#define LENGTH_SIZE sizeof(uint64_t)
#define LARGEST_HEADER 100000000 // The format's own limit.

typedef struct {
    Arena *arena;
    SafetensorsFile *file;
    Tensor whole;      // The file as one run of bytes.
    size_t data_start; // Where the header ends.
} Reader;

// What users end up with in place of weights.
static const struct {
    const char *opening;
    const char *problem;
} IMPOSTORS[] = {
    {"version https://git-lfs", "is a Git LFS pointer, not the weights: run `git lfs pull`"},
    {"GGUF", "is a GGUF file, not safetensors"},
    {"PK\3\4", "is a zip archive or a PyTorch pickle, not safetensors"},
    {"<!DOCTYPE", "is a web page, not safetensors"},
};

static bool read_header_length(const Reader *reader, size_t *length, Error *error) {
    char opening[32] = {0};
    size_t file_size = reader->whole.size;
    Slice start = {opening, size_min(file_size, sizeof opening)};
    if (!tensor_read(&reader->whole, 0, start.length, opening, error)) {
        return false;
    }
    uint64_t claimed;
    memcpy(&claimed, opening, LENGTH_SIZE);
    *length = claimed;
    if (claimed <= LARGEST_HEADER && LENGTH_SIZE + claimed <= file_size) {
        return true;
    }
    const char *path = reader->file->path;
    for (size_t i = 0; i < COUNT_OF(IMPOSTORS); i++) {
        if (slice_starts_with(start, IMPOSTORS[i].opening)) {
            return error_set(error, ERROR_INVALID, "%s %s", path, IMPOSTORS[i].problem);
        }
    }
    if (file_size < LENGTH_SIZE) {
        return error_set(error, ERROR_INVALID, "%s is cut short: it has %zu bytes", path,
                         file_size);
    }
    if (claimed <= file_size - LENGTH_SIZE) {
        return error_set(error, ERROR_INVALID, "%s has a header of %zu bytes, and the limit is %d",
                         path, *length, LARGEST_HEADER);
    }
    return error_set(error, ERROR_INVALID,
                     "%s is cut short or damaged: it has %zu bytes and claims a header of %zu",
                     path, file_size, *length);
}

// Moves past the next top-level key of a valid JSON object, and gives it as it is written.
static bool next_key(Slice text, size_t *at, int *depth, Slice *key) {
    while (*at < text.length) {
        char byte = text.bytes[(*at)++];
        if (byte == '"') {
            size_t start = *at;
            while (text.bytes[*at] != '"') {
                *at += text.bytes[*at] == '\\' ? 2 : 1;
            }
            *key = (Slice){text.bytes + start, (*at)++ - start};
        } else if (byte == ':' && *depth == 1) {
            return true;
        }
        *depth += (byte == '{') - (byte == '}');
    }
    return false;
}

// The tree keeps one member for a repeated key, so only the text shows a name that comes twice:
// it is the first key that is out of step with the tree.
static bool check_keys_differ(Slice text, const Json *header, Error *error) {
    size_t at = 0;
    size_t count = 0;
    int depth = 0;
    Slice key = {0};
    Slice repeated = {0};
    for (; next_key(text, &at, &depth, &key); count++) {
        bool in_step = count < header->count && slice_equal(key, header->members[count].key);
        if (!in_step && !repeated.bytes) {
            repeated = key;
        }
    }
    if (count != header->count) {
        return error_set(error, ERROR_INVALID, "%.*s is listed twice", SLICE_ARGS(repeated));
    }
    return true;
}

static bool parse_sizes(const Json *array, size_t most, size_t *sizes) {
    if (!json_is(array, JSON_ARRAY) || array->count > most) {
        return false;
    }
    for (size_t i = 0; i < array->count; i++) {
        int64_t size;
        if (!json_to_int(&array->items[i], &size) || size < 0) {
            return false;
        }
        sizes[i] = (size_t)size;
    }
    return true;
}

static bool parse_entry(const Reader *reader, const Json *entry, Tensor *tensor, Error *error) {
    const Json *type = json_get(entry, "dtype");
    if (!json_is(type, JSON_STRING)) {
        return error_set(error, ERROR_INVALID, "dtype is %s, not a string", json_describe(type));
    }
    const TensorEncoding *encoding = tensor_encoding_named(type->text);
    if (!encoding) {
        return error_set(error, ERROR_UNSUPPORTED, "unknown dtype \"%.*s\"",
                         SLICE_ARGS(type->text));
    }
    const Json *shape = json_get(entry, "shape");
    if (!parse_sizes(shape, TENSOR_MAX_RANK, tensor->shape)) {
        return error_set(error, ERROR_INVALID, "shape is not a list of at most %d sizes",
                         TENSOR_MAX_RANK);
    }
    const Json *offsets = json_get(entry, "data_offsets");
    size_t range[2] = {0};
    if (!parse_sizes(offsets, 2, range) || offsets->count != 2 || range[0] > range[1]) {
        return error_set(error, ERROR_INVALID, "data_offsets is not a start and an end");
    }
    tensor->type = encoding->type;
    tensor->type_name = encoding->name;
    tensor->rank = shape->count;
    tensor->offset = reader->data_start + range[0];
    tensor->size = range[1] - range[0];
    if (tensor_encoding_size(encoding, tensor->shape, tensor->rank) != tensor->size) {
        return error_set(error, ERROR_INVALID, "its shape in %s does not fill its %zu bytes",
                         encoding->name, tensor->size);
    }
    return true;
}

static bool add_tensor(const Reader *reader, const JsonMember *member, Buffer *tensors,
                       Error *error) {
    Tensor tensor = {.path = reader->file->path, .descriptor = reader->file->descriptor};
    if (memchr(member->key.bytes, '\0', member->key.length)) {
        return error_set(error, ERROR_INVALID, "%s: the name holds a NUL", member->key.bytes);
    }
    if (!parse_entry(reader, &member->value, &tensor, error)) {
        return error_prefix(error, "%.*s", SLICE_ARGS(member->key));
    }
    tensor.name = arena_copy(reader->arena, member->key.bytes, member->key.length, error);
    buffer_append(tensors, &tensor, sizeof tensor);
    return tensor.name && buffer_check(tensors, error);
}

// Copies the metadata out of the header's tree, which is about to be freed.
static bool keep_metadata(const Reader *reader, const Json *metadata, Error *error) {
    if (metadata->type == JSON_NULL) { // MLX writes null when there is none.
        return true;
    }
    if (metadata->type != JSON_OBJECT) {
        return error_set(error, ERROR_INVALID, "__metadata__ is %s, not an object",
                         json_describe(metadata));
    }
    Json *copy = arena_alloc(reader->arena, sizeof *copy, error);
    JsonMember *members = arena_alloc(reader->arena, metadata->count * sizeof *members, error);
    if (!copy || !members) {
        return false;
    }
    for (size_t i = 0; i < metadata->count; i++) {
        members[i] = metadata->members[i];
        Slice *key = &members[i].key;
        if (members[i].value.type != JSON_STRING) {
            return error_set(error, ERROR_INVALID, "__metadata__.%.*s is not a string",
                             SLICE_ARGS(*key));
        }
        Slice *text = &members[i].value.text;
        key->bytes = arena_copy(reader->arena, key->bytes, key->length, error);
        text->bytes = arena_copy(reader->arena, text->bytes, text->length, error);
        if (!key->bytes || !text->bytes) {
            return false;
        }
    }
    *copy = (Json){.type = JSON_OBJECT, .count = metadata->count, .members = members};
    reader->file->metadata = copy;
    return true;
}

static int compare_places(const void *left, const void *right) {
    const Tensor *a = left;
    const Tensor *b = right;
    if (a->offset != b->offset) {
        return a->offset < b->offset ? -1 : 1;
    }
    return (a->size > b->size) - (a->size < b->size);
}

// The format has the tensors cover the rest of the file exactly, with no overlap and no hole.
static bool check_places(const Reader *reader, Tensor *tensors, size_t count, Error *error) {
    if (count > 0) {
        qsort(tensors, count, sizeof *tensors, compare_places);
    }
    size_t end = reader->data_start;
    for (size_t i = 0; i < count; i++) {
        if (tensors[i].offset < end) {
            return error_set(error, ERROR_INVALID, "%s overlaps %s", tensors[i].name,
                             tensors[i - 1].name);
        }
        if (tensors[i].offset > end) {
            return error_set(error, ERROR_INVALID, "the %zu bytes before %s belong to no tensor",
                             tensors[i].offset - end, tensors[i].name);
        }
        end = size_add(end, tensors[i].size);
        if (end > reader->whole.size) {
            return error_set(error, ERROR_INVALID,
                             "the file is cut short: it has %zu bytes, and %s ends at %zu",
                             reader->whole.size, tensors[i].name, end);
        }
    }
    if (end < reader->whole.size) {
        return error_set(error, ERROR_INVALID, "the last %zu bytes belong to no tensor",
                         reader->whole.size - end);
    }
    return true;
}

static bool parse_header(const Reader *reader, Arena *scratch, Slice text, Buffer *tensors,
                         Error *error) {
    const Json *header = json_parse(scratch, text, (JsonOptions){0}, error);
    if (!header) {
        return error_prefix(error, "cannot read the header");
    }
    if (header->type != JSON_OBJECT) {
        return error_set(error, ERROR_INVALID, "the header is %s, not an object",
                         json_describe(header));
    }
    size_t first = tensors->length / sizeof(Tensor);
    bool ok = check_keys_differ(text, header, error);
    for (size_t i = 0; ok && i < header->count; i++) {
        const JsonMember *member = &header->members[i];
        ok = slice_is(member->key, "__metadata__") ? keep_metadata(reader, &member->value, error)
                                                   : add_tensor(reader, member, tensors, error);
    }
    size_t count = tensors->length / sizeof(Tensor) - first;
    return ok &&
           check_places(reader, count ? (Tensor *)tensors->bytes + first : NULL, count, error);
}

static bool read_file(Arena *arena, SafetensorsFile *file, Buffer *tensors, Error *error) {
    struct stat status;
    if (fstat(file->descriptor, &status) != 0) {
        return error_from_errno(error, "cannot read %s", file->path);
    }
    if (!S_ISREG(status.st_mode)) {
        return error_set(error, ERROR_INVALID, "%s is not a regular file", file->path);
    }
    Reader reader = {.arena = arena, .file = file};
    reader.whole = (Tensor){.name = "the header",
                            .path = file->path,
                            .descriptor = file->descriptor,
                            .size = (size_t)status.st_size};
    size_t length;
    if (!read_header_length(&reader, &length, error)) {
        return false;
    }
    reader.data_start = LENGTH_SIZE + length;

    Arena scratch = {.budget = arena->budget};
    char *text = arena_alloc(&scratch, length, error);
    bool ok = (text || error_prefix(error, "%s", file->path)) &&
              tensor_read(&reader.whole, LENGTH_SIZE, length, text, error) &&
              (parse_header(&reader, &scratch, (Slice){text, length}, tensors, error) ||
               error_prefix(error, "%s", file->path));
    arena_free(&scratch);
    return ok;
}

bool safetensors_open(Arena *arena, const char *path, SafetensorsFile *file, Buffer *tensors,
                      Error *error) {
    *file = (SafetensorsFile){.path = arena_copy(arena, path, strlen(path), error)};
    if (!file->path) {
        return false;
    }
    // Without O_NONBLOCK, opening a pipe would wait for a writer.
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file->descriptor < 0) {
        return error_from_errno(error, "cannot open %s", path);
    }
    if (!read_file(arena, file, tensors, error)) {
        close(file->descriptor);
        return false;
    }
    return true;
}
