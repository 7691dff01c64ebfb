#include "engine/generate.h"

#include "base/system.h"
#include "engine/gumbel.h"

// One row, and what every choice that samples from it shares.
typedef struct {
    float *logits;
    bool scored;
    double normalizer;
    JobEvent event; // With the most likely tokens filled in.
} Row;

static bool send_event(Choice *choice, JobEvent *event, JobEventKind kind, Error *error) {
    event->kind = kind;
    event->choice = choice->index;
    event->time = system_seconds();
    return event_queue_push(&choice->job->events, event, error);
}

static bool send_token(Choice *choice, Row *row, JobEventKind kind, int32_t token, Error *error) {
    row->event.chosen = row->scored ? logprobs_score(row->logits, row->normalizer, token)
                                    : (TokenScore){.token = token};
    return send_event(choice, &row->event, kind, error);
}

static bool end_at_length(Choice *choice, Error *error) {
    choice_end(choice);
    return send_event(choice, &(JobEvent){0}, JOB_LENGTH, error);
}

static bool is_stop_token(const JobRequest *request, int32_t token) {
    for (size_t i = 0; i < request->stop_token_count; i++) {
        if (request->stop_tokens[i] == token) {
            return true;
        }
    }
    return false;
}

static bool extend(Choice *choice, Sampler *sampler, Row *row, Error *error) {
    const JobRequest *request = &choice->job->request;
    if (request->max_tokens == 0) {
        return end_at_length(choice, error);
    }
    int32_t token;
    uint64_t key = gumbel_key(request->sampling.seed, choice->index, choice_length(choice));
    penalties_apply(&choice->penalties, row->logits);
    bool picked = sampler_pick(sampler, &request->sampling, row->logits, key, &token, error);
    penalties_undo(&choice->penalties, row->logits);
    if (!picked) {
        return false;
    }
    if (is_stop_token(request, token)) {
        choice_end(choice);
        return send_token(choice, row, JOB_STOP_TOKEN, token, error);
    }
    choice->next_output = choice_length(choice);
    buffer_append(&choice->reply, &token, sizeof token);
    if (!buffer_check(&choice->reply, error) ||
        !penalties_accept(&choice->penalties, token, error) ||
        !send_token(choice, row, JOB_TOKEN, token, error)) {
        return false;
    }
    bool has_room = choice_length(choice) < request->prompt_length + request->max_tokens;
    return has_room || end_at_length(choice, error);
}

// The prompt's last row starts every choice.
static bool start_choices(Job *job, Sampler *sampler, Row *row, Error *error) {
    for (size_t i = 1; i < job->request.choices; i++) {
        Error no_room; // A choice left without a sequence is paused, and reads the prompt later.
        job->choices[i].sequence = sequence_fork(job->choices[0].sequence, &no_room);
        job->choices[i].latest_snapshot = job->choices[0].latest_snapshot;
        job->choices[i].state = CHOICE_LIVE;
    }
    for (size_t i = 0; i < job->request.choices; i++) {
        if (!extend(&job->choices[i], sampler, row, error)) {
            return false;
        }
    }
    return true;
}

bool generate_from_row(Choice *choice, Sampler *sampler, float *logits, size_t vocabulary,
                       Error *error) {
    const JobRequest *request = &choice->job->request;
    size_t predicted = choice->next_output + 1;
    bool in_prompt = predicted < request->prompt_length;
    Row row = {.logits = logits, .scored = in_prompt || request->logprobs};
    if (row.scored) {
        if (!logprobs_normalizer(logits, vocabulary, &row.normalizer, error)) {
            return false;
        }
        row.event.top_count =
            logprobs_top(logits, vocabulary, row.normalizer, row.event.top, request->top_logprobs);
    }
    if (in_prompt) {
        choice->next_output++;
        return send_token(choice, &row, JOB_PROMPT_TOKEN, request->prompt[predicted], error);
    }
    return predicted == request->prompt_length ? start_choices(choice->job, sampler, &row, error)
                                               : extend(choice, sampler, &row, error);
}
