#include "server/collected.h"

void collected_init(Collected *choice, Budget *budget) {
    Buffer empty = {.budget = budget};
    *choice = (Collected){empty, empty, empty, empty, empty};
}

void collected_free(Collected *choice) {
    buffer_free(&choice->text);
    buffer_free(&choice->reasoning);
    buffer_free(&choice->tokens);
    buffer_free(&choice->calls);
    buffer_free(&choice->call_text);
}

bool collected_add(Collected *choice, const ReplyEvent *event, Error *error) {
    Slice text = event->text;
    if (event->kind == REPLY_TEXT) {
        buffer_append(&choice->text, text.bytes, text.length);
    } else if (event->kind == REPLY_REASONING) {
        buffer_append(&choice->reasoning, text.bytes, text.length);
    } else if (event->kind == REPLY_CALL_START) {
        buffer_append(&choice->calls, &event->call, sizeof event->call);
        buffer_append(&choice->call_text, event->call.name.bytes, event->call.name.length);
    } else if (event->kind == REPLY_CALL_ARGUMENTS) {
        ((ReplyCall *)choice->calls.bytes)[event->call.index].arguments.length += text.length;
        buffer_append(&choice->call_text, text.bytes, text.length);
    }
    buffer_append(&choice->tokens, event->tokens, event->token_count * sizeof *event->tokens);
    return buffer_check(&choice->text, error) && buffer_check(&choice->reasoning, error) &&
           buffer_check(&choice->tokens, error) && buffer_check(&choice->calls, error) &&
           buffer_check(&choice->call_text, error);
}

void collected_complete(Collected *choice, ReplyEvent *finish) {
    finish->text = buffer_slice(&choice->text);
    finish->reasoning = buffer_slice(&choice->reasoning);
    finish->tokens = (const ReplyToken *)choice->tokens.bytes;
    finish->token_count = choice->tokens.length / sizeof *finish->tokens;
    ReplyCall *calls = (ReplyCall *)choice->calls.bytes;
    finish->calls = calls;
    finish->call_count = choice->calls.length / sizeof *calls;
    const char *next = choice->call_text.bytes;
    for (size_t i = 0; i < finish->call_count; i++) {
        calls[i].name.bytes = next;
        calls[i].arguments.bytes = next + calls[i].name.length;
        next += calls[i].name.length + calls[i].arguments.length;
    }
}
