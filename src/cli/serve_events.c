#include "cli/serve_events.h"

#include <poll.h>
#include <pthread.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/checked.h"

// Room for a path and a message with every byte escaped.
#define EVENT_MEMORY (128 * KIB)

// One write, so that the line stays whole where standard error goes to the same place.
static void print_line(Slice line) {
    struct pollfd output = {.fd = STDOUT_FILENO, .events = POLLOUT};
    struct iovec parts[] = {{(void *)line.bytes, line.length}, {"\n", 1}};
    if (poll(&output, 1, 0) > 0 && output.revents == POLLOUT) {
        ssize_t ignored = writev(STDOUT_FILENO, parts, COUNT_OF(parts));
        (void)ignored;
    }
}

static void write_line(void *context, LogLevel level, const char *line) {
    (void)context;
    (void)level;
    // Two threads must not both count on the last of the pipe's room.
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    print_line(slice_of(line));
    pthread_mutex_unlock(&lock);
}

Log serve_events_log(void) {
    return (Log){.write = write_line};
}

// An event has a budget of its own, since it may be about a want of memory.
typedef struct {
    Budget budget;
    Buffer text;
    JsonWriter json;
} Event;

static JsonWriter *begin_event(Event *event, const char *name) {
    budget_init(&event->budget, EVENT_MEMORY);
    event->text = (Buffer){.budget = &event->budget};
    event->json = (JsonWriter){.out = &event->text};
    json_begin_object(&event->json, NULL);
    json_write_text(&event->json, "event", name);
    return &event->json;
}

static void print_event(Event *event) {
    json_end_object(&event->json);
    if (!event->text.failed) {
        write_line(NULL, LOG_INFO, event->text.bytes);
    }
    buffer_free(&event->text);
}

void serve_events_ready(ModelPool *pool, uint16_t port) {
    Event event;
    JsonWriter *json = begin_event(&event, "ready");
    ModelState model;
    bool has_model = pool_only_model(pool) && pool_model_state(pool, 0, &model);
    json_write_int(json, "port", port);
    if (has_model) {
        json_write_text(json, "model", model.name);
    } else {
        json_write_null(json, "model");
    }
    json_write_text(json, "engine", "apus");
    json_write_bool(json, "vision", has_model && model.sees);
    if (has_model) {
        partition_write(json, &model.partition, PARTITION_FOR_READY);
    }
    print_event(&event);
}

void serve_events_stopped(void) {
    print_line(slice_of("{\"event\":\"exiting\",\"reason\":\"requested\"}"));
}

void serve_events_failed(const char *reason, const Error *error) {
    Event event;
    JsonWriter *json = begin_event(&event, "exiting");
    json_write_text(json, "reason", reason);
    json_write_text(json, "detail", error->message);
    print_event(&event);
}
