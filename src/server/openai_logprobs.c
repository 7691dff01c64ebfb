#include "server/openai_logprobs.h"

#include <math.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/utf8.h"

// JSON has no infinity, and this is what OpenAI writes for it.
#define IMPOSSIBLE (-9999.0F)
#define MAX_SPELLED_BYTES 256
#define BYTES_PREFIX "bytes:"

typedef struct {
    char text[sizeof BYTES_PREFIX + MAX_SPELLED_BYTES * sizeof "\\xff"];
} Spelling;

void openai_write_bytes(JsonWriter *json, const char *key, Slice bytes) {
    json_begin_array(json, key);
    for (size_t i = 0; i < bytes.length; i++) {
        json_write_int(json, NULL, (unsigned char)bytes.bytes[i]);
    }
    json_end_array(json);
}

static void write_logprob(JsonWriter *json, const char *key, float logprob) {
    json_write_float(json, key, isfinite(logprob) ? logprob : IMPOSSIBLE);
}

static void write_score_members(JsonWriter *json, const Tokenizer *tokenizer, TokenScore score) {
    Slice piece = tokenizer_piece(tokenizer, score.token);
    json_write_int(json, "id", score.token);
    json_write_slice(json, "token", piece);
    write_logprob(json, "logprob", score.logprob);
    openai_write_bytes(json, "bytes", piece);
}

void openai_write_chat_logprobs(JsonWriter *json, const Tokenizer *tokenizer,
                                const ReplyToken *tokens, size_t count) {
    json_begin_object(json, "logprobs");
    json_begin_array(json, "content");
    for (size_t i = 0; i < count; i++) {
        json_begin_object(json, NULL);
        write_score_members(json, tokenizer, tokens[i].chosen);
        json_begin_array(json, "top_logprobs");
        for (size_t rank = 0; rank < tokens[i].top_count; rank++) {
            json_begin_object(json, NULL);
            write_score_members(json, tokenizer, tokens[i].top[rank]);
            json_end_object(json);
        }
        json_end_array(json);
        json_end_object(json);
    }
    json_end_array(json);
    json_write_null(json, "refusal");
    json_end_object(json);
}

// The legacy shape has no bytes and uses tokens as keys, so part of a character is spelled
// "bytes:\xe2\x80" rather than as U+FFFD.
static Slice spell(Slice piece, Spelling *spelling) {
    if (utf8_valid_length(piece) == piece.length) {
        return piece;
    }
    size_t length = (size_t)snprintf(spelling->text, sizeof spelling->text, BYTES_PREFIX);
    for (size_t i = 0; i < size_min(piece.length, MAX_SPELLED_BYTES); i++) {
        length += (size_t)snprintf(spelling->text + length, sizeof spelling->text - length,
                                   "\\x%02x", (unsigned char)piece.bytes[i]);
    }
    return (Slice){spelling->text, length};
}

// The likeliest tokens, and the chosen one if it is not among them. Where two have the same text
// only the likelier is written, since a client would keep the last.
static void write_alternatives(JsonWriter *json, const Tokenizer *tokenizer,
                               const ReplyToken *token) {
    Slice pieces[ENGINE_MAX_TOP_LOGPROBS + 1];
    json_begin_object(json, NULL);
    for (size_t rank = 0; rank <= token->top_count; rank++) {
        TokenScore score = rank < token->top_count ? token->top[rank] : token->chosen;
        pieces[rank] = tokenizer_piece(tokenizer, score.token);
        size_t first = 0;
        while (first < rank && !slice_equal(pieces[first], pieces[rank])) {
            first++;
        }
        if (first == rank) {
            Spelling spelling;
            json_write_key(json, spell(pieces[rank], &spelling));
            write_logprob(json, NULL, score.logprob);
        }
    }
    json_end_object(json);
}

void openai_write_legacy_logprobs(JsonWriter *json, const Tokenizer *tokenizer,
                                  const ReplyToken *tokens, size_t count) {
    json_begin_object(json, "logprobs");
    json_begin_array(json, "tokens");
    for (size_t i = 0; i < count; i++) {
        Spelling spelling;
        Slice piece = tokenizer_piece(tokenizer, tokens[i].chosen.token);
        json_write_slice(json, NULL, spell(piece, &spelling));
    }
    json_end_array(json);

    json_begin_array(json, "token_logprobs");
    for (size_t i = 0; i < count; i++) {
        if (tokens[i].scored) {
            write_logprob(json, NULL, tokens[i].chosen.logprob);
        } else {
            json_write_null(json, NULL);
        }
    }
    json_end_array(json);

    json_begin_array(json, "top_logprobs");
    for (size_t i = 0; i < count; i++) {
        if (tokens[i].scored) {
            write_alternatives(json, tokenizer, &tokens[i]);
        } else {
            json_write_null(json, NULL);
        }
    }
    json_end_array(json);

    json_begin_array(json, "text_offset");
    for (size_t i = 0; i < count; i++) {
        json_write_int(json, NULL, (int64_t)tokens[i].offset);
    }
    json_end_array(json);
    json_end_object(json);
}
