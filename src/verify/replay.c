#include "verify/replay.h"

#include <math.h>

#include "base/checked.h"
#include "base/gumbel.h"
#include "engine/logit_hash.h"

// The size of the next step, after one of `size` or at first after 0.
static size_t next_size(Stride stride, size_t size, size_t plain_size, size_t most) {
    if (stride == STRIDE_PLAIN) {
        return plain_size;
    }
    return size_min(size == 0 || size == most ? 2 : (size * 13 + 4) / 8, most);
}

static bool read_prompt(Model *model, Sequence *sequence, const Reading *reading, Error *error) {
    size_t most = model_info(model)->prefill_size;
    for (size_t done = 0, size = 0; done < reading->prompt_length; done += size) {
        size_t left = reading->prompt_length - done;
        size = size_min(next_size(reading->stride, size, most, most), left);
        Span span = {sequence, reading->prompt + done, size, .outputs = size == left};
        const float *logits = model_step(model, &span, 1, error);
        if (!logits || (span.outputs > 0 && !reading->visit(reading->context, 0, logits, error))) {
            return false;
        }
    }
    return true;
}

static bool read_reply(Model *model, Sequence *sequence, const Reading *reading, Error *error) {
    const ModelInfo *info = model_info(model);
    size_t most = size_min(info->max_outputs, info->prefill_size);
    for (size_t done = 0, size = 0; done + 1 < reading->reply_length; done += size) {
        size =
            size_min(next_size(reading->stride, size, 1, most), reading->reply_length - 1 - done);
        Span span = {sequence, reading->reply + done, size, .outputs = size};
        const float *logits = model_step(model, &span, 1, error);
        if (!logits) {
            return false;
        }
        for (size_t row = 0; row < size; row++) {
            if (!reading->visit(reading->context, done + 1 + row, logits + row * info->vocabulary,
                                error)) {
                return false;
            }
        }
    }
    return true;
}

bool replay_read(Model *model, const Reading *reading, Error *error) {
    Sequence *sequence = sequence_create(model, error);
    bool ok = sequence && read_prompt(model, sequence, reading, error) &&
              read_reply(model, sequence, reading, error);
    sequence_free(sequence);
    return ok;
}

typedef struct {
    Sampler *sampler;
    const Sampling *sampling;
    size_t vocabulary;
    size_t prompt_length;
    ReplyTrace *reply;
} Recorder;

// The host's sampler picks, so a GPU's own is checked too.
static bool record(void *context, size_t index, const float *logits, Error *error) {
    const Recorder *recorder = context;
    ReplyTrace *reply = recorder->reply;
    float top = -INFINITY;
    for (size_t token = 0; token < recorder->vocabulary; token++) {
        top = logits[token] > top ? logits[token] : top;
    }
    reply->gaps[index] = top - logits[reply->tokens[index]];
    reply->hashes[index] = logit_hash_add(0, logits, recorder->vocabulary);
    uint64_t key = gumbel_key(recorder->sampling->seed, 0, recorder->prompt_length + index);
    return sampler_pick(recorder->sampler, sampler_rule(recorder->sampling, recorder->vocabulary),
                        logits, key, &reply->picks[index], error);
}

bool replay_trace(Model *model, Sampler *sampler, const Exercise *exercise, const Trace *given,
                  Stride stride, Trace *trace, Error *error) {
    for (ReplyKind kind = 0; kind < REPLY_KINDS; kind++) {
        ReplyTrace *reply = &trace->replies[kind];
        memcpy(reply->tokens, given->replies[kind].tokens, trace->length * sizeof *reply->tokens);
        Recorder recorder = {.sampler = sampler,
                             .sampling = &exercise->sampling[kind],
                             .vocabulary = model_info(model)->vocabulary,
                             .prompt_length = exercise->prompt_length,
                             .reply = reply};
        Reading reading = {.prompt = exercise->prompt,
                           .prompt_length = exercise->prompt_length,
                           .reply = reply->tokens,
                           .reply_length = trace->length,
                           .stride = stride,
                           .visit = record,
                           .context = &recorder};
        if (!replay_read(model, &reading, error)) {
            return false;
        }
    }
    return true;
}
