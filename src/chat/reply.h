// A reply as it is generated: events that every API dialect translates to its own wire format.
// A reply belongs to one thread at a time.
#pragma once

#include "chat/assistant.h"

#define REPLY_MAX_STOPS 1024

typedef struct Reply Reply;

// A zeroed field asks for the default. reply_start copies all of it but the syntax.
typedef struct {
    const int32_t *prompt;
    size_t prompt_length;
    PromptMedia *media; // As in JobRequest.
    size_t media_count;
    bool raw;          // The reply continues the prompt's text, so a leading space is kept.
    Settings settings; // They beat the assistant's.
    const LogitBias *biases;
    size_t bias_count;
    const ConstraintSource *constraint; // Or NULL.
    size_t choices;                     // 1, and at most ENGINE_MAX_CHOICES.
    const Slice *stops; // Text that ends a choice and is left out of it. Empty ones are ignored.
    size_t stop_count;
    const ReplySyntax *syntax; // Borrowed. NULL leaves thinking and calls as text.
    size_t kv_bits;            // As in JobRequest.
    bool ignore_eos;
    bool logprobs;
    size_t top_logprobs;   // At most ENGINE_MAX_TOP_LOGPROBS.
    bool echo;             // Begin with a REPLY_PROMPT.
    Slice prompt_text;     // What to echo, if the prompt came as text. Otherwise it is decoded.
    double gather_seconds; // As in JobRequest. Not with `stops`, which should end the work at once.
} ReplyRequest;

// tokenizer_piece gives its bytes.
typedef struct {
    TokenScore chosen;
    bool scored;   // False without `logprobs`, and for the first token of a prompt.
    size_t offset; // Characters before it in the choice's text, an echoed prompt included.
    size_t top_count;
    TokenScore top[ENGINE_MAX_TOP_LOGPROBS]; // Most likely first.
} ReplyToken;

typedef enum {
    REPLY_WAITING, // Nothing happened within the timeout.
    REPLY_PROMPT,  // With `echo`: the whole prompt, once for all choices and before any of them.
    REPLY_TEXT,    // More of a choice. It has text, tokens or both.
    // Only a request from chat_prepare has these four. Text and thought may come at any time but
    // within a call. Calls do not overlap, and each that starts also ends.
    REPLY_REASONING,      // More of the model's thinking, as `text`.
    REPLY_CALL_START,     // It has no text.
    REPLY_CALL_ARGUMENTS, // The texts join to a JSON object, unless it is cut short or malformed.
    REPLY_CALL_END,       // It has no text.
    REPLY_FINISH,         // The last event of a choice. It has no text.
    REPLY_DONE,           // Every choice has finished. It repeats.
    REPLY_FAILED,         // The error says why. It repeats.
} ReplyEventKind;

typedef enum {
    FINISH_STOP_TOKEN,
    FINISH_STOP_STRING,
    FINISH_LENGTH,
    FINISH_TOOL_CALLS, // In place of a stop, if the choice made calls.
} FinishReason;

typedef struct {
    size_t index; // Within its choice.
    char id[25];  // Random hexadecimal digits, to which a dialect adds its prefix.
    Slice name;
    Slice arguments; // Only among a whole choice's `calls`.
} ReplyCall;

// What it points to lives until the next call on the reply.
typedef struct {
    ReplyEventKind kind;
    size_t choice;
    Slice text; // Valid UTF-8.
    // The tokens whose text is now complete. A stop token, and those that begin inside a stop
    // string, are counted in the usage and never delivered.
    const ReplyToken *tokens;
    size_t token_count;
    FinishReason finish;
    size_t stop_index; // With FINISH_STOP_STRING, which of the request's `stops`.
    ReplyCall call;    // With the three events of a call.
    // Only in an event that a caller has gathered from a whole choice.
    Slice reasoning;
    const ReplyCall *calls;
    size_t call_count;
} ReplyEvent;

typedef struct {
    size_t prompt_tokens;
    size_t cached_tokens;     // Of the prompt's, those that were not computed for this reply.
    size_t completion_tokens; // Of all choices.
    size_t reasoning_tokens;  // The part of them that was thought.
    size_t draft_tokens;      // That the model checked.
    size_t accepted_draft_tokens;
    double prompt_seconds;     // From the start to the first token, waiting included.
    double queue_seconds;      // The part of that before the engine began it.
    double prefill_seconds;    // The rest of it.
    double completion_seconds; // From the first token to the latest.
} ReplyUsage;

// ERROR_INVALID names the field. ERROR_CONTEXT_FULL says "prompt is too long", with both counts.
// ERROR_QUEUE_FULL and ERROR_DEVICE are as from engine_submit.
Reply *reply_start(Assistant *assistant, const ReplyRequest *request, Error *error);
// Waits up to `timeout` seconds, which may be INFINITY, for the next event and returns its kind.
ReplyEventKind reply_next(Reply *reply, double timeout, ReplyEvent *event, Error *error);
// So far. It is complete after REPLY_DONE.
ReplyUsage reply_usage(const Reply *reply);
// Other threads may call this one too, until the reply is freed.
JobProgress reply_progress(const Reply *reply);
// Cancels what is left. NULL is accepted.
void reply_free(Reply *reply);
