// What the public handles hold, and how a failure crosses the public boundary.
#pragma once

#include "apus.h"
#include "chat/assistant.h"

struct ApusModel {
    Assistant *assistant;
    ApusLogCallback log;
    void *log_context;
};

struct ApusRequest {
    Assistant *assistant;
    Arena arena; // The strings and trees that the rest points to.
    Settings settings;
    size_t kv_bits;
    Buffer stops;    // Slice records.
    Buffer biases;   // LogitBias records.
    Buffer messages; // Json records.
    const Json *variables;
    Buffer text; // Of the latest reply.
};

// Keeps the message for apus_last_error.
ApusStatus status_of_error(const Error *error);
PRINTF_LIKE(2) ApusStatus status_printf(ApusStatus status, const char *format, ...);

static inline ApusStatus status_of(bool ok, const Error *error) {
    return ok ? APUS_OK : status_of_error(error);
}

// For a public function that was given NULL.
#define STATUS_NULL(arguments) \
    status_printf(APUS_ERROR_INVALID, "%s: %s must not be NULL", __func__, arguments)
