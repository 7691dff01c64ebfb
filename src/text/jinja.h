// Jinja, as transformers sets it up for chat templates. Every byte of a rendering is traced to
// where it came from. A compiled template never changes, so threads can share it.
#pragma once

#include <time.h>

#include "base/checked.h"
#include "base/json.h"

#define JINJA_MAX_SOURCE MIB
#define JINJA_MAX_CALL_DEPTH 200
// What compiling or rendering may use of the caller's stack, give or take a few frames.
#define JINJA_MAX_STACK (320 * KIB)

typedef struct JinjaTemplate JinjaTemplate;

// A label on bytes. The caller chooses what all but JINJA_FROM_TEMPLATE mean.
typedef uint32_t JinjaOrigin;
#define JINJA_FROM_TEMPLATE 0

typedef struct {
    Slice name;
    const Json *value; // NULL is none.
    JinjaOrigin origin;
    // For an array of records: item i has the origin `origin + i`.
    bool numbers_items;
    // With `numbers_items`, says which members of an item have values that count as the template's
    // own text. May be NULL.
    bool (*vouches_for)(const JsonMember *member);
} JinjaVariable;

typedef struct {
    uint64_t steps;     // One is a node evaluated, an item visited or a few bytes handled.
    size_t string_size; // Of the output, and of any string on the way. Under 2 GiB.
    size_t memory;      // Under 4 GiB.
} JinjaLimits;

#define JINJA_DEFAULT_LIMITS \
    ((JinjaLimits){.steps = 1000000000, .string_size = 128 * MIB, .memory = GIB})

typedef struct {
    const JinjaVariable *variables; // Of two with one name, the later counts.
    size_t variable_count;
    time_t now; // For strftime_now.
    JinjaLimits limits;
} JinjaInput;

typedef struct {
    size_t start;
    size_t end;
    JinjaOrigin origin;
} JinjaSpan;

typedef struct {
    Slice text;             // Valid UTF-8. A NUL follows it.
    const JinjaSpan *spans; // In order: all the bytes that are not the template's.
    size_t span_count;
} JinjaOutput;

// A fault of the template is ERROR_INVALID, with a message that begins "line N: ".
JinjaTemplate *jinja_compile(Budget *budget, Slice source, Error *error);
void jinja_free(JinjaTemplate *template);

// The output lives in `arena`, whose budget also pays for working memory.
bool jinja_render(const JinjaTemplate *template, const JinjaInput *input, Arena *arena,
                  JinjaOutput *output, Error *error);
