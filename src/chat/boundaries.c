#include "chat/boundaries.h"

#include "base/checked.h"

#define LONGEST_GENERATION_PROMPT 48 // In tokens.
#define HEADER_SIZE 64               // In bytes: the role, and the first words after it.

static bool is_among(int32_t token, const int32_t *tokens, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (tokens[i] == token) {
            return true;
        }
    }
    return false;
}

static bool is_control(const Tokenizer *tokenizer, const JobRequest *request, size_t position) {
    return position < request->prompt_length &&
           tokenizer_is_special(tokenizer, request->prompt[position]);
}

// Whether a message is the user's own. Qwen's templates give a tool's result that role too.
static bool is_question(const Tokenizer *tokenizer, const int32_t *tokens, size_t count) {
    char header[HEADER_SIZE + 1] = "";
    size_t length = 0;
    for (size_t i = 0; i < count && length < HEADER_SIZE; i++) {
        Slice piece = tokenizer_piece(tokenizer, tokens[i]);
        size_t taken = size_min(piece.length, HEADER_SIZE - length);
        memcpy(header + length, piece.bytes, taken);
        length += taken;
    }
    const char *role = strstr(header, "user");
    return tokenizer_is_special(tokenizer, tokens[0]) && role &&
           role < header + strcspn(header, "\n") && !strstr(header, "<tool_response>");
}

// Where a prompt may be rewritten that does not end in a new turn: Gemma's model goes on after a
// tool's result, and raw text has no turns.
static size_t last_control(const Tokenizer *tokenizer, const JobRequest *request) {
    size_t length = request->prompt_length;
    for (size_t back = 1; back <= size_min(length, LONGEST_GENERATION_PROMPT); back++) {
        if (is_control(tokenizer, request, length - back)) {
            return length - back;
        }
    }
    return length - 1;
}

bool boundaries_find(const Tokenizer *tokenizer, const int32_t *turn_ends, size_t turn_end_count,
                     JobRequest *request, Buffer *storage, Error *error) {
    size_t start = 0; // Of the latest message.
    for (size_t end = 2; end < request->prompt_length; end++) {
        if (!is_among(request->prompt[end - 1], turn_ends, turn_end_count)) {
            continue;
        }
        // A newline may lie between two turns.
        end += !is_control(tokenizer, request, end) && is_control(tokenizer, request, end + 1);
        if (is_question(tokenizer, request->prompt + start, end - start)) {
            request->question_end = end;
        }
        buffer_append(storage, &end, sizeof end);
        start = end;
    }
    bool opens_turn = start > 0 && is_control(tokenizer, request, start) &&
                      request->prompt_length - start <= LONGEST_GENERATION_PROMPT;
    if (!opens_turn && request->prompt_length > 0) {
        size_t last = last_control(tokenizer, request);
        last = last > start ? last : request->prompt_length - 1;
        buffer_append(storage, &last, last > start ? sizeof last : 0);
    }
    request->boundaries = (const size_t *)storage->bytes;
    request->boundary_count = storage->length / sizeof(size_t);
    return buffer_check(storage, error);
}
