#include "text/tokenizer/post_processor.h"

#include "text/tokenizer/fields.h"

typedef struct {
    PostProcessor *processor;
    const Vocabulary *vocabulary;
    bool has_text; // The template's place for the text has been read.
} Loader;

static bool read_special_ids(Loader *loader, const Json *entry, Error *error) {
    const Json *ids = field_require(entry, "ids", JSON_ARRAY, error);
    TokenList *side = loader->has_text ? &loader->processor->after : &loader->processor->before;
    for (size_t i = 0; ids && i < ids->count; i++) {
        int64_t id;
        if (!json_to_int(&ids->items[i], &id) ||
            !vocabulary_has(loader->vocabulary, id, TOKEN_EXISTS)) {
            return error_set(error, ERROR_INVALID, "ids[%zu]: expected the id of a token", i);
        }
        if (!token_list_append(side, &(int32_t){(int32_t)id}, 1, error)) {
            return false;
        }
    }
    return ids != NULL;
}

static bool read_piece(Loader *loader, const Json *template, const Json *piece, Error *error) {
    if (!loader->has_text && json_is_text(json_get(json_get(piece, "Sequence"), "id"), "A")) {
        loader->has_text = true;
        return true;
    }
    const Json *name = json_get(json_get(piece, "SpecialToken"), "id");
    if (!json_is(name, JSON_STRING)) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "single: expected special tokens around one sequence A");
    }
    const Json *entry = json_get(json_get(template, "special_tokens"), name->text.bytes);
    return read_special_ids(loader, entry, error) ||
           error_prefix(error, "special_tokens: \"%.*s\"", SLICE_ARGS(name->text));
}

static bool read_step(void *owner, const Json *step, Error *error) {
    enum {
        TEMPLATE,
        BYTE_LEVEL
    };
    static const char *const names[] = {"TemplateProcessing", "ByteLevel", NULL};
    Loader *loader = owner;
    int type = field_choice(step, "type", names, error);
    if (type != TEMPLATE) {
        return type == BYTE_LEVEL; // It changes only offsets.
    }
    if (loader->has_text) {
        return error_set(error, ERROR_UNSUPPORTED, "a second template is not supported");
    }
    const Json *single = field_require(step, "single", JSON_ARRAY, error);
    if (!single) {
        return false;
    }
    for (size_t i = 0; i < single->count; i++) {
        if (!read_piece(loader, step, &single->items[i], error)) {
            return false;
        }
    }
    return loader->has_text || error_set(error, ERROR_INVALID, "single: it lacks sequence A");
}

bool post_processor_load(PostProcessor *processor, const Json *root, const Vocabulary *vocabulary,
                         Budget *budget, Error *error) {
    *processor = (PostProcessor){{.budget = budget}, {.budget = budget}};
    Loader loader = {.processor = processor, .vocabulary = vocabulary};
    return field_steps(root, "post_processor", "processors", read_step, &loader, error);
}

void post_processor_free(PostProcessor *processor) {
    token_list_free(&processor->before);
    token_list_free(&processor->after);
}
