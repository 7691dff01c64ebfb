// A client of any server with OpenAI's API. It prints nothing, and knows no flags.
#pragma once

#include "base/json.h"
#include "cli/client_http.h"

#define CLIENT_CHAT_PATH "/v1/chat/completions"
#define CLIENT_COMPLETION_PATH "/v1/completions"

typedef struct ClientStream ClientStream;

typedef enum {
    CLIENT_WAITING,   // Nothing of the reply came within the timeout.
    CLIENT_REASONING, // More of the model's thinking.
    CLIENT_TEXT,      // More of its answer.
    CLIENT_DONE,      // It repeats.
    CLIENT_FAILED,    // The error says why. Only client_stream_free may follow.
} ClientEvent;

// What is known so far. A count that the server has not given is 0.
typedef struct {
    size_t prefilled_tokens; // From `prefill_progress` events.
    size_t prompt_tokens;    // From those, or the usage.
    size_t cached_tokens;
    size_t completion_tokens;
    char finish_reason[32];
    // On the client's clock, from the start to the first and to the latest text or thought.
    double first_token_seconds;
    double last_token_seconds;
} ClientStats;

// What Apus's /health says, in bytes. What it leaves out is 0.
typedef struct {
    size_t resident;
    size_t limit;
    size_t gpu;
    size_t swap; // The machine's.
} ClientMemory;

// The id of the server's model, in `arena`. If it has several, the error lists them.
const char *client_only_model(const ClientServer *server, Arena *arena, Error *error);
// False if the server does not say within `timeout` seconds, as one that is not Apus will not.
bool client_ask_memory(const ClientServer *server, double timeout, ClientMemory *memory);

// `body` is borrowed. It must ask for one choice and set "stream", and should set
// "stream_options": {"include_usage": true}.
ClientStream *client_stream_start(const ClientServer *server, const char *path, Slice body,
                                  Error *error);
// Waits up to `timeout` seconds, which may be INFINITY. `text` is UTF-8, is not empty, and lives
// until the next call. A stream that stops short of its end is a failure.
ClientEvent client_stream_next(ClientStream *stream, double timeout, Slice *text, Error *error);
ClientStats client_stream_stats(const ClientStream *stream);
// Hangs up, which cancels what is left. NULL is accepted.
void client_stream_free(ClientStream *stream);
