// Sets templates beside Jinja2. Each line of input is a job in JSON, and gets one line of output:
// an array with {"text", "spans"} or {"error", "code"} for each of the job's "cases".
//
// A job with "source" is a bare template. Its cases are objects of variables, whose origins count
// from 1. It may also have "now", "steps", "string_size", "memory" and "budget".
// A job with "folder" and perhaps "replacement" is a chat template. Its cases are conversations.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json_writer.h"
#include "chat/chat_template.h"
#include "text/jinja.h"

#define SMALLEST_STACK (512 * KIB)
#define MOST_VARIABLES 32

static size_t setting(const Json *job, const char *name, size_t fallback) {
    int64_t value;
    return json_to_int(json_get(job, name), &value) ? (size_t)value : fallback;
}

static void write_span(JsonWriter *writer, size_t start, size_t end, JinjaOrigin origin) {
    json_begin_array(writer, NULL);
    json_write_int(writer, NULL, (int64_t)start);
    json_write_int(writer, NULL, (int64_t)end);
    json_write_int(writer, NULL, origin);
    json_end_array(writer);
}

static bool render_bare(const JinjaTemplate *template, const Json *job, const Json *given,
                        Arena *arena, JsonWriter *writer, Error *error) {
    JinjaVariable variables[MOST_VARIABLES];
    size_t count = size_min(given->count, MOST_VARIABLES);
    for (size_t i = 0; i < count; i++) {
        variables[i] = (JinjaVariable){.name = given->members[i].key,
                                       .value = &given->members[i].value,
                                       .origin = (JinjaOrigin)i + 1};
    }
    JinjaLimits limits = JINJA_DEFAULT_LIMITS;
    limits.steps = setting(job, "steps", limits.steps);
    limits.string_size = setting(job, "string_size", limits.string_size);
    limits.memory = setting(job, "memory", limits.memory);
    JinjaInput input = {variables, count, (time_t)setting(job, "now", 0), limits};
    JinjaOutput output;
    if (!jinja_render(template, &input, arena, &output, error)) {
        return false;
    }
    json_write_slice(writer, "text", output.text);
    json_begin_array(writer, "spans");
    for (size_t i = 0; i < output.span_count; i++) {
        write_span(writer, output.spans[i].start, output.spans[i].end, output.spans[i].origin);
    }
    json_end_array(writer);
    return true;
}

static bool render_chat(const ChatTemplate *template, const Json *given, Arena *arena,
                        JsonWriter *writer, Error *error) {
    Conversation conversation = {
        .messages = json_get(given, "messages"),
        .tools = json_get(given, "tools"),
        .variables = json_get(given, "variables"),
        .add_generation_prompt = json_is_true(json_get(given, "add_generation_prompt")),
    };
    RenderedPrompt prompt;
    if (!chat_template_render(template, &conversation, arena, &prompt, error)) {
        return false;
    }
    json_write_slice(writer, "text", prompt.text);
    json_begin_array(writer, "spans");
    for (size_t i = 0; i < prompt.untrusted_count; i++) {
        write_span(writer, prompt.untrusted[i].start, prompt.untrusted[i].end, 1);
    }
    json_end_array(writer);
    return true;
}

static const char *text_or_null(const Json *job, const char *name) {
    return json_is_set(json_get(job, name)) ? json_get(job, name)->text.bytes : NULL;
}

// False if memory was leaked.
static bool run_job(const Json *job, JsonWriter *writer) {
    Budget budget;
    budget_init(&budget, setting(job, "budget", 4 * GIB));
    Error error;
    const Json *source = json_get(job, "source");
    JinjaTemplate *bare = source ? jinja_compile(&budget, source->text, &error) : NULL;
    ChatTemplate *chat = source ? NULL
                                : chat_template_load(&budget, text_or_null(job, "folder"),
                                                     text_or_null(job, "replacement"), &error);
    const Json *cases = json_get(job, "cases");
    json_begin_array(writer, NULL);
    for (size_t i = 0; i < cases->count; i++) {
        Arena arena = {.budget = &budget};
        json_begin_object(writer, NULL);
        if (bare ? !render_bare(bare, job, &cases->items[i], &arena, writer, &error)
                 : !chat || !render_chat(chat, &cases->items[i], &arena, writer, &error)) {
            json_write_text(writer, "error", error.message);
            json_write_int(writer, "code", error.code);
        }
        json_end_object(writer);
        arena_free(&arena);
    }
    json_end_array(writer);
    jinja_free(bare);
    chat_template_free(chat);
    return atomic_load(&budget.used) == 0;
}

static void *run_jobs(void *result) {
    bool *ok = result;
    Budget budget;
    budget_init(&budget, 4 * GIB);
    char *line = NULL;
    size_t capacity = 0;
    while (*ok && getline(&line, &capacity, stdin) > 0) {
        Arena arena = {.budget = &budget};
        Buffer out = {.budget = &budget};
        Error error = {.message = "memory was leaked"};
        const Json *job = json_parse(&arena, slice_of(line), (JsonOptions){0}, &error);
        *ok = job && run_job(job, &(JsonWriter){.out = &out}) && buffer_check(&out, &error);
        fprintf(*ok ? stdout : stderr, "%s\n", *ok ? out.bytes : error.message);
        buffer_free(&out);
        arena_free(&arena);
    }
    free(line);
    return NULL;
}

int main(void) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, SMALLEST_STACK);
    pthread_t thread;
    bool ok = true;
    if (pthread_create(&thread, &attributes, run_jobs, &ok) != 0) {
        return EXIT_FAILURE;
    }
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
