// The envelope of an OpenAI completion, and of each chunk of its stream.
#pragma once

#include "server/openai_options.h"

typedef struct {
    const Tokenizer *tokenizer;
    bool stream;
    bool opens; // The chunk is the first of its choice, and holds nothing yet.
} ChoiceContext;

// What sets one kind of completion apart from the other.
typedef struct {
    const char *id_prefix;
    const char *object;
    const char *chunk_object;
    const char *prompt_field;
    bool has_opening_chunks;
    // Writes the members that carry the event's text.
    void (*write_text)(JsonWriter *json, const ChoiceContext *context, const ReplyEvent *event);
    // Writes the member "logprobs".
    void (*write_logprobs)(JsonWriter *json, const Tokenizer *tokenizer, const ReplyToken *tokens,
                           size_t count);
} OpenAiKind;

// Generates a reply to each request, and responds with them.
bool openai_respond(Call *call, const OpenAiKind *kind, const OpenAiOptions *options,
                    const ReplyRequest *requests, size_t request_count);
void openai_keep_alive(const Call *call, const OpenAiKind *kind, Buffer *out);
