// OpenAI's two shapes of the member "logprobs".
#pragma once

#include "base/json_writer.h"
#include "chat/reply.h"

// An entry for each token.
void openai_write_chat_logprobs(JsonWriter *json, const Tokenizer *tokenizer,
                                const ReplyToken *tokens, size_t count);
// Four parallel arrays.
void openai_write_legacy_logprobs(JsonWriter *json, const Tokenizer *tokenizer,
                                  const ReplyToken *tokens, size_t count);

// An array of numbers, for a token that may be only part of a character.
void openai_write_bytes(JsonWriter *json, const char *key, Slice bytes);
