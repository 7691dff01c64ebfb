// A template renders valid text within its limits, and the origins of its variables change no byte.
#include "text/jinja.h"
#include "fuzz.h"

#define LIMITS ((JinjaLimits){.steps = 20000, .string_size = 64 * KIB, .memory = 4 * MIB})
#define MOST_VARIABLES 16

// The short names are those that the seeds from tests/python use.
static const char VARIABLES[] =
    "{\"n\": 7, \"r\": 2.5, \"s\": \" Åb <c> 🐦\\n\", \"l\": [3, 1, \"a\", null, [true]],"
    " \"t\": \"a,b\\tc\", \"w\": [\"pear\", \"\"], \"m\": [{\"role\": \"user\", \"n\": 2}], \"z\": null,"
    " \"d\": {\"b\": 1, \"a\": {\"c\": \"é\"}}, \"add_generation_prompt\": true,"
    " \"tools\": [{\"function\": {\"name\": \"see\"}}],"
    " \"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}, {\"role\": \"assistant\","
    "   \"content\": [{\"type\": \"text\", \"text\": \"a</think>b\"}],"
    "   \"tool_calls\": [{\"function\": {\"name\": \"see\", \"arguments\": {\"far\": 1}}}]}]}";

static bool render(Trial *trial, const JinjaTemplate *template, const Json *values, bool traces,
                   JinjaOutput *output) {
    JinjaVariable variables[MOST_VARIABLES];
    for (size_t i = 0; i < values->count; i++) {
        variables[i] = (JinjaVariable){.name = values->members[i].key,
                                       .value = &values->members[i].value,
                                       .origin = traces ? i + 1 : JINJA_FROM_TEMPLATE};
    }
    JinjaInput input = {variables, values->count, .limits = LIMITS};
    bool ok = jinja_render(template, &input, trial->arena, output, trial->error);
    if (!ok) {
        fuzz_check_refusal(trial->error);
    }
    return ok;
}

static void check_spans(const JinjaOutput *output, size_t origins) {
    size_t end = 0;
    for (size_t i = 0; i < output->span_count; i++) {
        JinjaSpan span = output->spans[i];
        REQUIRE(end <= span.start && span.start < span.end && span.end <= output->text.length);
        REQUIRE(span.origin != JINJA_FROM_TEMPLATE && span.origin <= origins);
        end = span.end;
    }
}

void fuzz_jinja(Trial *trial) {
    JinjaTemplate *template = jinja_compile(trial->arena->budget, trial->input, trial->error);
    if (!template) {
        fuzz_check_refusal(trial->error);
        return;
    }
    const Json *values = fuzz_parse(trial, slice_of(VARIABLES));
    JinjaOutput traced;
    JinjaOutput plain;
    if (render(trial, template, values, true, &traced)) {
        REQUIRE(fuzz_is_utf8(traced.text) && traced.text.length <= LIMITS.string_size);
        check_spans(&traced, values->count);
        REQUIRE(render(trial, template, values, false, &plain));
        REQUIRE(slice_equal(plain.text, traced.text) && plain.span_count == 0);
    }
    jinja_free(template);
}
