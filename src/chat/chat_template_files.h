// The places where a checkpoint keeps its chat templates and the names of its special tokens.
#pragma once

#include "base/json.h"

typedef struct {
    const char *file; // For messages. NULL if there is no such template.
    Slice text;
} TemplateSource;

typedef struct {
    TemplateSource standard;
    TemplateSource tool_use;
    // Such as "bos_token", each with a string. Of two with one name, the later counts.
    const JsonMember *special_tokens;
    size_t special_token_count;
} TemplateFiles;

// Everything lives in `arena`. At least one of the two templates is found.
bool template_files_read(Arena *arena, const char *folder, const char *replacement,
                         TemplateFiles *files, Error *error);
