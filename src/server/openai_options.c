#include "server/openai_options.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "server/common_fields.h"

#define MAX_BIAS 100

static bool read_bias(const Field *table, size_t index, size_t vocabulary, LogitBias *bias) {
    Slice key = table->value->members[index].key;
    char *end;
    size_t token = strtoull(key.bytes, &end, 10);
    if (!isdigit((unsigned char)*key.bytes) || end != key.bytes + key.length ||
        token >= vocabulary) {
        return field_invalid(table, "must have token ids from 0 to %zu as keys, not '%.*s'",
                             vocabulary - 1, SLICE_ARGS(key));
    }
    double value;
    if (!json_to_double(&table->value->members[index].value, &value) || fabs(value) > MAX_BIAS) {
        return field_invalid(table, "must give token %zu a number from -%d to %d", token, MAX_BIAS,
                             MAX_BIAS);
    }
    *bias = (LogitBias){(int32_t)token, (float)value};
    return true;
}

static bool read_biases(Call *call, ReplyRequest *request) {
    Field table = field_get(&call->body, "logit_bias");
    if (!field_allow(&table, JSON_OBJECT)) {
        return false;
    }
    size_t count = field_count(&table);
    size_t vocabulary = assistant_model_info(call->lease.assistant)->vocabulary;
    LogitBias *biases = arena_alloc(call->arena, count * sizeof *biases, &call->failure.error);
    if (!biases) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (!read_bias(&table, i, vocabulary, &biases[i])) {
            return false;
        }
    }
    request->biases = biases;
    request->bias_count = count;
    return true;
}

bool openai_read_logprobs(const Field *body, ReplyRequest *request) {
    if (!field_read_bool(body, "logprobs", &request->logprobs) ||
        !field_read_size(body, "top_logprobs", 0, ENGINE_MAX_TOP_LOGPROBS,
                         &request->top_logprobs)) {
        return false;
    }
    Field top = field_get(body, "top_logprobs");
    return request->logprobs || request->top_logprobs == 0 ||
           field_invalid(&top, "needs logprobs to be true");
}

static bool read_kv_bits(const Field *body, ReplyRequest *request) {
    Field kv_bits = field_get(body, "kv_bits");
    if (!kv_bits.value) {
        return true;
    }
    int64_t bits;
    if (json_to_int(kv_bits.value, &bits) && (bits == 4 || bits == 8)) {
        request->kv_bits = (size_t)bits;
        return true;
    }
    body->failure->code = "invalid_kv_bits";
    return field_invalid(&kv_bits, "must be 4 or 8");
}

// Ignoring one of these would give another reply than the one asked for.
static bool refuse_unsupported(const Field *body, size_t choices) {
    size_t candidates = choices;
    if (!field_read_size(body, "best_of", 1, ENGINE_MAX_CHOICES, &candidates)) {
        return false;
    }
    Field best_of = field_get(body, "best_of");
    return candidates <= choices || field_unsupported(&best_of, "is not supported above n");
}

bool openai_read_options(Call *call, OpenAiOptions *options) {
    *options = (OpenAiOptions){.request.choices = 1};
    ReplyRequest *request = &options->request;
    const Field *body = &call->body;
    Field stream_options = field_get(body, "stream_options");
    return common_read_settings(body, "max_completion_tokens", &request->settings) &&
           field_read_size(body, "n", 1, ENGINE_MAX_CHOICES, &request->choices) &&
           field_read_bool(body, "ignore_eos", &request->ignore_eos) &&
           common_read_stops(body, "stop", call->arena, request) && read_biases(call, request) &&
           field_read_bool(body, "stream", &options->stream) &&
           field_allow(&stream_options, JSON_OBJECT) &&
           field_read_bool(&stream_options, "include_usage", &options->include_usage) &&
           refuse_unsupported(body, request->choices) && read_kv_bits(body, request);
}
