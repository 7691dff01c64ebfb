#include "cli/harness/subject.h"

#include "base/checked.h"
#include "base/system.h"

#define LOOK_SECONDS 0.1
#define QUESTION_SECONDS 1.0 // Between two questions to /health, and for an answer.
#define STOP_SECONDS 10.0

// False if the server does not say.
static bool ask_for_memory(Subject *subject, size_t *swap) {
    ClientMemory memory;
    bool is_told = client_ask_memory(&subject->server, QUESTION_SECONDS, &memory);
    subject->peak_memory = size_max(subject->peak_memory, memory.resident);
    subject->peak_gpu_memory = size_max(subject->peak_gpu_memory, memory.gpu);
    *swap = memory.swap;
    subject->next_question = system_seconds() + QUESTION_SECONDS;
    return is_told;
}

static bool check(Subject *subject, bool asks, Error *error) {
    subject->next_look = system_seconds() + LOOK_SECONDS;
    if (subject->process.id) {
        subject->peak_memory =
            size_max(subject->peak_memory, process_peak_memory(&subject->process));
    }
    size_t swap;
    bool knows_swap = asks && subject->reports_memory && ask_for_memory(subject, &swap);
    if (guard_check_machine(&subject->guard, error) &&
        (!knows_swap || guard_check_swap(&subject->guard, subject->first_swap, swap, error))) {
        return true;
    }
    subject->has_tripped = true;
    process_stop(&subject->process, 0);
    return false;
}

// A server of one's own is seen from outside, and so is left undisturbed.
bool subject_watch(Subject *subject, Error *error) {
    double now = system_seconds();
    return now < subject->next_look ||
           check(subject, !subject->process.id && now >= subject->next_question, error);
}

bool subject_take_stock(Subject *subject, Error *error) {
    return check(subject, true, error);
}

// Takes the whole lines of `output`, and sets the address if one says that the server is ready.
static bool read_events(Subject *subject, Buffer *output, Error *error) {
    Arena arena = {.budget = output->budget};
    bool ok = buffer_check(output, error);
    for (const char *end; ok && (end = strchr(buffer_slice(output).bytes, '\n'));) {
        Slice line = {output->bytes, (size_t)(end - output->bytes)};
        Error ignored;
        const Json *event = json_parse(&arena, line, (JsonOptions){0}, &ignored);
        const Json *detail = json_get(event, "detail");
        int64_t port;
        if (json_is_text(json_get(event, "event"), "ready") &&
            json_to_int(json_get(event, "port"), &port)) {
            snprintf(subject->url, sizeof subject->url, "http://127.0.0.1:%d", (int)port);
        } else if (json_is(detail, JSON_STRING)) {
            ok = error_set(error, ERROR_IO, "the server did not start: %s", detail->text.bytes);
        }
        buffer_consume(output, line.length + 1);
    }
    arena_free(&arena);
    return ok;
}

static bool wait_until_ready(Subject *subject, double timeout, Error *error) {
    double deadline = system_seconds() + timeout;
    Buffer output = {.budget = subject->server.budget};
    bool ok = true;
    while (ok && !*subject->url) {
        if (!subject_watch(subject, error)) {
            ok = false;
        } else if (!process_read(&subject->process, LOOK_SECONDS, &output)) {
            int signal = process_stop(&subject->process, STOP_SECONDS);
            ok = error_set(error, ERROR_IO, "the server ended as it started%s%s",
                           signal ? ": " : "", signal ? strsignal(signal) : "");
        } else if (system_seconds() > deadline) {
            ok = error_set(error, ERROR_IO, "the server was not ready within %g s", timeout);
        } else {
            ok = read_events(subject, &output, error);
        }
    }
    buffer_free(&output);
    return ok;
}

bool subject_start(Subject *subject, const Configuration *configuration, double timeout,
                   Error *error) {
    subject->server.url = subject->url;
    subject->server.api_key = flag_text(&configuration->flags, FLAG_API_KEY);
    return process_start_self(&subject->process, subject->server.budget, configuration->words,
                              error) &&
           wait_until_ready(subject, timeout, error) &&
           subject_attach(subject, flag_text(&configuration->flags, FLAG_MODEL), NULL, error);
}

bool subject_attach(Subject *subject, const char *model, Arena *arena, Error *error) {
    subject->model = model ? model : client_only_model(&subject->server, arena, error);
    subject->reports_memory = subject->model && ask_for_memory(subject, &subject->first_swap);
    return subject->model != NULL;
}

void subject_stop(Subject *subject) {
    process_stop(&subject->process, STOP_SECONDS);
}
