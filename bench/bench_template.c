// Times chat templates on a long agent conversation, in this thread's CPU time.
// Usage: bench_template MESSAGES TEMPLATE...
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/buffer.h"
#include "base/checked.h"
#include "chat/chat_template.h"

enum {
    TOOL_COUNT = 100,
    MESSAGES_A_REQUEST = 50,
    RESULT_LINES = 120,
};

static void write_tools(Buffer *out) {
    for (int i = 0; i < TOOL_COUNT; i++) {
        buffer_printf(out,
                      "%s{\"type\": \"function\", \"function\": {\"name\": \"tool_%d\", "
                      "\"description\": \"Reads part of a file.\", \"parameters\": {\"type\": "
                      "\"object\", \"required\": [\"path\"], \"properties\": {\"path\": {\"type\": "
                      "\"string\", \"description\": \"Which file\"}}}}}",
                      i > 0 ? "," : "", i);
    }
}

// A request, calls with their results, and an answer; and so on.
static void write_message(Buffer *out, long index) {
    long step = index % MESSAGES_A_REQUEST;
    if (step == 0 || step == MESSAGES_A_REQUEST - 1) {
        buffer_printf(out, "{\"role\": \"%s\", \"content\": \"Message %ld.\"}",
                      step == 0 ? "user" : "assistant", index);
    } else if (step % 2 == 1) {
        buffer_printf(
            out,
            "{\"role\": \"assistant\", \"content\": \"\", \"reasoning_content\": \"Hm.\", "
            "\"tool_calls\": [{\"id\": \"%09ld\", \"type\": \"function\", \"function\": "
            "{\"name\": \"tool_1\", \"arguments\": {\"path\": \"main.c\"}}}]}",
            index);
    } else {
        buffer_printf(out,
                      "{\"role\": \"tool\", \"name\": \"tool_1\", \"tool_call_id\": \"%09ld\", "
                      "\"content\": \"",
                      index - 1);
        for (int line = 0; line < RESULT_LINES; line++) {
            buffer_append_text(out, "    if (größe < 2) { return; }\\n");
        }
        buffer_append_text(out, "\"}");
    }
}

static const Json *make_request(Arena *arena, long message_count, Error *error) {
    Buffer text = {.budget = arena->budget};
    buffer_append_text(&text, "{\"tools\": [");
    write_tools(&text);
    buffer_append_text(&text, "], \"messages\": [{\"role\": \"system\", \"content\": \"Work.\"}");
    for (long i = 0; i < message_count - 1; i++) {
        buffer_append_byte(&text, ',');
        write_message(&text, i);
    }
    buffer_append_text(&text, "]}");
    const Json *request = buffer_check(&text, error)
                              ? json_parse(arena, buffer_slice(&text), (JsonOptions){0}, error)
                              : NULL;
    buffer_free(&text);
    return request;
}

static double thread_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void measure(const char *path, const Conversation *conversation) {
    Budget budget;
    budget_init(&budget, 4 * GIB);
    Arena arena = {.budget = &budget};
    Error error;
    RenderedPrompt prompt;
    ChatTemplate *template = chat_template_load(&budget, ".", path, &error);
    double start = thread_milliseconds();
    if (template && chat_template_render(template, conversation, &arena, &prompt, &error)) {
        printf("%8.1f ms %6.1f MiB of prompt %6.1f MiB at peak  %s\n",
               thread_milliseconds() - start, (double)prompt.text.length / MIB,
               (double)atomic_load(&budget.peak) / MIB, path);
    } else {
        printf("%s: %s\n", path, error.message);
    }
    arena_free(&arena);
    chat_template_free(template);
}

int main(int count, char **arguments) {
    Budget budget;
    budget_init(&budget, 4 * GIB);
    Arena arena = {.budget = &budget};
    Error error = {.message = "usage: bench_template MESSAGES TEMPLATE..."};
    const Json *request =
        count > 2 ? make_request(&arena, strtol(arguments[1], NULL, 10), &error) : NULL;
    if (!request) {
        fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }
    Conversation conversation = {.messages = json_get(request, "messages"),
                                 .tools = json_get(request, "tools"),
                                 .add_generation_prompt = true};
    for (int i = 2; i < count; i++) {
        measure(arguments[i], &conversation);
    }
    arena_free(&arena);
    return EXIT_SUCCESS;
}
