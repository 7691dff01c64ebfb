#include "chat/chat_template_files.h"

#include "base/file.h"
#include "text/jinja.h"

static bool read_source(Arena *arena, const char *path, TemplateSource *source, Error *error) {
    Buffer text = {.budget = arena->budget};
    char *copy = file_read_text(path, JINJA_MAX_SOURCE, &text, error)
                     ? arena_copy(arena, text.bytes, text.length, error)
                     : NULL;
    source->text = (Slice){copy, text.length};
    source->file = copy ? arena_copy(arena, path, strlen(path), error) : NULL;
    buffer_free(&text);
    return source->file != NULL;
}

static bool read_optional_source(Arena *arena, const char *folder, const char *name,
                                 TemplateSource *source, Error *error) {
    const char *path = arena_printf(arena, error, "%s/%s", folder, name);
    return path && (!path_may_be_file(path) || read_source(arena, path, source, error));
}

typedef struct {
    const char *path;
    const Json *root; // NULL if there is no such file.
} JsonFile;

static bool read_json(Arena *arena, JsonFile *file, Error *error) {
    file->root = json_read_file(arena, file->path, error);
    if (file->root && file->root->type != JSON_OBJECT) {
        return error_set(error, ERROR_INVALID, "%s: expected an object, not %s", file->path,
                         json_describe(file->root));
    }
    return file->root != NULL;
}

static bool read_optional_json(Arena *arena, const char *folder, const char *name, JsonFile *file,
                               Error *error) {
    *file = (JsonFile){.path = arena_printf(arena, error, "%s/%s", folder, name)};
    return file->path && (!path_may_be_file(file->path) || read_json(arena, file, error));
}

static bool has_template(const TemplateFiles *files) {
    return files->standard.file || files->tool_use.file;
}

// "chat_template" is a string, or a list of {"name": ..., "template": ...}.
static bool take_embedded(const JsonFile *file, TemplateFiles *files, Error *error) {
    const Json *entry = json_get(file->root, "chat_template");
    if (json_is(entry, JSON_STRING)) {
        files->standard = (TemplateSource){file->path, entry->text};
        return true;
    }
    bool is_valid = !json_is_set(entry) || entry->type == JSON_ARRAY;
    for (size_t i = 0; is_valid && json_is_set(entry) && i < entry->count; i++) {
        const Json *name = json_get(&entry->items[i], "name");
        const Json *text = json_get(&entry->items[i], "template");
        is_valid = json_is(name, JSON_STRING) && json_is(text, JSON_STRING);
        if (is_valid && json_is_text(name, "default")) {
            files->standard = (TemplateSource){file->path, text->text};
        } else if (is_valid && json_is_text(name, "tool_use")) {
            files->tool_use = (TemplateSource){file->path, text->text};
        }
    }
    return is_valid ||
           error_set(error, ERROR_INVALID,
                     "%s: chat_template must be a string or a list of named templates", file->path);
}

static bool find_templates(Arena *arena, const char *folder, const JsonFile *config,
                           TemplateFiles *files, Error *error) {
    if (!read_optional_source(arena, folder, "chat_template.jinja", &files->standard, error) ||
        !read_optional_source(arena, folder, "additional_chat_templates/tool_use.jinja",
                              &files->tool_use, error)) {
        return false;
    }
    if (!has_template(files) && !take_embedded(config, files, error)) {
        return false;
    }
    JsonFile processor;
    if (!has_template(files) &&
        (!read_optional_json(arena, folder, "chat_template.json", &processor, error) ||
         !take_embedded(&processor, files, error))) {
        return false;
    }
    return has_template(files) ||
           error_set(error, ERROR_NOT_FOUND, "%s has no chat template", folder);
}

// JSON is valid Jinja too, so another model's tokenizer_config.json would render as itself.
static bool read_replacement(Arena *arena, const char *path, TemplateFiles *files, Error *error) {
    if (!slice_ends_with(slice_of(path), ".json")) {
        return read_source(arena, path, &files->standard, error);
    }
    JsonFile file = {.path = path};
    return read_json(arena, &file, error) && take_embedded(&file, files, error) &&
           (has_template(files) ||
            error_set(error, ERROR_INVALID, "%s has no chat_template", path));
}

// A token is a string, or an object with "content".
static void collect_tokens(const Json *object, const char *suffix, Buffer *tokens) {
    for (size_t i = 0; json_is(object, JSON_OBJECT) && i < object->count; i++) {
        JsonMember token = object->members[i];
        const Json *content = json_get(&token.value, "content");
        token.value = content ? *content : token.value;
        if (slice_ends_with(token.key, suffix) && token.value.type == JSON_STRING) {
            buffer_append(tokens, &token, sizeof token);
        }
    }
}

// As in transformers, special_tokens_map.json overrides the config, unless the config is of the
// newer kind that lists its added tokens: then it is ignored.
static bool find_tokens(Arena *arena, const char *folder, const Json *config, TemplateFiles *files,
                        Error *error) {
    JsonFile map;
    if (!read_optional_json(arena, folder, "special_tokens_map.json", &map, error)) {
        return false;
    }
    const Json *sources[] = {config, json_get(config, "added_tokens_decoder") ? NULL : map.root};
    Buffer tokens = {.budget = arena->budget};
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        collect_tokens(sources[i], "_token", &tokens);
        collect_tokens(json_get(sources[i], "extra_special_tokens"), "", &tokens);
    }
    files->special_tokens =
        buffer_check(&tokens, error)
            ? (JsonMember *)arena_copy(arena, tokens.bytes, tokens.length, error)
            : NULL;
    files->special_token_count = tokens.length / sizeof(JsonMember);
    buffer_free(&tokens);
    return files->special_tokens != NULL;
}

bool template_files_read(Arena *arena, const char *folder, const char *replacement,
                         TemplateFiles *files, Error *error) {
    *files = (TemplateFiles){0};
    JsonFile config;
    if (!read_optional_json(arena, folder, "tokenizer_config.json", &config, error) ||
        !find_tokens(arena, folder, config.root, files, error)) {
        return false;
    }
    if (!replacement) {
        return find_templates(arena, folder, &config, files, error);
    }
    if (!read_replacement(arena, replacement, files, error)) {
        // Callers go on without a template after ERROR_NOT_FOUND, but this one was asked for.
        error->code = error->code == ERROR_NOT_FOUND ? ERROR_INVALID : error->code;
        return false;
    }
    return true;
}
