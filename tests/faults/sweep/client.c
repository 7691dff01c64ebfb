#include "client.h"

#include <curl/curl.h>

#include "base/checked.h"
#include "base/json.h"
#include "cli/sse_reader.h"
#include "server/http.h"

static bool is_of_gist(Slice key) {
    static const char *const keys[] = {
        "content", "text",           "delta",         "name",        "arguments",    "partial_json",
        "logprob", "token_logprobs", "finish_reason", "stop_reason", "prompt_tokens"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (slice_is(key, keys[i])) {
            return true;
        }
    }
    return false;
}

static void gather(Answer *answer, Slice key, const Json *value) {
    if (slice_is(key, "error") && json_is_set(value)) {
        answer->kind = ANSWER_FAILED;
    }
    if (value->type == JSON_STRING || value->type == JSON_NUMBER) {
        answer->was_cached |= slice_is(key, "cached_tokens") && !slice_is(value->text, "0");
        buffer_append(&answer->gist, value->text.bytes, is_of_gist(key) ? value->text.length : 0);
    }
    for (size_t i = 0; value->type == JSON_ARRAY && i < value->count; i++) {
        gather(answer, key, &value->items[i]);
    }
    for (size_t i = 0; value->type == JSON_OBJECT && i < value->count; i++) {
        gather(answer, value->members[i].key, &value->members[i].value);
    }
}

static void read_json(Answer *answer, Slice text) {
    Error ignored;
    Arena arena = {.budget = answer->gist.budget};
    const Json *root = json_parse(&arena, text, (JsonOptions){0}, &ignored);
    if (root) {
        gather(answer, slice_of(""), root);
    } else {
        answer->kind = ANSWER_BAD;
    }
    arena_free(&arena);
}

static void read_events(Answer *answer) {
    SseReader reader = {.input.budget = answer->gist.budget, .data.budget = answer->gist.budget};
    buffer_append(&reader.input, answer->body.bytes, answer->body.length);
    for (Slice data; answer->kind != ANSWER_BAD && sse_reader_next(&reader, &data);) {
        read_json(answer, data);
    }
    sse_reader_free(&reader);
}

static size_t receive(char *bytes, size_t size, size_t count, void *body) {
    buffer_append(body, bytes, size * count);
    return size * count;
}

// Gives the status, or 0 if the connection broke.
static long transfer(const char *url, Slice body, Buffer *out) {
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.bytes);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, out);
    long status = 0;
    if (curl_easy_perform(curl) == CURLE_OK) {
        curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    }
    curl_easy_cleanup(curl);
    return status;
}

void client_post(const char *url, Slice body, Answer *answer) {
    long status = transfer(url, body, &answer->body);
    if (status == 0) {
        answer->kind = ANSWER_FAILED;
        return;
    }
    answer->kind = ANSWER_WHOLE;
    if (slice_starts_with(buffer_slice(&answer->body), "{")) {
        read_json(answer, buffer_slice(&answer->body));
    } else {
        read_events(answer);
    }
    if (status != HTTP_OK && (status < HTTP_SERVER_ERROR || answer->kind != ANSWER_FAILED)) {
        answer->kind = ANSWER_BAD;
    }
}

void answer_free(Answer *answer) {
    buffer_free(&answer->body);
    buffer_free(&answer->gist);
}
